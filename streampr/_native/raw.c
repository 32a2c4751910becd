#include "raw.h"

#include "sort.h"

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
        memmove(raw->scores + (capacity - raw->n_positive), raw_positives(raw), back);
    raw->capacity = lesser;
    int32_t *scores = realloc(raw->scores, capacity * sizeof *scores);
    if (!scores)
        return capacity == lesser;
    raw->scores = scores;
    if (capacity > lesser)
        memmove(scores + (capacity - raw->n_positive), raw_positives(raw), back);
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
    memcpy(raw_positives(empty), raw_positives(source), source->n_positive * sizeof(int32_t));
    return true;
}

void raw_add(Raw *raw, const float *given, const uint8_t *labels, size_t n, size_t n_positive) {
    int32_t *scores = raw->scores + raw->n, *back = raw_positives(raw);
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

void raw_sort(Raw *raw, int32_t *spare) {
    if (!raw->sorted) {
        sort_integers(raw->scores, raw->n, spare);
        sort_integers(raw_positives(raw), raw->n_positive, spare);
    }
    raw->sorted = true;
}

static bool sort_alone(Raw *raw) {
    int32_t *spare = raw->sorted ? NULL : malloc(raw->n * sizeof *spare);
    if (spare)
        raw_sort(raw, spare);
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
    const int32_t *positives = raw_positives(raw);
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

VECTORISED int raw_fit(const Raw *raw, int level, size_t max_bins, uint8_t *restrict gaps) {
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
        keys_of_scores(grid, raw_positives(raw) + start, keys, size);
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
    raw_sort(raw, spare);
    uint8_t *gaps = (uint8_t *)spare;
    grid->level = raw_fit(raw, grid->level, max_bins, gaps);
    if (grid->level && grid->n_pins)
        part_at_pins(raw, grid, gaps);
    const bool room = bins_reserve(bins, grid_count_bins(gaps, raw->n - 1, grid->level));
    if (room)
        fill_bins(raw, grid, gaps, bins);
    free(spare);
    return room;
}
