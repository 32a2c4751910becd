/* A table of counters in front of the sorted bins, so that most rows cost one increment.
 *
 * It is planned from the bins seen so far and never grows. Each bin that it covers has a *slot* of two
 * counters, and a row that finds none is handed back to wait with the others. There are two layouts:
 *
 * - Spans (spans.c), for scores that fill stretches of the grid. A score's *notch* is its magnitude,
 *   or in [0.5, 1) its distance from 1, without the bits that the level drops. Splits (splits.c) divide
 *   the notches that have pins.
 * - A hash of the known keys (hash.c), for scores that repeat but lie far apart.
 */
#ifndef STREAMPR_TABLE_H
#define STREAMPR_TABLE_H

#include "bins.h"

enum { NO_SLOT, ZERO_SLOT, FIRST_SLOT };
/* They follow a table's `n_slots`. */
#define SPARE_SLOTS 8

/* Span 2s covers open bins of segment s, and span 2s + 1 its point bins. */
enum { BELOW_ZERO, BELOW_HALF, BELOW_ONE, FROM_ONE, SEGMENTS };
#define SPANS (2 * SEGMENTS)

/* Span w has the notches from (high[w] << 32) + low[w] on. It never crosses a multiple of 2^32. */
typedef struct {
    uint32_t high[SPANS], low[SPANS], length[SPANS], first_slot[SPANS];
    bool narrow; /* only normal float32 magnitudes are covered, so float32 bits can be mapped as they are */
} Spans;

typedef struct {
    size_t nbytes, n_slots;
    bool weighted;    /* the counters are double, not uint16_t */
    bool dirty;       /* it may hold counts */
    int hash_bits;    /* 0 for the span layout */
    bool narrow_keys; /* the hash holds float32 bits */
    Spans spans;
    int n_rounds;      /* of splits */
    int64_t hot_key;   /* a bin with so many rows that they would queue for one counter */
    uint32_t hot_slot; /* its slot, or NO_SLOT; its rows take turns on the spare slots instead */
    double storage[];  /* the counters, then table_extra() */
} Table;

/* Where a later block's labels, scores and weights lie. Asking for them a little at a time, in a loop that
 * has work to do, hides the wait for memory. A stride of 0 asks for nothing new. */
typedef struct {
    const char *data[3];
    size_t stride[3];
} Ahead;

/* Up to BLOCK checked rows. */
typedef struct {
    size_t n;
    const uint8_t *labels; /* 0 or 1 */
    const float *narrow;   /* the scores, unless they are `wide` */
    const double *wide;
    const double *weights; /* may be NULL */
    Ahead ahead;
} Block;

/* What a table is planned for. */
typedef struct {
    size_t max_bytes, split_bytes;
    bool weighted, narrow;
    bool repeating; /* most rows fall into bins that exist */
} Demand;

/* A table, the places of a block's rows in it, and those that found no slot. There is room for all to miss.
 */
typedef struct {
    Table *table;
    const uint32_t *places;
    Row *missed;
    size_t n_missed;
    size_t n_counted; /* the first rows, which table_check_and_find() has counted on its way */
} Tally;

/* NULL if no table would help, or if there is no memory for it. It is released with free(). */
Table *table_plan(const Bins *bins, const Grid *grid, const Demand *demand);
/* A row's *place* is twice its slot, plus its label. */
void table_find(const Table *table, const Grid *grid, const Block *block, uint32_t *restrict places);
/* The same in one pass over float32 rows that are not checked yet, whose labels are `long_labels` if those
 * are given. Writes their codes. False unless this table and processor can, all labels are 0 or 1, and no
 * score is NaN. With a tally it may count some of the rows too, but none if it returns false. */
bool table_check_and_find(Table *table, const Grid *grid, const Block *block, const int64_t *long_labels,
                          uint8_t *codes, uint32_t *places, Tally *tally);
void table_prefetch(const Table *table, const uint32_t *places, size_t n);
/* Counts the rest of the block. */
void table_count(Tally *tally, const Grid *grid, const Block *block);
/* Counts the block's weights in one weighted table and their squares in another, and saves what the first
 * one's counters were. `saved` has room for SAVED_AHEAD more. */
#define SAVED_AHEAD 64
void table_count_with_squares(Tally *weights, Tally *squares, const Block *block, double *saved);
/* Adds to each label's sum what a weighted table has counted since `earlier` was a copy of it. False if a
 * counter has reached the limit. */
bool table_add_gain(const Table *table, const Table *earlier, double limit, double sums[2]);
/* Takes back the block counted last, but for its missed rows. Sums of weights cannot be undone, so a weighted
 * table needs what was saved. */
void table_uncount(Table *table, const Grid *grid, const uint32_t *places, size_t n, const double *saved);
/* Moves the counts to the bins. False means no memory; each count is then in just one of the two. */
bool table_drain(Table *table, const Grid *grid, Bins *bins);

/* The ordinals of a block's scores. */
void block_ordinals(const Block *block, int64_t *restrict ordinals);

/* Between the table and its layouts. */

INLINE size_t slot_bytes(bool weighted) { return 2 * (weighted ? sizeof(double) : sizeof(uint16_t)); }

INLINE size_t counter_bytes(size_t n_slots, bool weighted) {
    return (n_slots + SPARE_SLOTS + 1) / 2 * 2 * slot_bytes(weighted);
}

/* A blocked slot sends its rows back: its counters are full, or if weighted are negative. */
void table_block_slot(Table *table, size_t slot);
Table *table_new(size_t n_slots, bool weighted, size_t extra_bytes);

/* A counter is full: either its slot is blocked, or this is its 65,536th row. */
void table_wrap_round(Tally *tally, const Grid *grid, const Block *block, size_t row);

/* With the store after the branch, the addition and the branch are one instruction. */
INLINE void table_count_one(uint16_t *counter, Tally *tally, const Grid *grid, const Block *block,
                            size_t row) {
    const uint16_t count = (uint16_t)(*counter + 1);
    if (UNLIKELY(count == 0))
        table_wrap_round(tally, grid, block, row);
    else
        *counter = count;
}

INLINE double table_counter(const Table *table, size_t place) {
    return table->weighted ? table->storage[place] : ((const uint16_t *)table->storage)[place];
}

INLINE bool table_is_used(const Table *table, size_t slot) {
    if (table->weighted)
        return table->storage[2 * slot] + table->storage[2 * slot + 1] > 0;
    const uint16_t *counters = (const uint16_t *)table->storage;
    return (counters[2 * slot] | counters[2 * slot + 1]) != 0;
}

/* Appends the slot as a bin. */
INLINE void table_read(const Table *table, size_t slot, int64_t key, Bins *found) {
    found->keys[found->n] = key;
    found->negative[found->n] = table_counter(table, 2 * slot);
    found->positive[found->n++] = table_counter(table, 2 * slot + 1);
}

/* What follows the counters: a hash's keys, or the rounds of splits. */
INLINE void *table_extra(const Table *table) {
    return (char *)table->storage + counter_bytes(table->n_slots, table->weighted);
}

INLINE void table_clear(Table *table, size_t slot, size_t n) {
    if (table->weighted)
        memset(table->storage + 2 * slot, 0, n * slot_bytes(true));
    else
        memset((uint16_t *)table->storage + 2 * slot, 0, n * slot_bytes(false));
}

Table *spans_plan(const Bins *bins, const Grid *grid, const Demand *demand);
void spans_find(const Spans *spans, const Grid *grid, const Block *block, uint32_t *restrict places);
bool spans_check_and_find(const Spans *spans, const Grid *grid, const Block *block,
                          const int64_t *long_labels, uint8_t *codes, uint32_t *places, Tally *tally);
bool spans_is_pinned(const Spans *spans, const Grid *grid, size_t slot, int64_t ordinal);
void spans_set_pinned(Table *table, const Grid *grid, bool blocked);
/* Moves the counts to the bins, which need not have their keys. No slot may be blocked. */
bool spans_drain(Table *table, const Grid *grid, Bins *bins);

Table *hash_plan(const Bins *bins, const Grid *grid, const Demand *demand);
void hash_find(const Table *table, const Grid *grid, const Block *block, uint32_t *restrict places);

#endif
