/* _measures/step_ap.py for weighted rows, step by step. It explains the terms and is the reference for this.
 */
#include "step_ap.h"

#include <float.h>
#include <math.h>

static double mean_precision(double hits, double rate, double above, double length, bool whole) {
    const double middle = MAX((length + whole) / 2, DBL_TRUE_MIN), centre = above + middle;
    const double central = hits / centre + rate * (middle / centre), share = length / centre;
    double bend;
    if (length > SERIES_BELOW * centre)
        bend =
            centre / length * (whole ? harmonic_sum(above, length) : log1p(MIN(length / above, 1e300))) - 1;
    else
        bend = bend_of(share * share, whole ? 1 / centre / centre : 0);
    return central + (central - rate) * bend;
}

static Bounded precisions_of(double p, double n, double hits, double misses, int kind, const Weighing *rows) {
    const double above = hits + misses, whole_bin = (hits + p) / (hits + p + (misses + n)),
                 middle = above + n / 2;
    if (kind == POINT_BIN || misses + n == 0)
        return (Bounded){whole_bin, whole_bin, whole_bin};
    const double lumps = (hits + p) / (middle + p) - mean_precision(hits, 1, middle, p, false);
    const double mixed =
        mean_precision(hits, p / (p + n), above, p + n, false) + MIN(rows->typical_positive, p) / p * lumps;
    return (Bounded){kind == HEAVY_BIN ? whole_bin : mixed,
                     mean_precision(hits, 1, above + n, p, rows->whole), (hits + p) / (above + p)};
}

bool weighted_ap(const Bins *bins, const Grid *grid, const Weighing *rows, Bounded *sums, double *shares) {
    uint8_t *kinds = kinds_of_bins(bins, grid, rows->typical, &(bool){0});
    if (!kinds)
        return false;
    double hits = 0, misses = 0, lost_shares = 0;
    Bounded lost = {0};
    *sums = lost;
    *shares = 0;
    for (size_t i = bins->n; i--;) {
        const double p = bins->positive[i], n = bins->negative[i], share = p / rows->positive;
        if (p > 0) {
            const Bounded mean = precisions_of(p, n, hits, misses, kinds[i], rows);
            add_bounded(sums, &lost,
                        (Bounded){share * mean.estimate, share * mean.lower, share * mean.upper});
            add_compensated(shares, &lost_shares, share);
        }
        hits += p;
        misses += n;
    }
    free(kinds);
    return true;
}
