#include "exchange.h"

INLINE int64_t ordinal_of_score(const char *scores, size_t i) {
    double score;
    memcpy(&score, scores + i * sizeof score, sizeof score);
    return ordinal_of(score);
}

static bool add_plain_rows(Bins *bins, const Grid *grid, PlainRows given) {
    Row *rows = malloc(given.n * sizeof *rows + 1);
    for (size_t i = 0; rows && i < given.n; i++)
        rows[i] = (Row){ordinal_of_score(given.scores, i), given.codes[i] ? 1 : -1};
    const bool done = rows && (!given.n || bins_add_rows(bins, grid, rows, given.n));
    free(rows);
    return done;
}

static void append_bins(Bins *to, const Bins *from, size_t start, size_t stop) {
    if (start < stop) {
        memcpy(to->keys + to->n, from->keys + start, (stop - start) * sizeof *to->keys);
        memcpy(to->positive + to->n, from->positive + start, (stop - start) * sizeof *to->positive);
        memcpy(to->negative + to->n, from->negative + start, (stop - start) * sizeof *to->negative);
        to->n += stop - start;
    }
}

/* One pass, in the order of memory. `sum` has room for both. */
static void add_changes(Bins *sum, const Bins *bins, const Bins *changes) {
    size_t copied = 0;
    for (size_t j = 0, at = 0; j < changes->n; j++) {
        const int64_t key = changes->keys[j];
        while (at + 32 < bins->n && bins->keys[at + 32] < key)
            at += 32;
        if (at < bins->n)
            at += lower_bound(bins->keys + at, MIN(bins->n - at, 33), key);
        append_bins(sum, bins, copied, at);
        const bool known = at < bins->n && bins->keys[at] == key;
        sum->keys[sum->n] = key;
        sum->positive[sum->n] = changes->positive[j] + (known ? bins->positive[at] : 0);
        sum->negative[sum->n] = changes->negative[j] + (known ? bins->negative[at] : 0);
        sum->n += sum->positive[sum->n] + sum->negative[sum->n] > 0;
        copied = at += known;
    }
    append_bins(sum, bins, copied, bins->n);
}

bool column_exchange(Column *column, const Rules *rules, PlainRows gone, PlainRows come) {
    Bins changes = {0}, sum = {0};
    bool done = column_settle(column, rules);
    const Grid grid = column_grid(column, rules);
    done = done && add_plain_rows(&changes, &grid, gone);
    for (size_t j = 0; done && j < changes.n; j++) {
        changes.positive[j] = 0 - changes.positive[j];
        changes.negative[j] = 0 - changes.negative[j];
    }
    done = done && add_plain_rows(&changes, &grid, come) && bins_reserve(&sum, column->bins.n + changes.n);
    if (done) {
        add_changes(&sum, &column->bins, &changes);
        bins_free(&column->bins);
        column->bins = sum;
        sum = (Bins){0};
        /* It was planned for bins that may have gone. */
        column_drop_table(column);
        for (size_t j = 0; j < changes.n; j++) {
            column->totals.squares[1] += changes.positive[j];
            column->totals.squares[0] += changes.negative[j];
        }
        /* If this finds no memory, the next query coarsens it. */
        column_settle(column, rules);
    }
    bins_free(&changes);
    bins_free(&sum);
    return done;
}

size_t bins_at_level(const char *scores, size_t n, int level) {
    size_t bins = n > 0;
    for (size_t start = 0; start + 1 < n; start += BLOCK) {
        int64_t ordinals[BLOCK + 1];
        uint8_t gaps[BLOCK];
        const size_t size = MIN(n - start, BLOCK + 1);
        for (size_t i = 0; i < size; i++)
            ordinals[i] = ordinal_of_score(scores, start + i);
        grid_gaps(ordinals, size, gaps);
        bins += grid_count_bins(gaps, size - 1, level) - 1;
    }
    return bins;
}
