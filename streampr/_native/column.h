/* One histogram. Its counts are spread over sorted bins, waiting rows and a table until it is settled.
 *
 * Counting cannot fail: room for every row to wait is reserved first, and all that allocates after that
 * is housekeeping, which can be put off.
 */
#ifndef STREAMPR_COLUMN_H
#define STREAMPR_COLUMN_H

#include "input.h"
#include "table.h"

/* What the columns of a store share. */
typedef struct {
    size_t n_columns, max_bins; /* 0 never coarsens */
    size_t n_pins;
    int64_t *pins;
} Rules;

typedef struct {
    int level;
    bool scattered; /* the rows last sorted in nearly all made bins of their own */
    Bins bins;
    Row *waiting;
    size_t n_waiting, capacity;
    Table *table;
    uint64_t rows, rows_at_plan, missed_since_plan;
    Totals totals;
} Column;

/* False means no memory, and no count has changed. */
bool column_reserve(Column *column, const Rules *rules, size_t rows);
bool column_settle(Column *column, const Rules *rules);
bool column_absorb(Column *column, const Rules *rules, int level, const Bins *others);
bool column_copy(Column *empty, const Column *source);

/* Counts checked and reserved rows. Their labels are codes: 0, 1, or anything else to leave the row out. */
void column_count(Column *column, const Rules *rules, const Batch *batch);
/* Checks, reserves and counts. False means a row that is not admitted, or no memory; no count has changed. */
bool column_try_count(Column *column, const Rules *rules, const Admitted *admitted, const Batch *batch);
/* The same for one Python float, which just waits: that costs less than setting up a block. */
bool column_try_count_one(Column *column, const Rules *rules, const Admitted *admitted, int64_t label,
                          double score);
/* Gives back reserved room that is not in use. */
void column_trim(Column *column, const Rules *rules);
size_t column_nbytes(const Column *column);
void column_free(Column *column);

#endif
