#include "raw.h"

#include "sort.h"

/* Positives are looked for this many at a time. */
#define SEARCHES 128
#define WALKERS 16

static int32_t *positives_of(const Raw *raw) { return raw->scores + (raw->capacity - raw->n_positive); }

bool raw_resize(Raw *raw, size_t capacity) {
    if (capacity > SIZE_MAX / 32)
        return false;
    if (capacity == 0) {
        free(raw->scores);
        *raw = (Raw){0};
        return true;
    }
    const size_t back = raw->n_positive * sizeof(int32_t), lesser = MIN(capacity, raw->capacity);
    if (back && capacity < raw->capacity)
        memmove(raw->scores + (capacity - raw->n_positive), positives_of(raw), back);
    raw->capacity = lesser;
    int32_t *scores = realloc(raw->scores, capacity * sizeof *scores);
    if (!scores)
        return capacity == lesser;
    raw->scores = scores;
    if (capacity > lesser)
        memmove(scores + (capacity - raw->n_positive), positives_of(raw), back);
    raw->capacity = capacity;
    return true;
}

bool raw_copy(Raw *empty, const Raw *source) {
    if (!source->n)
        return true;
    if (!raw_resize(empty, raw_used(source)))
        return false;
    *empty = (Raw){empty->scores, source->n, source->n_positive, empty->capacity, source->sorted};
    memcpy(empty->scores, source->scores, source->n * sizeof(int32_t));
    memcpy(positives_of(empty), positives_of(source), source->n_positive * sizeof(int32_t));
    return true;
}

void raw_add(Raw *raw, const float *given, const uint8_t *labels, size_t n, size_t n_positive) {
    int32_t *scores = raw->scores + raw->n, *back = positives_of(raw);
    grid_narrow_ordinals(given, scores, n);
    if (n_positive <= n / 32) {
        for (size_t found = 0, i = 0; found < n_positive; found++, i++) {
            i = (size_t)((const uint8_t *)memchr(labels + i, 1, n - i) - labels);
            *--back = scores[i];
        }
    } else {
        UNROLLED
        for (size_t i = 0; i < n; i++) {
            back[-1] = scores[i];
            back -= labels[i];
        }
    }
    raw->n += n;
    raw->n_positive += n_positive;
    raw->sorted = false;
}

bool raw_repeats(Raw *raw) {
    int32_t spare[RAW_SAMPLE], *scores = raw->scores;
    size_t distinct = 0, repeated = 0;
    sort_integers(scores, RAW_SAMPLE, spare);
    for (size_t i = 1; i + 1 < RAW_SAMPLE; i++) {
        distinct += scores[i] != scores[i - 1];
        repeated += (scores[i] != scores[i - 1]) & (scores[i] == scores[i + 1]);
    }
    return 8 * repeated >= distinct;
}

/* `spare` has room for every score. */
static void sort_both(Raw *raw, int32_t *spare) {
    if (!raw->sorted) {
        sort_integers(raw->scores, raw->n, spare);
        sort_integers(positives_of(raw), raw->n_positive, spare);
    }
    raw->sorted = true;
}

static bool sort_alone(Raw *raw) {
    int32_t *spare = raw->sorted ? NULL : malloc(raw->n * sizeof *spare);
    if (spare)
        sort_both(raw, spare);
    free(spare);
    return raw->sorted;
}

VECTORISED static size_t count_distinct(const int32_t *scores, size_t n) {
    size_t distinct = 1;
    for (size_t i = 1; i < n; i++)
        distinct += scores[i] != scores[i - 1];
    return distinct;
}

bool raw_exceeds(Raw *raw, size_t most) {
    return raw->n > most && sort_alone(raw) && count_distinct(raw->scores, raw->n) > most;
}

bool raw_sample(Raw *raw, const size_t counts[2], int64_t *const ordinals[2]) {
    if (!sort_alone(raw))
        return false;
    const int32_t *positives = positives_of(raw);
    for (size_t label = 0, passed = 0; label < 2; label++) {
        const uint64_t rows = label ? raw->n_positive : raw->n - raw->n_positive;
        for (size_t start = 0; start < counts[label]; start += BLOCK) {
            const size_t size = MIN(counts[label] - start, BLOCK);
            int32_t picked[BLOCK];
            for (size_t i = 0; i < size; i++) {
                const size_t rank = (size_t)((2 * (start + i) + 1) * rows / (2 * counts[label]));
                /* Among all rows, a negative comes after the positives that are not above it. */
                while (!label && passed < raw->n_positive && positives[passed] <= raw->scores[rank + passed])
                    passed++;
                picked[i] = label ? positives[rank] : raw->scores[rank + passed];
            }
            grid_widen(picked, ordinals[label] + start, size);
        }
    }
    return true;
}

/* The finest level from `level` on at which the sorted rows fit. Leaves their gaps, as grid_gaps() does or,
 * at level 0, as 0 and 1. */
VECTORISED static int fit_rows(const Raw *raw, int level, size_t max_bins, uint8_t *restrict gaps) {
    const int32_t *scores = raw->scores;
    const size_t n = raw->n;
    const bool fits = !max_bins || n <= max_bins;
    if (fits && level == 0) {
        for (size_t i = 0; i + 1 < n; i++)
            gaps[i] = scores[i] != scores[i + 1];
        return 0;
    }
    for (size_t start = 0; start + 1 < n; start += BLOCK)
        grid_narrow_gaps(scores + start, MIN(n - start, BLOCK + 1), gaps + start);
    return fits ? level : grid_fitting_level(gaps, n - 1, level, max_bins);
}

static void keys_of_scores(const Grid *grid, const int32_t *scores, int64_t *keys, size_t n) {
    int64_t ordinals[BLOCK];
    grid_widen(scores, ordinals, n);
    grid_keys(grid, ordinals, keys, n);
}

static void part_at_pins(const Raw *raw, const Grid *grid, uint8_t *gaps) {
    for (size_t start = 0; start + 1 < raw->n; start += BLOCK - 1) {
        int64_t keys[BLOCK];
        const size_t size = MIN(raw->n - start, BLOCK);
        keys_of_scores(grid, raw->scores + start, keys, size);
        for (size_t i = 0; i + 1 < size; i++)
            gaps[start + i] = keys[i] != keys[i + 1] ? MAX_LEVEL + 1 : 0;
    }
}

/* At first all rows count as negatives. */
static void fill_bins(const Raw *raw, const Grid *grid, uint8_t *gaps, Bins *bins) {
    const Bins out = *bins;
    const int level = grid->level;
    size_t n = 0;
    gaps[raw->n - 1] = MAX_LEVEL + 1;
    for (size_t start = 0, counted = 0; start < raw->n; start += BLOCK) {
        const size_t size = MIN(raw->n - start, BLOCK);
        int32_t lasts[BLOCK], scores[BLOCK];
        size_t found = 0;
        UNROLLED
        for (size_t i = 0; i < size; i++) {
            lasts[found] = (int32_t)i;
            found += gaps[start + i] > level;
        }
        for (size_t i = 0; i < found; i++) {
            const size_t last = start + (size_t)lasts[i];
            scores[i] = raw->scores[last];
            out.negative[n + i] = (double)(int64_t)(last + 1 - counted);
            counted = last + 1;
        }
        keys_of_scores(grid, scores, out.keys + n, found);
        n += found;
    }
    memset(out.positive, 0, n * sizeof *out.positive);
    for (size_t start = 0, bin = 0; start < raw->n_positive; start += BLOCK) {
        int64_t keys[BLOCK];
        const size_t size = MIN(raw->n_positive - start, BLOCK);
        keys_of_scores(grid, positives_of(raw) + start, keys, size);
        for (size_t i = 0; i < size; i++) {
            while (out.keys[bin] < keys[i])
                bin++;
            out.positive[bin]++;
            out.negative[bin]--;
        }
    }
    bins->n = n;
}

bool raw_to_bins(Raw *raw, Grid *grid, size_t max_bins, Bins *bins) {
    int32_t *spare = malloc(raw->n * sizeof *spare);
    if (!spare)
        return false;
    sort_both(raw, spare);
    uint8_t *gaps = (uint8_t *)spare;
    grid->level = fit_rows(raw, grid->level, max_bins, gaps);
    if (grid->level && grid->n_pins)
        part_at_pins(raw, grid, gaps);
    const bool room = bins_reserve(bins, grid_count_bins(gaps, raw->n - 1, grid->level));
    if (room)
        fill_bins(raw, grid, gaps, bins);
    free(spare);
    return room;
}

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
    sort_both(raw, spare);
    uint8_t *gaps = (uint8_t *)spare;
    const Ranking rows = {raw->scores, gaps, raw->n, fit_rows(raw, 0, max_bins, gaps)};
    const size_t n_bins = grid_count_bins(gaps, raw->n - 1, rows.level);
    const bool all_lone = n_bins == raw->n && n_bins <= INT32_MAX;
    Terms terms;
    terms_start(&terms);
    const bool told = add_positives(rows, positives_of(raw), raw->n_positive, all_lone, &terms);
    terms_flush(&terms);
    *measured =
        (Measured){terms.sums, (double)raw->n_positive, (double)(raw->n - raw->n_positive), rows.level == 0};
    if (spare != few)
        free(spare);
    return told;
}
