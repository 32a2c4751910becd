/* The grid of _histogram/grid.py, which explains ordinals and keys. */
#ifndef STREAMPR_GRID_H
#define STREAMPR_GRID_H

#include "compiler.h"

#define MAX_LEVEL 62
#define HALF INT64_C(0x3FE0000000000000)
#define ONE INT64_C(0x3FF0000000000000)
#define INFINITE_BITS INT64_C(0x7FF0000000000000)
/* The range of normal float32 magnitudes. */
#define FLOAT32_LEAST ((int64_t)(1023 - 126) << 52)
#define FLOAT32_BEYOND ((int64_t)(1023 + 128) << 52)
/* A float64's exponent field exceeds that of an equal float32 by this much. */
#define NARROW_BIAS ((int64_t)(1023 - 127) << 52)
#define NARROW_INFINITY 0x7F800000
/* From this level on, the grid drops bits that a float32 has. */
#define NARROW_LEVEL (52 - 23)

typedef struct {
    int level;
    size_t n_pins;
    const int64_t *pins;
} Grid;

INLINE int64_t bits_of(double value) {
    int64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

INLINE double from_bits(int64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

INLINE int32_t narrow_bits_of(float value) {
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

INLINE float from_narrow_bits(int32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* `weight` or 0, without a branch: which it is cannot be predicted. */
INLINE double kept_if(bool condition, double weight) {
    return from_bits(bits_of(weight) & -(int64_t)condition);
}

INLINE int64_t negated(int64_t value) { return (int64_t)(0 - (uint64_t)value); }

INLINE int64_t ordinal_of(double score) {
    int64_t bits = bits_of(score), magnitude = bits & INT64_MAX;
    return bits < 0 ? -magnitude : magnitude;
}

INLINE double score_of(int64_t ordinal) { return from_bits(ordinal < 0 ? -ordinal | INT64_MIN : ordinal); }

/* From the bits of a score in [0.5, 1) to those of its distance from 1, and back. */
INLINE int64_t mirrored(int64_t bits) { return bits_of(1.0 - from_bits(bits)); }

/* The first index whose key is at or above `key`. */
INLINE size_t lower_bound(const int64_t *keys, size_t n, int64_t key) {
    size_t start = 0;
    for (; n > 1; n -= n / 2)
        start += keys[start + n / 2 - 1] < key ? n / 2 : 0;
    return start + (n && keys[start] < key);
}

/* *Narrow* ordinals count float32s from zero. */
void grid_narrow_ordinals(const float *restrict scores, int32_t *restrict ordinals, size_t n);
void grid_widen(const int32_t *restrict narrow, int64_t *restrict ordinals, size_t n);

/* For each ordinal, the grid point at or below it; and the key of its bin. */
void grid_points(const Grid *grid, const int64_t *restrict ordinals, int64_t *restrict points, size_t n);
void grid_keys(const Grid *grid, const int64_t *restrict ordinals, int64_t *restrict keys, size_t n);

/* For each two neighbours of `n` ascending ordinals, up to BLOCK + 1, their *gap*: the first level at which
 * they share a bin, were there no pins. It is above MAX_LEVEL if they never do. */
void grid_gaps(const int64_t *ordinals, size_t n, uint8_t *gaps);
void grid_narrow_gaps(const int32_t *narrow, size_t n, uint8_t *gaps);
/* The bins that ordinals with these gaps make, and the finest level from `level` on at which they fit. */
size_t grid_count_bins(const uint8_t *gaps, size_t n, int level);
int grid_fitting_level(const uint8_t *gaps, size_t n, int level, size_t max_bins);

#endif
