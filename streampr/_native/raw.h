/* Unweighted float32 rows as they came. A new column keeps them so for as long as they take no more memory
 * than its bins would, and then sorts once: sorted rows show the level and the bins, and even the AP.
 * A function that returns false found no memory, and has changed no count. */
#ifndef STREAMPR_RAW_H
#define STREAMPR_RAW_H

#include "step_ap.h"

/* Every score stands at the front, as a narrow ordinal. A positive's stands at the
 * back as well. */
typedef struct {
    int32_t *scores;
    size_t n, n_positive, capacity;
    bool sorted;
} Raw;

INLINE size_t raw_used(const Raw *raw) { return raw->n + raw->n_positive; }
INLINE int32_t *raw_positives(const Raw *raw) { return raw->scores + (raw->capacity - raw->n_positive); }
/* The capacity that `rows` more might need. */
INLINE size_t raw_needed(const Raw *raw, size_t rows) { return raw_used(raw) + 2 * rows; }

bool raw_resize(Raw *raw, size_t capacity);
bool raw_copy(Raw *empty, const Raw *source);
/* `n_positive` of the labels are 1, and the others 0. */
void raw_add(Raw *raw, const float *scores, const uint8_t *labels, size_t n, size_t n_positive);

/* Whether the first RAW_SAMPLE scores suggest that there are only a few thousand different ones. */
#define RAW_SAMPLE 1024
bool raw_repeats(Raw *raw);

/* Whether there are more than this many different scores. False may also mean no memory. */
bool raw_exceeds(Raw *raw, size_t most);
/* The ordinals of this many evenly spaced rows of each label, ascending. The label must have as many. */
bool raw_sample(Raw *raw, const size_t counts[2], int64_t *const ordinals[2]);

/* `spare` has room for every score. */
void raw_sort(Raw *raw, int32_t *spare);
/* The finest level from `level` on at which the sorted rows fit. Leaves their gaps, as grid_gaps() does or,
 * at level 0, as 0 and 1. */
int raw_fit(const Raw *raw, int level, size_t max_bins, uint8_t *restrict gaps);
/* Makes empty `bins` of the rows, first raising the grid's level until they fit `max_bins`, unless that is 0.
 */
bool raw_to_bins(Raw *raw, Grid *grid, size_t max_bins, Bins *bins);

/* In raw_ap.c. What step_ap_measure() gives for the bins of these rows alone, with no pins. False may also
 * mean that it takes the bins to tell. */
bool raw_measure(Raw *raw, size_t max_bins, Measured *measured);

#endif
