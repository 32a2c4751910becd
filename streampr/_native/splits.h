/* Slots for the bins that pins make within a notch, where too many rows fall to send them the slow way.
 *
 * A *split* cuts the scores of one slot into 2^k equal *parts*, so that each has one pin at most. A part has
 * three slots: below, at and above its pin. A part with several is split again in the next *round*, or its
 * rows find no slot. The rounds lie in the table, after the counters.
 */
#ifndef STREAMPR_SPLITS_H
#define STREAMPR_SPLITS_H

#include "table.h"

/* A table of these spans and `n_slots` slots, and more for such splits as are worth their time. */
Table *splits_new_table(const Spans *spans, size_t n_slots, const Bins *bins, const Grid *grid,
                        const Demand *demand);
/* Moves on the rows whose places are in split slots. */
void splits_find(const Table *table, const Block *block, uint32_t *restrict places);
/* Adds the parts' counts to the bins. Both they and `spare` have room for every used slot. */
void splits_read(const Table *table, const Grid *grid, Bins *spare, Bins *bins);

#endif
