/* _measures/step_ap.py, which explains the terms and is the reference for this. */
#ifndef STREAMPR_STEP_AP_H
#define STREAMPR_STEP_AP_H

#include "bins.h"

#define SERIES_BELOW (1.0 / 64)
#define HEAVY_FACTOR 8
#define HEAVY_ROWS 30

/* An open bin is heavy if it outweighs most of the eight open bins around it. */
INLINE bool outweighs(double rows, double other) { return other * HEAVY_FACTOR + HEAVY_ROWS < rows; }

typedef struct {
    double estimate, lower, upper;
} Bounded;

typedef struct {
    Bounded sums; /* of all bins' terms, not yet divided by the positives */
    double positive, negative;
    bool exact; /* no bin is open */
} Measured;

/* False means no memory. */
bool step_ap_measure(const Bins *bins, const Grid *grid, Measured *measured);

/* What `Counts` knows of weighted rows: the weight of all positives, that of a typical row and of a typical
 * positive, and whether all weights are whole numbers. */
typedef struct {
    double positive, typical, typical_positive;
    bool whole;
} Weighing;

/* In weighted_ap.c. The sums of each bin's share of the positives, times its precisions and alone. */
bool weighted_ap(const Bins *bins, const Grid *grid, const Weighing *rows, Bounded *sums, double *shares);

/* What those two and raw.c have in common */

enum { POINT_BIN, OPEN_BIN, HEAVY_BIN };

/* One of those for each bin, to be freed; or NULL for no memory. `exact` tells whether all are points. */
uint8_t *kinds_of_bins(const Bins *bins, const Grid *grid, double typical, bool *exact);
double harmonic_sum(double start, double count);

/* The series for the bend, in the squares of the length and of the step, both over the centre. */
INLINE double bend_of(double extent, double unit) {
    return (extent - unit) * (1.0 / 12 + extent * (3.0 / 240 + extent * (3.0 / 1344) - unit * (18.0 / 1344)) -
                              unit * (7.0 / 240 - unit * (31.0 / 1344)));
}

/* Kahan's summation keeps the error small however many bins there are. */
INLINE void add_compensated(double *sum, double *lost, double value) {
    const double before = *sum;
    *lost += value;
    *sum += *lost;
    *lost -= *sum - before;
}

INLINE void add_bounded(Bounded *sums, Bounded *lost, Bounded values) {
    add_compensated(&sums->estimate, &lost->estimate, values.estimate);
    add_compensated(&sums->lower, &lost->lower, values.lower);
    add_compensated(&sums->upper, &lost->upper, values.upper);
}

/* The bins that hold positives, from the top score down. Only they have a term. */
typedef struct {
    size_t size;
    Bounded sums, lost;
    double p[BLOCK], n[BLOCK], hits[BLOCK], above[BLOCK];
    int32_t kinds[BLOCK];
} Terms;

INLINE void terms_start(Terms *terms) {
    terms->size = 0;
    terms->sums = terms->lost = (Bounded){0, 0, 0};
}

/* Brings `sums` up to date. */
void terms_flush(Terms *terms);

/* `hits` and `above` are the positives and the rows in higher bins. */
INLINE void terms_add(Terms *terms, double p, double n, double hits, double above, int32_t kind) {
    const size_t i = terms->size;
    terms->p[i] = p;
    terms->n[i] = n;
    terms->hits[i] = hits;
    terms->above[i] = above;
    terms->kinds[i] = kind;
    if (UNLIKELY((terms->size = i + (p > 0)) == BLOCK))
        terms_flush(terms);
}

#endif
