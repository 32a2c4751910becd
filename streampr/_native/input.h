/* The caller's arrays, read in place: checking a batch, and cutting it into blocks. */
#ifndef STREAMPR_INPUT_H
#define STREAMPR_INPUT_H

#include "table.h"

typedef enum { TYPE_NONE, TYPE_INT8, TYPE_UINT8, TYPE_INT32, TYPE_INT64, TYPE_FLOAT32, TYPE_FLOAT64 } Type;

/* Aligned values in native byte order. `data` is NULL for an absent argument. */
typedef struct {
    const char *data;
    ptrdiff_t stride;
    Type type;
} Input;

typedef struct {
    size_t n;
    Input labels, scores, weights;
} Batch;

/* What a batch may hold without changing anything but counts. */
typedef struct {
    int32_t positive, negative;
    int32_t ignored; /* equal to `positive` if there is none */
    int score_size;  /* 0 admits nothing */
    bool fractional;
} Admitted;

/* What rows leave behind beside their counts: see read() in _histogram/store.py. */
typedef struct {
    double squares[2]; /* by label */
} Totals;

/* Whether the batch's blocks have `narrow` scores. */
INLINE bool input_is_narrow(const Batch *batch) { return batch->scores.type == TYPE_FLOAT32; }

typedef struct {
    uint8_t labels[BLOCK];
    float narrow[BLOCK];
    double wide[BLOCK], weights[BLOCK];
} Scratch;

/* Neighbouring columns of a short float32 batch, each made contiguous. Gathering them one by one would
 * fetch every line of the batch this many times. The padding keeps them in different sets of the cache. */
#define TILE_COLUMNS 16
typedef struct {
    uint8_t codes[TILE_COLUMNS][BLOCK + CACHE_LINE];
    float scores[TILE_COLUMNS][BLOCK + CACHE_LINE / 4];
} Tile;

/* `first` is the tile's first column. It has at most BLOCK rows, and the others lie right beside it. */
void input_fill_tile(const Batch *first, Tile *restrict tile);
Batch input_tile_column(const Tile *tile, size_t column, const Batch *like);

/* Whether every row of the block from `start` is admitted. Writes their labels as codes, 2 for an ignored
 * one, and adds up their squared weights by label. */
bool input_check(const Admitted *admitted, const Batch *batch, size_t start, uint8_t *codes, Totals *totals);

/* The block from `start` of a batch whose labels are codes. */
Block input_block(const Batch *batch, size_t start, Scratch *scratch);
Ahead input_ahead(const Batch *batch, size_t start);
bool input_has_skipped(const uint8_t *codes, size_t n);
void input_leave_out_skipped(Block *block, Scratch *scratch);

#endif
