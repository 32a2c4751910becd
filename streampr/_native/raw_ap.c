/* The step AP of raw rows, read off their positives without making bins. */
#include "raw.h"

/* Positives are looked for this many at a time. */
#define SEARCHES 128
#define WALKERS 16

/* Sorted rows, of which i and i + 1 share a bin unless gaps[i] is above the level. */
typedef struct {
    const int32_t *scores;
    const uint8_t *gaps;
    size_t n;
    int level;
} Ranking;

INLINE size_t bin_start(const Ranking *rows, size_t i) {
    while (i && rows->gaps[i - 1] <= rows->level)
        i--;
    return i;
}

INLINE size_t bin_stop(const Ranking *rows, size_t i) {
    while (i + 1 < rows->n && rows->gaps[i] <= rows->level)
        i++;
    return i + 1;
}

/* True unless the four bins below are open, as their scores differ, and too large for this one to be heavy.
 */
static bool may_be_heavy(const Ranking *rows, size_t start, size_t size) {
    for (int below = 0; below < 4; below++) {
        const size_t stop = start;
        if (!stop || rows->scores[start = bin_start(rows, stop - 1)] == rows->scores[stop - 1] ||
            outweighs((double)size, (double)(stop - start)))
            return true;
    }
    return false;
}

INLINE size_t first_from(const int32_t *scores, size_t n, int32_t score) {
    size_t start = 0;
    for (; n > 1; n -= n / 2)
        start += -(size_t)(scores[start + n / 2 - 1] < score) & n / 2;
    return start;
}

/* Walks down from `stop`, and holds every row against a vector of the wanted scores. */
VECTORISED static void walk_rows(const int32_t *scores, size_t stop, const int32_t *wanted, size_t count,
                                 size_t *found) {
    for (; count; count -= WALKERS) {
        const int32_t *some = wanted + count - WALKERS;
        uint32_t passed[WALKERS] = {0};
        size_t i = stop;
        for (; i && scores[i - 1] >= some[0]; i--) {
            ROLLED
            for (size_t lane = 0; lane < WALKERS; lane++)
                passed[lane] += scores[i - 1] >= some[lane];
        }
        for (size_t lane = 0; lane < WALKERS; lane++)
            found[count - WALKERS + lane] = stop - passed[lane];
        stop = i;
    }
}

/* Where each of these ascending scores first stands among the rows, which is before `stop`. The searches
 * overlap in time. */
static void find_rows(const Ranking *rows, size_t stop, const int32_t *wanted, size_t count, size_t *found) {
    const size_t least = first_from(rows->scores, stop, wanted[0]);
    size_t n = stop - least;
    if (count % WALKERS == 0 && n < 16 * count) {
        walk_rows(rows->scores, stop, wanted, count, found);
        return;
    }
    for (size_t i = 0; i < count; i++)
        found[i] = least;
    for (; n > 1; n -= n / 2)
        for (size_t i = 0; i < count; i++)
            found[i] += -(size_t)(rows->scores[found[i] + n / 2 - 1] < wanted[i]) & n / 2;
}

/* Where no two rows share a bin, each positive is a term. The terms have room for these. */
VECTORISED static void add_lone_positives(const size_t *found, size_t count, size_t hits, size_t rows,
                                          Terms *restrict terms) {
    const size_t at = terms->size;
    for (size_t i = 0; i < count; i++) {
        terms->p[at + i] = 1;
        terms->n[at + i] = 0;
        terms->hits[at + i] = (int32_t)(hits + i);
        terms->above[at + i] = (int32_t)(rows - 1 - found[count - 1 - i]);
        terms->kinds[at + i] = POINT_BIN;
    }
    if ((terms->size += count) == BLOCK)
        terms_flush(terms);
}

_Static_assert(BLOCK % SEARCHES == 0, "a round of lone positives must not overrun the terms");

/* False if a bin may be heavy. */
static bool add_positives(Ranking rows, const int32_t *positives, size_t n_positive, bool all_lone,
                          Terms *terms) {
    size_t found[SEARCHES], start = rows.n;
    int64_t ordinals[SEARCHES], points[SEARCHES];
    /* Each round takes the bins of the next positives down. The last of them may reach further. */
    for (size_t left = n_positive; left;) {
        const size_t count = left < WALKERS ? left : MIN(left - left % WALKERS, SEARCHES),
                     first = left - count;
        find_rows(&rows, start, positives + first, count, found);
        if (all_lone) {
            add_lone_positives(found, count, n_positive - left, rows.n, terms);
            start = found[0];
            left = first;
        } else if (rows.level) {
            grid_widen(positives + first, ordinals, count);
            grid_points(&(Grid){rows.level, 0, NULL}, ordinals, points, count);
        }
        while (left > first) {
            const size_t i = left - 1 - first, before = left, stop = bin_stop(&rows, found[i]);
            start = bin_start(&rows, found[i]);
            const int64_t size = (int64_t)(stop - start);
            const bool is_open = rows.level && points[i] != ordinals[i];
            if (is_open && outweighs((double)size, 1) && may_be_heavy(&rows, start, (size_t)size))
                return false;
            do
                left--;
            while (left && positives[left - 1] >= rows.scores[start]);
            const int64_t p = (int64_t)(before - left);
            terms_add(terms, (double)p, (double)(size - p), (double)(int64_t)(n_positive - before),
                      (double)(int64_t)(rows.n - stop), is_open);
        }
    }
    return true;
}

bool raw_measure(Raw *raw, size_t max_bins, Measured *measured) {
    int32_t few[2 * BLOCK], *spare = raw->n <= 2 * BLOCK ? few : malloc(raw->n * sizeof *spare);
    if (!spare)
        return false;
    raw_sort(raw, spare);
    uint8_t *gaps = (uint8_t *)spare;
    const Ranking rows = {raw->scores, gaps, raw->n, raw_fit(raw, 0, max_bins, gaps)};
    const size_t n_bins = grid_count_bins(gaps, raw->n - 1, rows.level);
    const bool all_lone = n_bins == raw->n && n_bins <= INT32_MAX;
    Terms terms;
    terms_start(&terms);
    const bool told = add_positives(rows, raw_positives(raw), raw->n_positive, all_lone, &terms);
    terms_flush(&terms);
    *measured =
        (Measured){terms.sums, (double)raw->n_positive, (double)(raw->n - raw->n_positive), rows.level == 0};
    if (spare != few)
        free(spare);
    return told;
}
