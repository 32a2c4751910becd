#include "step_ap.h"

#include <math.h>

#define DIRECT_TERMS 64
#define NEIGHBOURS 9
#define LANES 8
/* Bins are passed over this many at a time where they have no positives. */
#define STRIDE 16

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

double harmonic_sum(double start, double count) {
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
    double unit = inverse * inverse, bend = bend_of(length * length * unit, unit);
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

VECTORISED static Bounded sum_terms(const Terms *restrict bins) {
    const double *p = bins->p, *n = bins->n, *hits = bins->hits, *above = bins->above;
    const int32_t *kinds = bins->kinds;
    const size_t size = bins->size;
    double terms[3][BLOCK + LANES];
    int32_t any_open = 0;
    for (size_t i = 0; i < size; i++)
        any_open |= kinds[i];
    if (!any_open) {
        for (size_t i = 0; i < size; i++)
            terms[0][i] = p[i] * ((hits[i] + p[i]) / (above[i] + p[i] + n[i]));
        const double sum = padded_sum(terms[0], size);
        return (Bounded){sum, sum, sum};
    }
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
        if (is_wide(p[i] + n[i], above[i], kinds[i])) {
            Bounded term =
                terms_of(p[i], n[i], hits[i], above[i], kinds[i] != POINT_BIN, kinds[i] == OPEN_BIN, true);
            terms[0][i] = term.estimate;
            terms[1][i] = term.lower;
            terms[2][i] = term.upper;
        }
    }
    return (Bounded){padded_sum(terms[0], size), padded_sum(terms[1], size), padded_sum(terms[2], size)};
}

void terms_flush(Terms *terms) {
    add_bounded(&terms->sums, &terms->lost, sum_terms(terms));
    terms->size = 0;
}

/* Whether weights[i] outweighs the median of the nine around it: that is, more than half of them. */
static bool is_heavy(const double *weights, size_t n, size_t i) {
    size_t size = MIN(n, NEIGHBOURS), start = MIN(i - MIN(i, NEIGHBOURS / 2), n - size), lighter = 0;
    for (size_t j = start; j < start + size; j++)
        lighter += outweighs(weights[i], weights[j]);
    return lighter > (size - 1) / 2;
}

/* A heavy bin outweighs five of its eight neighbours, so one at least of the four before it. */
VECTORISED static bool may_have_heavy(const double *weights, size_t start, size_t stop) {
    uint64_t found = 0;
    for (size_t i = start; i < stop; i++) {
        double nearer = MIN(weights[i - 1], weights[i - 2]), farther = MIN(weights[i - 3], weights[i - 4]);
        found |= outweighs(weights[i], MIN(nearer, farther));
    }
    return found;
}

/* Tells open bins from points. Returns, as bits, whether one is open, and whether a heavy one may matter. */
VECTORISED static unsigned find_open(const Bins *bins, const Grid *grid, double typical,
                                     uint8_t *restrict kinds) {
    const Bins all = *bins;
    const double large = HEAVY_ROWS * typical;
    uint64_t any_open = 0, any_large = 0;
    for (size_t start = 0; start < all.n; start += BLOCK) {
        int64_t points[BLOCK];
        const size_t size = MIN(all.n - start, BLOCK);
        const double *p = all.positive + start, *n = all.negative + start;
        grid_points(grid, all.keys + start, points, size);
        for (size_t i = 0; i < size; i++) {
            points[i] = points[i] != all.keys[start + i];
            any_open |= (uint64_t)points[i];
            any_large |= (uint64_t)points[i] & (p[i] > 0) & (p[i] + n[i] > large);
        }
        for (size_t i = 0; i < size; i++)
            kinds[start + i] = (uint8_t)points[i];
    }
    return (unsigned)(any_open << OPEN_BIN | any_large << HEAVY_BIN);
}

static bool find_heavy(const Bins *bins, double typical, uint8_t *restrict kinds) {
    const Bins all = *bins;
    double *weights = malloc(all.n * sizeof *weights);
    if (!weights)
        return false;
    size_t n_open = 0;
    UNROLLED
    for (size_t i = 0; i < all.n; i++) {
        weights[n_open] = all.positive[i] + all.negative[i];
        n_open += kinds[i];
    }
    for (size_t i = 0; typical != 1 && i < n_open; i++)
        weights[i] /= typical;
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
    free(weights);
    return true;
}

/* Counts are whole numbers, so their sums are the same in any order. */
VECTORISED static void add_bins(const Bins *bins, const uint8_t *kinds, Terms *restrict terms,
                                Measured *measured) {
    const double *p = bins->positive, *n = bins->negative;
    double hits = 0, above = 0;
    for (size_t stop = bins->n, start; stop; stop = start) {
        start = stop - MIN(stop, STRIDE);
        int64_t any_positive = stop < STRIDE;
        for (size_t i = 0; stop >= STRIDE && i < STRIDE; i++)
            any_positive |= bits_of(p[start + i]);
        if (!any_positive) {
            const double *q = n + start;
            double quarters[4];
            for (size_t i = 0; i < 4; i++)
                quarters[i] = (q[i] + q[i + 4]) + (q[i + 8] + q[i + 12]);
            above += (quarters[0] + quarters[1]) + (quarters[2] + quarters[3]);
            continue;
        }
        for (size_t i = stop; i-- > start;) {
            terms_add(terms, p[i], n[i], hits, above, kinds[i]);
            hits += p[i];
            above += p[i] + n[i];
        }
    }
    measured->positive = hits;
    measured->negative = above - hits;
}

uint8_t *kinds_of_bins(const Bins *bins, const Grid *grid, double typical, bool *exact) {
    uint8_t *kinds = calloc(bins->n + 1, 1);
    const unsigned found = kinds && grid->level ? find_open(bins, grid, typical, kinds) : 0;
    *exact = !found;
    if (!(found >> HEAVY_BIN) || find_heavy(bins, typical, kinds))
        return kinds;
    free(kinds);
    return NULL;
}

bool step_ap_measure(const Bins *bins, const Grid *grid, Measured *measured) {
    uint8_t *kinds = kinds_of_bins(bins, grid, 1, &measured->exact);
    if (!kinds)
        return false;
    Terms terms;
    terms_start(&terms);
    add_bins(bins, kinds, &terms, measured);
    terms_flush(&terms);
    measured->sums = terms.sums;
    free(kinds);
    return true;
}
