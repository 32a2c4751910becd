#include "halves.h"

/* The bits of the value at this place in ascending order. */
INLINE uint16_t ascending(size_t place) {
    return (uint16_t)(place < HALF_VALUES / 2 ? HALF_VALUES - 1 - place : place - HALF_VALUES / 2);
}

bool halves_hand_over(Halves *halves, Type type, Column *column, const Rules *rules) {
    Bins bins = {0};
    size_t n = 0;
    for (size_t start = 0; start < HALF_VALUES; start += 64) {
        const uint32_t *counts = halves->counts + 2 * (ascending(start) & ~63);
        uint32_t any = 0;
        for (size_t i = 0; i < 2 * 64; i++)
            any |= counts[i];
        for (size_t place = start; any && place < start + 64; place++) {
            const uint16_t bits = halves->found[n] = ascending(place);
            n += (halves->counts[2 * bits] | halves->counts[2 * bits + 1]) != 0;
        }
    }
    if (!bins_reserve(&bins, n)) {
        bins_free(&bins);
        return false;
    }
    for (size_t start = 0; start < n; start += BLOCK) {
        double spare[BLOCK];
        const size_t size = MIN(n - start, BLOCK);
        const double *scores =
            input_doubles((Input){(const char *)(halves->found + start), 2, type}, size, spare);
        for (size_t i = 0; i < size; i++) {
            uint32_t *counts = halves->counts + 2 * halves->found[start + i];
            bins.keys[start + i] = ordinal_of(scores[i]);
            column->totals.squares[0] += bins.negative[start + i] = counts[0];
            column->totals.squares[1] += bins.positive[start + i] = counts[1];
            counts[0] = counts[1] = 0;
        }
    }
    /* The two zeros have one key, and are joined as they are absorbed. */
    bins.n = n;
    const bool done = !n || column_absorb(column, rules, 0, &bins);
    bins_free(&bins);
    return done;
}
