/* The caller's arrays, read in place: checking a batch, and cutting it into blocks. */
#ifndef STREAMPR_INPUT_H
#define STREAMPR_INPUT_H

#include "table.h"

/* A float32 holds every value of the types up to its own. */
typedef enum {
    TYPE_NONE,
    TYPE_INT8,
    TYPE_UINT8,
    TYPE_INT16,
    TYPE_UINT16,
    TYPE_FLOAT16,
    TYPE_BFLOAT16,
    TYPE_NARROW_INT32, /* these two come only from input_narrowed() */
    TYPE_NARROW_INT64,
    TYPE_FLOAT32,
    TYPE_INT32,
    TYPE_UINT32,
    TYPE_INT64,
    TYPE_FLOAT64
} Type;

INLINE size_t type_size(Type type) {
    return type <= TYPE_UINT8                                 ? 1
           : type <= TYPE_BFLOAT16                            ? 2
           : type <= TYPE_UINT32 && type != TYPE_NARROW_INT64 ? 4
                                                              : 8;
}

/* The codes of checked labels, and the marks that rows leave: see _histogram/store.py. */
enum { CODE_NEGATIVE, CODE_POSITIVE, CODE_SKIPPED, CODE_OMITTED };
enum { MARK_FLOAT16 = 1, MARK_BFLOAT16 = 2, MARK_FLOAT32 = 4, MARK_FLOAT64 = 8, MARK_FRACTIONAL = 16 };

INLINE unsigned mark_of(Type scores) {
    return scores == TYPE_FLOAT32    ? MARK_FLOAT32
           : scores == TYPE_FLOAT16  ? MARK_FLOAT16
           : scores == TYPE_BFLOAT16 ? MARK_BFLOAT16
                                     : MARK_FLOAT64;
}

/* Aligned values in native byte order. `data` is NULL for an absent argument. */
typedef struct {
    const char *data;
    ptrdiff_t stride;
    Type type;
} Input;

INLINE Input input_from(Input input, size_t start) {
    if (input.data)
        input.data += (ptrdiff_t)start * input.stride;
    return input;
}

typedef struct {
    size_t n;
    Input labels, scores, weights;
} Batch;

/* Up to `most` rows from `start`. */
INLINE Batch batch_part(const Batch *batch, size_t start, size_t most) {
    return (Batch){MIN(batch->n - start, most), input_from(batch->labels, start),
                   input_from(batch->scores, start), input_from(batch->weights, start)};
}

INLINE Ahead input_ahead(const Batch *batch, size_t start) {
    const Input inputs[3] = {batch->labels, batch->scores, batch->weights};
    Ahead ahead;
    for (int which = 0; which < 3; which++) {
        Input input = inputs[which];
        bool useful = input.data && input.stride > 0 && input.stride <= 8 && start + 3 * BLOCK <= batch->n;
        ahead.data[which] = useful ? input_from(input, start + 2 * BLOCK).data : batch->scores.data;
        ahead.stride[which] = useful ? (size_t)input.stride : 0;
    }
    return ahead;
}

/* What a batch may hold. */
typedef struct {
    int32_t positive, negative;
    int32_t ignored; /* equal to `positive` if there is none */
    bool omits;      /* a NaN score omits its row */
    bool fractional;
} Admitted;

INLINE bool admits_zero_and_one(const Admitted *admitted) {
    return admitted->positive == 1 && admitted->negative == 0;
}

/* What rows leave behind beside their counts: see read() in _histogram/store.py. */
typedef struct {
    double squares[2]; /* by label */
    uint64_t omitted;
    unsigned marks;
} Totals;

INLINE void totals_add(Totals *to, const Totals *more) {
    to->squares[0] += more->squares[0];
    to->squares[1] += more->squares[1];
    to->omitted += more->omitted;
    to->marks |= more->marks;
}

/* Squares of whole weights need exact sums, with room left for unweighted rows. */
#define MAX_WHOLE_SQUARES 0x1p52

/* Whether the batch's blocks have `narrow` scores. */
INLINE bool input_is_narrow(const Batch *batch) { return batch->scores.type <= TYPE_FLOAT32; }

typedef struct {
    uint8_t labels[BLOCK];
    float narrow[BLOCK];
    double wide[BLOCK], weights[BLOCK];
} Scratch;

/* The same values, in a narrow type if they are long integers that a float32 holds. Those count faster. */
Input input_narrowed(Input input, size_t n);
/* Up to BLOCK values of any type: where they lie if they can be used there, and otherwise in `spare`. */
const double *input_doubles(Input input, size_t n, double *restrict spare);
/* A *flaw* is a NaN, or an integer too long for input_doubles(). There may be any number of values. */
bool input_has_flaws(Input input, size_t n);
/* Sets the flags of the NaNs among up to BLOCK values, and leaves the others. False if it is not NaNs. */
bool input_flag_nans(Input input, size_t n, uint8_t *restrict flags);
/* Up to BLOCK weights, or NULL unless all are admitted. */
const double *input_weights(const Admitted *admitted, Input weights, size_t n, double *restrict spare);
/* Adds each weight's square to the sum of its label, unless its row is left out. */
void input_add_squares(const double *weights, const uint8_t *codes, size_t n, double squares[2]);

/* Whether every row of the block from `start` is admitted. Writes their codes, and adds to the totals. */
bool input_check(const Admitted *admitted, const Batch *batch, size_t start, uint8_t *codes, Totals *totals);

/* The block from `start` of a batch whose labels are codes. */
Block input_block(const Batch *batch, size_t start, Scratch *scratch);
bool input_has_skipped(const uint8_t *codes, size_t n);
size_t input_count_omitted(const uint8_t *codes, size_t n);
void input_leave_out_skipped(Block *block, Scratch *scratch);

#endif
