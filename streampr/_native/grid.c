#include "grid.h"

VECTORISED static void unpinned_points(int level, const int64_t *restrict ordinals, int64_t *restrict points,
                                       size_t n) {
    const int64_t mask = -(INT64_C(1) << level);
    for (size_t i = 0; i < n; i++) {
        int64_t ordinal = ordinals[i];
        int64_t distance = negated(negated(mirrored(ordinal)) & mask);
        int64_t folded = mirrored(MIN(distance, HALF));
        points[i] = (uint64_t)ordinal - HALF < ONE - HALF ? folded : ordinal & mask;
    }
    for (size_t i = 0; level > 52 && i < n; i++) {
        int64_t least = ordinals[i] == INFINITE_BITS ? INFINITE_BITS
                        : ordinals[i] >= ONE         ? ONE
                                                     : -INFINITE_BITS;
        points[i] = MAX(points[i], least);
    }
}

void grid_points(const Grid *grid, const int64_t *restrict ordinals, int64_t *restrict points, size_t n) {
    unpinned_points(grid->level, ordinals, points, n);
    /* The pins around the last ordinal mostly serve the next one too, as most input is sorted. */
    int64_t below = INT64_MAX, above = INT64_MIN;
    for (size_t i = 0; grid->n_pins && i < n; i++) {
        if (ordinals[i] < below || ordinals[i] >= above) {
            size_t next = lower_bound(grid->pins, grid->n_pins, MIN(ordinals[i], INFINITE_BITS) + 1);
            below = next ? grid->pins[next - 1] : INT64_MIN;
            above = next < grid->n_pins ? grid->pins[next] : INT64_MAX;
        }
        points[i] = MAX(points[i], below);
    }
}

VECTORISED static void points_to_keys(const int64_t *restrict ordinals, int64_t *restrict keys, size_t n) {
    for (size_t i = 0; i < n; i++)
        keys[i] += keys[i] != ordinals[i];
}

void grid_keys(const Grid *grid, const int64_t *restrict ordinals, int64_t *restrict keys, size_t n) {
    if (grid->level == 0) {
        memcpy(keys, ordinals, n * sizeof *keys);
        return;
    }
    grid_points(grid, ordinals, keys, n);
    points_to_keys(ordinals, keys, n);
}

VECTORISED static size_t count_changes(const int64_t *keys, size_t n) {
    size_t changes = 0;
    for (size_t i = 1; i < n; i++)
        changes += keys[i] != keys[i - 1];
    return changes;
}

static bool fits(const int64_t *keys, size_t n, int level, size_t max_bins) {
    const Grid grid = {level, 0, NULL};
    int64_t coarse[BLOCK];
    size_t bins = 1;
    for (size_t start = 0; start + 1 < n && bins <= max_bins; start += BLOCK - 1) {
        size_t size = MIN(n - start, BLOCK);
        grid_keys(&grid, keys + start, coarse, size);
        bins += count_changes(coarse, size);
    }
    return bins <= max_bins;
}

int grid_fitting_level(const int64_t *keys, size_t n, int level, size_t max_bins) {
    /* A stream that has coarsened before mostly needs one level more. */
    int low = level, high = MAX_LEVEL, nearby = level ? level + 2 : 0;
    while (low < high) {
        int trial = low <= nearby ? low : (low + high) / 2;
        if (fits(keys, n, trial, max_bins))
            high = trial;
        else
            low = trial + 1;
    }
    return low;
}
