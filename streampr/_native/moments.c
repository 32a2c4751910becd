#include "moments.h"

enum { MOMENTS_BLOCK = 256 };

/* From the bottom score up, so that the sums over the bins below each one are running ones. */
static double variance_of_ap(const Bins *bins, double positives, double negatives, double ap) {
    double tp = positives, fp = negatives, raised = 0, loss = 0, sum = 0;
    for (size_t i = 0; i < bins->n; i++) {
        const double p = bins->positive[i], n = bins->negative[i];
        if (p > 0) {
            const double each = 1 / (tp + fp), precision = tp / (tp + fp);
            raised += p * each * (fp * each);
            loss += p * each * precision;
            sum += p * (precision - ap + raised) * (precision - ap + raised);
        }
        sum += n * loss * loss;
        tp -= p;
        fp -= n;
    }
    return sum / positives / positives;
}

Moments moments_of(const Bins *bins, const Grid *grid) {
    Moments found = {0};
    double precisions = 0;
    for (size_t stop = bins->n; stop;) {
        const size_t size = MIN(stop, MOMENTS_BLOCK), start = stop - size;
        int64_t points[MOMENTS_BLOCK];
        grid_points(grid, bins->keys + start, points, size);
        for (size_t i = size; i--;) {
            const double p = bins->positive[start + i], n = bins->negative[start + i];
            const bool is_open = points[i] != bins->keys[start + i];
            found.ranked += n * (found.positives + p / 2);
            found.undecided += kept_if(is_open, p * n / 2);
            found.open_bins += is_open;
            found.positives += p;
            found.negatives += n;
            if (p > 0)
                precisions += p * (found.positives / (found.positives + found.negatives));
        }
        stop = start;
    }
    if (found.positives > 0)
        found.ap_variance =
            variance_of_ap(bins, found.positives, found.negatives, precisions / found.positives);
    return found;
}
