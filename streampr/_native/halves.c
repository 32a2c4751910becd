/* Scores of 16 bits have so few values that a long column of them is best counted by their bits, with no
 * grid. */
#include "slab.h"

#define HALF_VALUES 65536
/* With fewer rows, looking through the counters would cost more than they save. */
#define HALVES_FROM ((size_t)1 << 15)

typedef struct Halves {
    uint32_t counts[2 * HALF_VALUES]; /* at twice a score's bits, plus its label */
    uint16_t found[HALF_VALUES];
} Halves;

/* The bits of the value at this place in ascending order. */
INLINE uint16_t ascending(size_t place) {
    return (uint16_t)(place < HALF_VALUES / 2 ? HALF_VALUES - 1 - place : place - HALF_VALUES / 2);
}

/* Moves the counts to the column. */
static bool halves_hand_over(Halves *halves, Type type, Column *column, const Rules *rules) {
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

static void count_halves(uint32_t *restrict counts, const Piece *given, size_t c, Totals *totals) {
    const Piece piece = *given;
    const uint16_t *scores = (const uint16_t *)column_of(piece.scores, c).data;
    if (piece.classes && piece.kept) {
        UNROLLED
        for (size_t i = 0; i < piece.n; i++)
            counts[2 * (size_t)scores[piece.kept[i]] + (piece.classes[i] == (int32_t)c)]++;
    } else if (piece.classes) {
        UNROLLED
        for (size_t i = 0; i < piece.n; i++)
            counts[2 * (size_t)scores[i] + (piece.classes[i] == (int32_t)c)]++;
    } else {
        const uint8_t *codes = (const uint8_t *)column_of(piece.codes, c).data;
        totals->omitted += input_count_omitted(codes, piece.n);
        for (size_t i = 0; i < piece.n; i++)
            counts[2 * (size_t)scores[i] + (codes[i] & 1)] += codes[i] <= CODE_POSITIVE;
    }
}

static bool count_column_of_halves(void *context, size_t c, size_t thread) {
    const Slab *slab = context;
    Column *column = &slab->columns->all[c];
    Halves **halves = &slab->halves[thread];
    if (!*halves && !(*halves = calloc(1, sizeof **halves)))
        return false;
    for (size_t p = 0; p < slab->n_pieces; p++)
        count_halves((*halves)->counts, &slab->pieces[p], c, &column->totals);
    totals_add(&column->totals, &slab->shared);
    return halves_hand_over(*halves, slab->dense->scores.rows.type, column, &slab->columns->rules);
}

bool slab_count_halves(Slab *slab, size_t threads) {
    return threads_run(threads, slab->columns->rules.n_columns, count_column_of_halves, slab);
}

bool halves_suit(const Columns *columns, const Dense *dense) {
    const Input scores = dense->scores.rows;
    bool suits = (scores.type == TYPE_FLOAT16 || scores.type == TYPE_BFLOAT16) && scores.stride == 2 &&
                 !dense->weights.rows.data && dense->parts * dense->rows >= HALVES_FROM &&
                 !is_flat(dense->scores, columns->rules.n_columns);
    for (size_t c = 0; suits && c < columns->rules.n_columns; c++)
        suits = !columns->all[c].squared;
    return suits;
}
