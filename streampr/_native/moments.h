/* For unweighted rows, the sums that _measures/roc.py and confidence.py explain and are the reference for. */
#ifndef STREAMPR_MOMENTS_H
#define STREAMPR_MOMENTS_H

#include "bins.h"

typedef struct {
    double positives, negatives;
    size_t open_bins;
    /* Pairs of a positive and a negative in the right order, a tie being half; and the halves in open bins.
     */
    double ranked, undecided;
    double ap_variance;
} Moments;

Moments moments_of(const Bins *bins, const Grid *grid);

#endif
