/* One histogram. Its counts are spread over sorted bins, raw and waiting rows and a table until it is
 * settled.
 *
 * Zeroed memory is an empty column, and a column may be moved. Columns share nothing that changes, so each
 * may have a thread of its own. A function that returns false found no memory, and has changed no count.
 *
 * Counting (count.c) cannot fail: room for every row to wait is reserved first, and all that allocates after
 * that is housekeeping, which can be put off.
 */
#ifndef STREAMPR_COLUMN_H
#define STREAMPR_COLUMN_H

#include "input.h"
#include "raw.h"
#include "table.h"

#define SQUARED_BINS 256

/* What the columns of a store share. */
typedef struct {
    size_t n_columns, max_bins; /* 0 never coarsens */
    size_t n_pins;
    int64_t *pins;
} Rules;

/* A column's own grid points, and then the union of those and the shared pins. */
typedef struct {
    size_t n_own, n_all;
    int64_t ordinals[];
} OwnPoints;

typedef struct Column {
    int level;
    bool hold;      /* it does not leave level 0 for the budget's sake until it is released */
    bool scattered; /* the rows last sorted in nearly all made bins of their own */
    bool tentative; /* `squared` was started for rows that have not been counted */
    bool repeating; /* most of the rows last sorted in fell into bins that there were */
    bool probed;    /* the raw rows are known not to repeat much */
    bool teeming;   /* the raw rows of a held column have more scores than the budget */
    bool measured;  /* raw rows have been sorted for a query, and stayed raw */
    Bins bins;
    Raw raw;
    size_t promised; /* the rows of a reservation among the raw ones */
    Row *waiting;
    size_t n_waiting, capacity;
    Table *table;
    OwnPoints *own; /* may be NULL */
    /* The same rows with their weights squared, under squared_rules(). It starts with the first weighted
     * row, from the counts until then. */
    struct Column *squared;
    uint64_t rows, rows_at_plan, missed_since_plan;
    Totals totals;
} Column;

INLINE Grid column_grid(const Column *column, const Rules *rules) {
    const OwnPoints *own = column->own;
    return own ? (Grid){column->level, own->n_all, own->ordinals + own->n_own}
               : (Grid){column->level, rules->n_pins, rules->pins};
}

/* The budget is never above the column's, or the level would tell when the first weight came. */
INLINE Rules squared_rules(const Rules *rules) {
    return (Rules){.n_columns = rules->n_columns,
                   .max_bins = rules->max_bins ? MIN(rules->max_bins, SQUARED_BINS) : SQUARED_BINS};
}

/* The rows that settling would have to sort. */
INLINE size_t column_pending(const Column *column) { return column->n_waiting + column->raw.n; }

/* Whether only the hold keeps it exact. Pending rows may not count yet, and it grows until it is released. */
INLINE bool column_is_over(const Column *column, const Rules *rules) {
    return column->hold && column->level == 0 && rules->max_bins &&
           (column->bins.n > rules->max_bins || column->teeming);
}

INLINE bool column_is_all_raw(const Column *column) {
    return column->raw.n && !column->bins.n && !column->n_waiting && !column->level;
}

/* Counting */

/* Makes room to count this many rows, in any pieces, with scores of this width and with weights or none. */
bool column_reserve(Column *column, const Rules *rules, const Batch *batch);
/* Counts checked and reserved rows. Their labels are codes: 0, 1, or anything else to leave the row out. */
void column_count(Column *column, const Rules *rules, const Batch *batch);
/* Ends a reservation, used or not. */
void column_trim(Column *column, const Rules *rules);
/* Checks, reserves and counts. False may also mean a row that is not admitted. */
bool column_try_count(Column *column, const Rules *rules, const Admitted *admitted, const Batch *batch);
/* The same for one Python float, which just waits: that costs less than setting up a block. */
bool column_try_count_one(Column *column, const Rules *rules, const Admitted *admitted, int64_t label,
                          double score);

/* Reading */

/* Brings every count into `bins`, at the finest level that fits the budget. `squared` is settled apart. */
bool column_settle(Column *column, const Rules *rules);
/* What step_ap() gives for the settled bins, to the bit. */
bool column_measure(Column *column, const Rules *rules, Measured *measured);
size_t column_nbytes(const Column *column);

/* Changing and combining */

/* Adds bins to the counts only. */
bool column_absorb(Column *column, const Rules *rules, int level, const Bins *others);
/* Adds bins to `squared` only, which starts empty if there is none. */
bool column_absorb_squared(Column *column, const Rules *rules, int level, const Bins *others);
/* Ends the hold of a column at level 0, and makes a copy of these ascending ordinals its own points. */
bool column_release(Column *column, const Rules *rules, const int64_t *ordinals, size_t n);
/* After a failure too, `empty` must be freed. */
bool column_copy(Column *empty, const Column *source);
/* A copy without counts or totals, which need not find its grid again. It is only for counting rows that
 * then join the source. */
bool column_fork(Column *empty, Column *source, const Rules *rules);
/* Adds a fork's counts, but not its totals. On success the fork is good for nothing but to be freed. */
bool column_join(Column *column, const Rules *rules, Column *fork);
void column_free(Column *column);

/* Between column.c, count.c and housekeeping.c */

size_t column_waiting_limit(const Column *column, const Rules *rules);
bool column_make_waiting_room(Column *column, const Rules *rules, size_t rows);
bool column_make_raw_room(Column *column, const Rules *rules, size_t rows);
/* The column must be settled. */
void column_plan_table(Column *column, const Rules *rules, Demand demand);
/* After rows have been counted. */
void column_keep_house(Column *column, const Rules *rules, Demand demand);
bool column_resize_waiting(Column *column, size_t capacity);
bool column_sort_in(Column *column, const Rules *rules);
bool column_start_squared(Column *column, const Rules *rules);
void column_drop_squared(Column *column);
void column_drop_table(Column *column);

#endif
