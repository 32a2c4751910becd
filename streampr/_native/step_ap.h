/* _measures/step_ap.py for unweighted rows, which explains the terms and is the reference for this. */
#ifndef STREAMPR_STEP_AP_H
#define STREAMPR_STEP_AP_H

#include "bins.h"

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
    size_t n_bins;
    bool exact; /* no bin is open */
} Measured;

/* False means no memory. */
bool step_ap(const Bins *bins, const Grid *grid, Bounded *sums);
bool step_ap_measure(const Bins *bins, const Grid *grid, Measured *measured);

enum { POINT_BIN, OPEN_BIN, HEAVY_BIN };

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
