#include "input.h"

#define AT(type, input, i) (*(const type *)((input).data + (ptrdiff_t)(i) * (input).stride))

static Input from(Input input, size_t start) {
    input.data += (ptrdiff_t)start * input.stride;
    return input;
}

/* A block of one type: where it lies if it is contiguous, and otherwise gathered in `spare`. */
#define DEFINE_GATHER(name, type)                                                                            \
    INLINE const type *name(Input input, size_t n, type *restrict spare) {                                   \
        if (input.stride == sizeof(type))                                                                    \
            return (const type *)input.data;                                                                 \
        for (size_t i = 0; i < n; i++)                                                                       \
            spare[i] = AT(type, input, i);                                                                   \
        return spare;                                                                                        \
    }

DEFINE_GATHER(gather_int8, int8_t)
DEFINE_GATHER(gather_uint8, uint8_t)
DEFINE_GATHER(gather_int32, int32_t)
DEFINE_GATHER(gather_int64, int64_t)
DEFINE_GATHER(gather_float, float)
DEFINE_GATHER(gather_double, double)

INLINE const double *gather_weights(Input weights, size_t n, double *restrict spare) {
    if (weights.type == TYPE_FLOAT64)
        return gather_double(weights, n, spare);
    float room[BLOCK];
    const float *narrow = gather_float(weights, n, room);
    for (size_t i = 0; i < n; i++)
        spare[i] = narrow[i];
    return spare;
}

#define CHECK_LABELS(type, gather, flag)                                                                     \
    do {                                                                                                     \
        type spare[BLOCK];                                                                                   \
        const type *values = gather(labels, n, spare);                                                       \
        const type positive = (type)admitted->positive, negative = (type)admitted->negative;                 \
        const type ignored =                                                                                 \
            (type)admitted->ignored == admitted->ignored ? (type)admitted->ignored : positive;               \
        flag stranger = positive != admitted->positive || negative != admitted->negative;                    \
        for (size_t i = 0; i < n; i++) {                                                                     \
            flag is_other = (values[i] != positive) & (values[i] != negative);                               \
            codes[i] = (uint8_t)((values[i] == positive) + 2 * is_other);                                    \
            stranger |= is_other & (values[i] != ignored);                                                   \
        }                                                                                                    \
        return !stranger;                                                                                    \
    } while (0)

VECTORISED static bool check_labels(const Admitted *admitted, Input labels, size_t n,
                                    uint8_t *restrict codes) {
    if (labels.type == TYPE_INT64 && admitted->positive == 1 && (admitted->negative & ~1) == 0) {
        /* The usual case needs no comparisons. */
        int64_t spare[BLOCK], seen = 0, always = 1;
        const int64_t *values = gather_int64(labels, n, spare);
        for (size_t i = 0; i < n; i++) {
            codes[i] = (uint8_t)values[i];
            seen |= values[i];
            always &= values[i];
        }
        if ((seen & ~1) == 0 && always >= admitted->negative)
            return true;
    }
    switch (labels.type) {
    case TYPE_INT8: CHECK_LABELS(int8_t, gather_int8, uint8_t);
    case TYPE_UINT8: CHECK_LABELS(uint8_t, gather_uint8, uint8_t);
    case TYPE_INT32: CHECK_LABELS(int32_t, gather_int32, uint32_t);
    case TYPE_INT64: CHECK_LABELS(int64_t, gather_int64, uint64_t);
    case TYPE_FLOAT32: CHECK_LABELS(float, gather_float, uint32_t);
    case TYPE_FLOAT64: CHECK_LABELS(double, gather_double, uint64_t);
    default: return false;
    }
}

#define CHECK_SCORES(type, gather, flag)                                                                     \
    do {                                                                                                     \
        type spare[BLOCK];                                                                                   \
        const type *values = gather(scores, n, spare);                                                       \
        flag is_nan = 0;                                                                                     \
        for (size_t i = 0; i < n; i++)                                                                       \
            is_nan |= -(flag)(values[i] != values[i]);                                                       \
        return !is_nan;                                                                                      \
    } while (0)

VECTORISED static bool check_scores(Input scores, size_t n) {
    if (scores.type == TYPE_FLOAT32)
        CHECK_SCORES(float, gather_float, uint32_t);
    CHECK_SCORES(double, gather_double, uint64_t);
}

VECTORISED bool input_has_skipped(const uint8_t *codes, size_t n) {
    uint8_t seen = 0;
    for (size_t i = 0; i < n; i++)
        seen |= codes[i];
    return seen > 1;
}

/* Adds each weight's square to the sum of its label, unless its row is left out. */
INLINE void add_squares(const double *weights, const uint8_t *codes, size_t n, double squares[2]) {
    double negative = 0, positive = 0;
    size_t i = 0;
#ifdef STREAMPR_AVX2
    typedef double Doubles __attribute__((vector_size(32)));
    typedef int64_t Integers __attribute__((vector_size(32)));
    /* Every lane gets four codes, and looks at its own byte of them. */
    const Integers one = {1, 1 << 8, 1 << 16, 1 << 24}, own = one * 0xFF;
    Doubles negatives = {0}, positives = {0}, values;
    for (uint32_t four; i + 4 <= n; i += 4) {
        memcpy(&values, weights + i, sizeof values);
        memcpy(&four, codes + i, sizeof four);
        const Integers square = (Integers)(values * values), code = own & four;
        negatives += (Doubles)(square & (code == 0));
        positives += (Doubles)(square & (code == one));
    }
    negative = negatives[0] + negatives[1] + negatives[2] + negatives[3];
    positive = positives[0] + positives[1] + positives[2] + positives[3];
#endif
    for (; i < n; i++) {
        const double square = weights[i] * weights[i];
        negative += kept_if(codes[i] == 0, square);
        positive += kept_if(codes[i] == 1, square);
    }
    squares[0] += negative;
    squares[1] += positive;
}

/* Weights whose squares could overflow or underflow are left to the caller, with the bad ones. */
VECTORISED static bool check_weights(const Admitted *admitted, Input weights, size_t n, const uint8_t *codes,
                                     double squares[2]) {
    double spare[BLOCK];
    const double *values = gather_weights(weights, n, spare);
    const uint64_t least = (uint64_t)bits_of(1e-100), span = (uint64_t)bits_of(1e100) - least;
    uint64_t unusual = 0;
    for (size_t i = 0; i < n; i++) {
        uint64_t bits = (uint64_t)bits_of(values[i]);
        unusual |= bits - least > span ? bits : 0;
    }
    for (size_t i = 0; !admitted->fractional && i < n; i++)
        unusual |= (uint64_t)bits_of(values[i] + 0x1p52 - 0x1p52 - values[i]);
    add_squares(values, codes, n, squares);
    /* Whole weights need exact sums, with room left for unweighted rows. */
    return !unusual && (admitted->fractional || squares[0] + squares[1] < 0x1p52);
}

Ahead input_ahead(const Batch *batch, size_t start) {
    const Input inputs[3] = {batch->labels, batch->scores, batch->weights};
    Ahead ahead;
    for (int which = 0; which < 3; which++) {
        Input input = inputs[which];
        bool useful = input.data && input.stride > 0 && input.stride <= 8 && start + 3 * BLOCK <= batch->n;
        ahead.data[which] = useful ? from(input, start + 2 * BLOCK).data : batch->scores.data;
        ahead.stride[which] = useful ? (size_t)input.stride : 0;
    }
    return ahead;
}

bool input_check(const Admitted *admitted, const Batch *batch, size_t start, uint8_t *codes, Totals *totals) {
    const size_t n = MIN(batch->n - start, BLOCK);
    const Input labels = from(batch->labels, start), scores = from(batch->scores, start);
    const bool weighted = batch->weights.data != NULL;
    if (scores.type < TYPE_FLOAT32 || (scores.type == TYPE_FLOAT32 ? 4 : 8) > admitted->score_size ||
        (weighted && batch->weights.type < TYPE_FLOAT32))
        return false;
    return check_labels(admitted, labels, n, codes) && check_scores(scores, n) &&
           (!weighted || check_weights(admitted, from(batch->weights, start), n, codes, totals->squares));
}

Block input_block(const Batch *batch, size_t start, Scratch *scratch) {
    const size_t n = MIN(batch->n - start, BLOCK);
    Block block = {.n = n, .labels = gather_uint8(from(batch->labels, start), n, scratch->labels)};
    for (int which = 0; which < 3; which++)
        block.ahead.data[which] = (const char *)block.labels;
    if (batch->scores.type == TYPE_FLOAT32)
        block.narrow = gather_float(from(batch->scores, start), n, scratch->narrow);
    else
        block.wide = gather_double(from(batch->scores, start), n, scratch->wide);
    if (batch->weights.data)
        block.weights = gather_weights(from(batch->weights, start), n, scratch->weights);
    return block;
}

void input_fill_tile(const Batch *first, Tile *restrict tile) {
    const Batch batch = *first;
    for (size_t i = 0; i < batch.n; i++) {
        for (size_t column = 0; column < TILE_COLUMNS; column++) {
            tile->codes[column][i] = (&AT(uint8_t, batch.labels, i))[column];
            tile->scores[column][i] = (&AT(float, batch.scores, i))[column];
        }
    }
}

Batch input_tile_column(const Tile *tile, size_t column, const Batch *like) {
    const Input codes = {(const char *)tile->codes[column], 1, TYPE_UINT8};
    return (Batch){
        like->n, codes, {(const char *)tile->scores[column], sizeof(float), TYPE_FLOAT32}, like->weights};
}

void input_leave_out_skipped(Block *block, Scratch *scratch) {
    const Block all = *block;
    if (!input_has_skipped(all.labels, all.n))
        return;
    size_t kept = 0;
    for (size_t i = 0; i < all.n; i++) {
        uint8_t code = scratch->labels[kept] = all.labels[i];
        if (all.narrow)
            scratch->narrow[kept] = all.narrow[i];
        else
            scratch->wide[kept] = all.wide[i];
        if (all.weights)
            scratch->weights[kept] = all.weights[i];
        kept += code <= 1;
    }
    *block = (Block){.n = kept,
                     .labels = scratch->labels,
                     .narrow = all.narrow ? scratch->narrow : NULL,
                     .wide = all.wide ? scratch->wide : NULL,
                     .weights = all.weights ? scratch->weights : NULL,
                     .ahead = all.ahead};
}
