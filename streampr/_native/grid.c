#include "grid.h"

/* Even a NaN, which another thread may have written since the check, gets a place on the grid. Where the
 * processor takes subnormals for zero, so does this, like every other way in. */
VECTORISED void grid_narrow_ordinals(const float *restrict scores, int32_t *restrict ordinals, size_t n) {
    for (size_t i = 0; i < n; i++) {
        const int32_t bits = narrow_bits_of(scores[i]), magnitude = MIN(bits & INT32_MAX, NARROW_INFINITY);
        ordinals[i] = scores[i] == 0 ? 0 : bits < 0 ? -magnitude : magnitude;
    }
}

VECTORISED void grid_widen(const int32_t *restrict narrow, int64_t *restrict ordinals, size_t n) {
    /* No subnormal float32 arises, as the processor may be set to flush those to zero. */
    for (size_t i = 0; i < n; i++) {
        const int32_t magnitude = abs(narrow[i]);
        const int64_t tiny = bits_of(magnitude * 0x1p-149),
                      normal = ((int64_t)magnitude << NARROW_LEVEL) + NARROW_BIAS;
        const int64_t wide = magnitude < 1 << 23            ? tiny
                             : magnitude == NARROW_INFINITY ? INFINITE_BITS
                                                            : normal;
        ordinals[i] = narrow[i] < 0 ? -wide : wide;
    }
}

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

/* The position of the highest bit, from 1, through the exponent of a double: every vector unit can do that.
 */
INLINE int64_t bit_length(uint64_t value) {
    const double upper = from_bits((int64_t)(value >> 12) | bits_of(0x1p64)) - 0x1p64;
    const double lower = from_bits((int64_t)(value & 0xFFF) | bits_of(0x1p52)) - 0x1p52;
    return (int64_t)((uint64_t)bits_of(MAX(upper, lower)) >> 52) - 1022;
}

/* Along `places` the grid points are the multiples of 2^level. One lies from a to b, both included, if a - 1
 * and b differ in a bit that high. */
VECTORISED static void gaps_between(const int64_t *restrict ordinals, size_t n, uint8_t *restrict gaps) {
    int64_t folded[BLOCK + 1];
    const int64_t *places = ordinals;
    if (ordinals[0] < ONE && ordinals[n - 1] >= HALF) {
        for (size_t i = 0; i < n; i++)
            folded[i] =
                (uint64_t)ordinals[i] - HALF < ONE - HALF ? negated(mirrored(ordinals[i])) : ordinals[i];
        places = folded;
    }
    for (size_t i = 0; i + 1 < n; i++) {
        const int64_t gap = bit_length(((uint64_t)places[i] - 1) ^ (uint64_t)places[i + 1]);
        gaps[i] = (uint8_t)(ordinals[i] != ordinals[i + 1] ? gap : 0);
    }
}

void grid_gaps(const int64_t *ordinals, size_t n, uint8_t *gaps) {
    static const int64_t always_points[] = {-INFINITE_BITS, HALF, ONE, INFINITE_BITS};
    gaps_between(ordinals, n, gaps);
    for (int which = 0; which < 4; which++) {
        const int64_t point = always_points[which];
        for (int side = 0; side < 2 && ordinals[0] <= point && point <= ordinals[n - 1]; side++) {
            const size_t next = lower_bound(ordinals, n, point + side);
            if (next && next < n)
                gaps[next - 1] = MAX_LEVEL + 1;
        }
    }
}

/* gaps_between() on a float32's own bits, for scores that all lie in [0.5, 1) or all outside it. */
VECTORISED static void narrow_gaps_between(const int32_t *restrict ordinals, size_t n, bool folds,
                                           uint8_t *restrict gaps) {
    int32_t folded[BLOCK + 1];
    for (size_t i = 0; folds && i < n; i++)
        folded[i] = -narrow_bits_of(1 - from_narrow_bits(ordinals[i]));
    const int32_t *places = folds ? folded : ordinals;
    for (size_t i = 0; i + 1 < n; i++) {
        /* Without the bit after its highest, it cannot be rounded up. */
        const int32_t differing = (places[i] - 1) ^ places[i + 1];
        const int32_t length = (narrow_bits_of((float)(differing & ~(differing >> 1))) >> 23) - 126;
        gaps[i] = (uint8_t)(places[i] != places[i + 1] ? length + NARROW_LEVEL : 0);
    }
}

void grid_narrow_gaps(const int32_t *narrow, size_t n, uint8_t *gaps) {
    int64_t ordinals[BLOCK + 1];
    grid_widen((int32_t[]){narrow[0], narrow[n - 1]}, ordinals, 2);
    grid_gaps(ordinals, 2, gaps);
    /* Normal numbers of both widths have the same fraction, and the same seven lowest bits of the exponent.
     */
    if (gaps[0] <= 52 + 7 && MIN(llabs(ordinals[0]), llabs(ordinals[1])) > FLOAT32_LEAST) {
        narrow_gaps_between(narrow, n, ordinals[0] > HALF && ordinals[0] < ONE, gaps);
    } else {
        grid_widen(narrow, ordinals, n);
        grid_gaps(ordinals, n, gaps);
    }
}

VECTORISED size_t grid_count_bins(const uint8_t *gaps, size_t n, int level) {
    size_t bins = 1, i = 0;
    /* Bytes count fastest, and none of these can overflow. */
    while (i + 64 <= n) {
        uint8_t lanes[64] = {0};
        for (int round = 0; round < 255 && i + 64 <= n; round++, i += 64)
            for (size_t lane = 0; lane < 64; lane++)
                lanes[lane] += (int8_t)gaps[i + lane] > (int8_t)level;
        for (size_t lane = 0; lane < 64; lane++)
            bins += lanes[lane];
    }
    for (; i < n; i++)
        bins += gaps[i] > level;
    return bins;
}

int grid_fitting_level(const uint8_t *gaps, size_t n, int level, size_t max_bins) {
    int low = level, high = MAX_LEVEL;
    while (low < high) {
        const int trial = (low + high) / 2;
        if (grid_count_bins(gaps, n, trial) <= max_bins)
            high = trial;
        else
            low = trial + 1;
    }
    return low;
}
