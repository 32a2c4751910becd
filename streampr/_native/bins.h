/* Sorted bins, and the rows that wait to join them. A function that returns false found no memory
 * and has changed no count. */
#ifndef STREAMPR_BINS_H
#define STREAMPR_BINS_H

#include "grid.h"

typedef struct {
    size_t n, capacity;
    int64_t *keys;
    double *positive, *negative;
} Bins;

/* A waiting row. The weight of a negative has a minus sign. */
typedef struct {
    int64_t ordinal;
    double weight;
} Row;

bool bins_reserve(Bins *bins, size_t capacity);
void bins_trim(Bins *bins);
void bins_free(Bins *bins);
/* Puts the content of `source` in empty `bins`. */
bool bins_copy(Bins *bins, const Bins *source);

/* Adds `others`, of the same grid, and leaves them in no useful order. */
bool bins_merge(Bins *bins, Bins *others);
/* Adds the rows, and leaves them binned and in another order. */
bool bins_add_rows(Bins *bins, const Grid *grid, Row *rows, size_t n);
/* Joins the bins that share a bin of `grid`. */
void bins_coarsen(Bins *bins, const Grid *grid);

/* Fills `few`, which has room for FOLDED_BINS, with the bins nearest to the ordinal, and the sums of those on
 * either side. The counts must be whole, so that their order is no matter. */
#define FOLDED_BINS 8
void bins_fold(const Bins *bins, int64_t ordinal, Bins *few);

#endif
