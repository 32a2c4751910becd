#include "step_ap.h"

#include <math.h>

#define SERIES_BELOW (1.0 / 64)
#define DIRECT_TERMS 64
#define HEAVY_FACTOR 8
#define HEAVY_ROWS 30
#define NEIGHBOURS 9
#define LANES 8

enum { POINT_BIN, OPEN_BIN, HEAVY_BIN };

/* A sum in an order that can be vectorised. It overwrites the LANES values after the last. */
INLINE double padded_sum(double *values, size_t n) {
    double lanes[LANES] = {0}, sum = 0;
    memset(values + n, 0, sizeof lanes);
    for (size_t i = 0; i < n; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++)
            lanes[lane] += values[i + lane];
    for (size_t lane = 0; lane < LANES; lane++)
        sum += lanes[lane];
    return sum;
}

static double harmonic_sum(double start, double count) {
    double sum = 0, low = MAX(start, 0), high = start + count;
    for (; low < DIRECT_TERMS && low < high; low++)
        sum += 1 / (low + 1);
    if (low >= high)
        return sum;
    double a = 1 / low, b = 1 / high, aa = a * a, bb = b * b;
    double series = 1.0 / 2 - (a + b) * (1.0 / 12 - (aa + bb) / 120 + (aa * aa + aa * bb + bb * bb) / 252);
    return sum + log1p((high - low) * a) - (high - low) * a * b * series;
}

/* `inverse` is 1 / (above + (length + 1) / 2). With `wide` false, the length must be small beside that. */
INLINE double mean_precision_over(double hits, double rate, double above, double length, double inverse,
                                  bool wide) {
    double central = (hits + rate * (length + 1) * 0.5) * inverse;
    double unit = inverse * inverse, extent = length * length * unit;
    double bend =
        (extent - unit) * (1.0 / 12 + extent * (3.0 / 240 + extent * (3.0 / 1344) - unit * (18.0 / 1344)) -
                           unit * (7.0 / 240 - unit * (31.0 / 1344)));
    if (wide && length * inverse > SERIES_BELOW)
        bend = harmonic_sum(above, length) / (length * inverse) - 1;
    return central + (central - rate) * bend;
}

INLINE Bounded terms_of(double p, double n, double hits, double above, bool is_open, bool is_mixed,
                        bool wide) {
    double m = p + n;
    /* Four inverses for one division. Counts are below 2^53, so their product is finite. */
    double a = above + (is_open ? p : m), b = above + n + (p + 1) * 0.5, c = above + (m + 1) * 0.5, d = m - 1;
    a = MAX(a, 1);
    d = MAX(d, 1);
    double ab = a * b, cd = c * d, all = 1 / (ab * cd), over_ab = all * cd, over_cd = all * ab;
    double rate = (p - 1) * over_cd * c;
    double upper = (hits + p) * (wide ? 1 / a : over_ab * b);
    double lower = mean_precision_over(hits, 1, above + n, p, over_ab * a, wide);
    double estimate = mean_precision_over(hits + 1 - rate, rate, above, m, over_cd * d, wide);
    estimate = is_mixed ? estimate : wide ? (hits + p) / (above + m) : upper;
    return (Bounded){p * estimate, p * (is_open ? lower : upper), p * upper};
}

INLINE bool is_wide(double m, double above, int32_t kind) {
    return (m > SERIES_BELOW * above) | (kind == HEAVY_BIN);
}

VECTORISED static void add_terms(const double *restrict p, const double *restrict n,
                                 const double *restrict hits, const double *restrict above,
                                 const uint8_t *restrict narrow_kinds, size_t size, Bounded *sums) {
    double terms[3][BLOCK + LANES];
    /* With bytes in it, the next loop would take 32 bins a step and run out of registers. */
    int32_t kinds[BLOCK];
    for (size_t i = 0; i < size; i++)
        kinds[i] = narrow_kinds[i];
    uint64_t any_wide = 0;
    for (size_t i = 0; i < size; i++) {
        Bounded term =
            terms_of(p[i], n[i], hits[i], above[i], kinds[i] != POINT_BIN, kinds[i] != POINT_BIN, false);
        terms[0][i] = term.estimate;
        terms[1][i] = term.lower;
        terms[2][i] = term.upper;
        any_wide |= is_wide(p[i] + n[i], above[i], kinds[i]);
    }
    for (size_t i = 0; any_wide && i < size; i++) {
        if (p[i] > 0 && is_wide(p[i] + n[i], above[i], kinds[i])) {
            Bounded term =
                terms_of(p[i], n[i], hits[i], above[i], kinds[i] != POINT_BIN, kinds[i] == OPEN_BIN, true);
            terms[0][i] = term.estimate;
            terms[1][i] = term.lower;
            terms[2][i] = term.upper;
        }
    }
    sums->estimate += padded_sum(terms[0], size);
    sums->lower += padded_sum(terms[1], size);
    sums->upper += padded_sum(terms[2], size);
}

/* Whether weights[i] outweighs the median of the nine around it: that is, more than half of them. */
static bool is_heavy(const double *weights, size_t n, size_t i) {
    size_t size = MIN(n, NEIGHBOURS), start = MIN(i - MIN(i, NEIGHBOURS / 2), n - size), lighter = 0;
    for (size_t j = start; j < start + size; j++)
        lighter += weights[j] * HEAVY_FACTOR + HEAVY_ROWS < weights[i];
    return lighter > (size - 1) / 2;
}

/* A heavy bin outweighs five of its eight neighbours, so one at least of the four before it. */
VECTORISED static bool may_have_heavy(const double *weights, size_t start, size_t stop) {
    uint64_t found = 0;
    for (size_t i = start; i < stop; i++) {
        double nearer = MIN(weights[i - 1], weights[i - 2]), farther = MIN(weights[i - 3], weights[i - 4]);
        found |= MIN(nearer, farther) * HEAVY_FACTOR + HEAVY_ROWS < weights[i];
    }
    return found;
}

/* `weights` has room for every bin. */
VECTORISED static void classify(const Bins *bins, const Grid *grid, uint8_t *restrict kinds,
                                double *restrict weights) {
    const Bins all = *bins;
    size_t n_open = 0;
    for (size_t start = 0; start < all.n; start += BLOCK) {
        int64_t points[BLOCK];
        size_t size = MIN(all.n - start, BLOCK);
        grid_points(grid, all.keys + start, points, size);
        double totals[BLOCK];
        for (size_t i = 0; i < size; i++) {
            kinds[start + i] = points[i] != all.keys[start + i];
            totals[i] = all.positive[start + i] + all.negative[start + i];
        }
        UNROLLED
        for (size_t i = 0; i < size; i++) {
            weights[n_open] = totals[i];
            n_open += kinds[start + i];
        }
    }
    /* `bin` is where the open bin of rank `rank` or a point bin before it stands. It moves only on a find. */
    size_t bin = 0, rank = 0;
    for (size_t start = 0; start < n_open; start += 64) {
        size_t stop = MIN(start + 64, n_open);
        if (start && !may_have_heavy(weights, start, stop))
            continue;
        for (size_t i = start; i < stop; i++) {
            if (!is_heavy(weights, n_open, i))
                continue;
            for (; rank < i || kinds[bin] == POINT_BIN; bin++)
                rank += kinds[bin] != POINT_BIN;
            kinds[bin] = HEAVY_BIN;
        }
    }
}

bool step_ap(const Bins *bins, const Grid *grid, Bounded *sums) {
    double *weights = malloc(bins->n * (sizeof(double) + 1) + 1);
    if (!weights)
        return false;
    uint8_t *kinds = (uint8_t *)(weights + bins->n);
    classify(bins, grid, kinds, weights);
    double hits = 0, above = 0;
    Bounded lost = *sums = (Bounded){0, 0, 0};
    for (size_t stop = bins->n; stop;) {
        size_t size = MIN(stop, BLOCK), start = stop - size;
        const double *p = bins->positive + start, *n = bins->negative + start;
        double hits_above[BLOCK], rows_above[BLOCK];
        for (size_t i = size; i--;) {
            hits_above[i] = hits;
            rows_above[i] = above;
            hits += p[i];
            above += p[i] + n[i];
        }
        /* Kahan's summation over the blocks keeps the error small however many bins there are. */
        Bounded before = *sums;
        add_terms(p, n, hits_above, rows_above, kinds + start, size, &lost);
        *sums =
            (Bounded){before.estimate + lost.estimate, before.lower + lost.lower, before.upper + lost.upper};
        lost.estimate -= sums->estimate - before.estimate;
        lost.lower -= sums->lower - before.lower;
        lost.upper -= sums->upper - before.upper;
        stop = start;
    }
    free(weights);
    return true;
}
