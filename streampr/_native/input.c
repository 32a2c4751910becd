#include "input.h"

#include "vectors.h"

#define AT(type, input, i) (*(const type *)((input).data + (ptrdiff_t)(i) * (input).stride))
/* An integer of less than this magnitude, added to the bits of ROUNDER, is added to its value. */
#define LONGEST_INTEGER (UINT64_C(1) << 51)
#define ROUNDER 0x1.8p52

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
DEFINE_GATHER(gather_int16, int16_t)
DEFINE_GATHER(gather_uint16, uint16_t)
DEFINE_GATHER(gather_int32, int32_t)
DEFINE_GATHER(gather_uint32, uint32_t)
DEFINE_GATHER(gather_int64, int64_t)
DEFINE_GATHER(gather_float, float)
DEFINE_GATHER(gather_double, double)

/* No subnormal float32 arises on the way, as the processor may be set to flush those to zero. */
INLINE float from_float16(uint32_t half) {
    const uint32_t magnitude = half & 0x7FFF, bias = (127 - 15) << 23;
    const uint32_t tiny = (uint32_t)narrow_bits_of((float)(int32_t)magnitude * 0x1p-24f);
    const uint32_t bits =
        magnitude < 0x0400 ? tiny : (magnitude << 13) + (magnitude < 0x7C00 ? bias : 2 * bias);
    return from_narrow_bits((int32_t)(bits | (half & 0x8000) << 16));
}

/* Returns `spare`, filled with an expression of each `value`. */
#define CONVERT(type, gather, expression)                                                                    \
    do {                                                                                                     \
        type room[BLOCK];                                                                                    \
        const type *values = gather(input, n, room);                                                         \
        for (size_t i = 0; i < n; i++) {                                                                     \
            const type value = values[i];                                                                    \
            spare[i] = expression;                                                                           \
        }                                                                                                    \
        return spare;                                                                                        \
    } while (0)

VECTORISED static const float *convert_to_floats(Input input, size_t n, float *restrict spare) {
    switch (input.type) {
    case TYPE_INT8: CONVERT(int8_t, gather_int8, value);
    case TYPE_UINT8: CONVERT(uint8_t, gather_uint8, value);
    case TYPE_INT16: CONVERT(int16_t, gather_int16, value);
    case TYPE_UINT16: CONVERT(uint16_t, gather_uint16, value);
    case TYPE_NARROW_INT32: CONVERT(int32_t, gather_int32, (float)value);
    case TYPE_NARROW_INT64: CONVERT(int64_t, gather_int64, (float)(int32_t)value);
    case TYPE_FLOAT16: CONVERT(uint16_t, gather_uint16, from_float16(value));
    default: CONVERT(uint16_t, gather_uint16, from_narrow_bits((int32_t)((uint32_t)value << 16)));
    }
}

INLINE const float *input_floats(Input input, size_t n, float *restrict spare) {
    return input.type == TYPE_FLOAT32 ? gather_float(input, n, spare) : convert_to_floats(input, n, spare);
}

INLINE double from_integer(int64_t value) {
    return from_bits((int64_t)((uint64_t)bits_of(ROUNDER) + (uint64_t)value)) - ROUNDER;
}

VECTORISED static const double *convert_to_doubles(Input input, size_t n, double *restrict spare) {
    switch (input.type) {
    case TYPE_INT32: CONVERT(int32_t, gather_int32, value);
    case TYPE_UINT32: CONVERT(uint32_t, gather_uint32, from_integer(value));
    case TYPE_INT64: CONVERT(int64_t, gather_int64, from_integer(value));
    default: CONVERT(float, input_floats, value);
    }
}

const double *input_doubles(Input input, size_t n, double *restrict spare) {
    return input.type == TYPE_FLOAT64 ? gather_double(input, n, spare) : convert_to_doubles(input, n, spare);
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

#ifdef STREAMPR_AVX2
/* Packing saturates, so any label but 0 and 1 stays one. Returns the rows done. */
AVX2 static size_t pack_labels(const int64_t *labels, size_t n, uint8_t *restrict codes) {
    const __m256i order =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15));
    size_t i = 0;
    for (; i + 32 <= n; i += 32) {
        __m256i v[8];
        UNROLLED
        for (size_t j = 0; j < 8; j++)
            v[j] = LOAD(labels + i + 4 * j);
        UNROLLED
        for (size_t j = 0; j < 4; j++)
            v[j] = _mm256_packs_epi32(v[2 * j], v[2 * j + 1]);
        const __m256i bytes =
            _mm256_packs_epi16(_mm256_packs_epi32(v[0], v[1]), _mm256_packs_epi32(v[2], v[3]));
        _mm256_storeu_si256((__m256i *)(codes + i),
                            _mm256_shuffle_epi8(_mm256_permute4x64_epi64(bytes, 0xD8), order));
    }
    return i;
}
#endif

/* The usual labels are their own codes. False if one is neither 0 nor 1. */
INLINE bool copy_labels(const int64_t *values, size_t n, uint8_t *restrict codes) {
    int64_t seen = 0;
    size_t i = 0;
#ifdef STREAMPR_AVX2
    i = __builtin_cpu_supports("avx2") ? pack_labels(values, n, codes) : 0;
#endif
    for (; i < n; i++) {
        codes[i] = (uint8_t)values[i];
        seen |= values[i];
    }
    return (seen & ~1) == 0 && !input_has_skipped(codes, n);
}

VECTORISED static bool check_labels(const Admitted *admitted, Input labels, size_t n,
                                    uint8_t *restrict codes) {
    if (labels.type == TYPE_INT64 && labels.stride == 8 && admits_zero_and_one(admitted) &&
        copy_labels((const int64_t *)labels.data, n, codes))
        return true;
    switch (labels.type) {
    case TYPE_INT8: CHECK_LABELS(int8_t, gather_int8, uint8_t);
    case TYPE_UINT8: CHECK_LABELS(uint8_t, gather_uint8, uint8_t);
    case TYPE_INT32: CHECK_LABELS(int32_t, gather_int32, uint32_t);
    case TYPE_INT64: CHECK_LABELS(int64_t, gather_int64, uint64_t);
    case TYPE_FLOAT32: CHECK_LABELS(float, gather_float, uint32_t);
    default: CHECK_LABELS(double, input_doubles, uint64_t);
    }
}

/* Returns whether an expression of some `value` is not 0. */
#define ANY(type, gather, flag, expression)                                                                  \
    do {                                                                                                     \
        type spare[BLOCK];                                                                                   \
        flag found = 0;                                                                                      \
        for (size_t start = 0; start < n; start += BLOCK) {                                                  \
            const size_t size = MIN(n - start, BLOCK);                                                       \
            const type *values = gather(input_from(input, start), size, spare);                              \
            for (size_t i = 0; i < size; i++) {                                                              \
                const type value = values[i];                                                                \
                found |= (flag)(expression);                                                                 \
            }                                                                                                \
        }                                                                                                    \
        return found != 0;                                                                                   \
    } while (0)

VECTORISED bool input_has_flaws(Input input, size_t n) {
    switch (input.type) {
    case TYPE_FLOAT16: ANY(uint16_t, gather_uint16, uint16_t, -((value & 0x7FFF) > 0x7C00));
    case TYPE_BFLOAT16: ANY(uint16_t, gather_uint16, uint16_t, -((value & 0x7FFF) > 0x7F80));
    case TYPE_FLOAT32: ANY(float, gather_float, uint32_t, -(value != value));
    case TYPE_FLOAT64: ANY(double, gather_double, uint64_t, -(int64_t)(value != value));
    case TYPE_INT64: ANY(int64_t, gather_int64, uint64_t, ((uint64_t)value + LONGEST_INTEGER) >> 52);
    default: return false;
    }
}

VECTORISED static bool exceeds_24_bits(Input input, size_t n) {
    if (input.type == TYPE_INT32)
        ANY(uint32_t, gather_uint32, uint32_t, (value + (1 << 24)) >> 25);
    ANY(int64_t, gather_int64, uint64_t, ((uint64_t)value + (1 << 24)) >> 25);
}

Input input_narrowed(Input input, size_t n) {
    if ((input.type == TYPE_INT32 || input.type == TYPE_INT64) && !exceeds_24_bits(input, n))
        input.type = input.type == TYPE_INT32 ? TYPE_NARROW_INT32 : TYPE_NARROW_INT64;
    return input;
}

VECTORISED bool input_flag_nans(Input input, size_t n, uint8_t *restrict flags) {
    Scratch scratch;
    if (input.type <= TYPE_FLOAT32) {
        const float *values = input_floats(input, n, scratch.narrow);
        for (size_t i = 0; i < n; i++)
            flags[i] |= values[i] != values[i];
    } else {
        const double *values = input_doubles(input, n, scratch.wide);
        for (size_t i = 0; i < n; i++)
            flags[i] |= values[i] != values[i];
    }
    return input.type != TYPE_INT64;
}

VECTORISED bool input_has_skipped(const uint8_t *codes, size_t n) {
    uint8_t seen = 0;
    for (size_t i = 0; i < n; i++)
        seen |= codes[i];
    return seen > CODE_POSITIVE;
}

VECTORISED size_t input_count_omitted(const uint8_t *codes, size_t n) {
    uint16_t omitted = 0;
    for (size_t i = 0; i < n; i++)
        omitted += codes[i] == CODE_OMITTED;
    return omitted;
}

/* The NaN of an ignored row is no matter. */
VECTORISED static bool omit_nans(const Admitted *admitted, Input scores, size_t n, uint8_t *restrict codes,
                                 Totals *totals) {
    uint8_t flags[BLOCK];
    memset(flags, 0, n);
    if (!input_flag_nans(scores, n, flags))
        return false;
    for (size_t i = 0; i < n; i++)
        codes[i] = (flags[i] & (codes[i] != CODE_SKIPPED)) ? CODE_OMITTED : codes[i];
    const size_t omitted = input_count_omitted(codes, n);
    totals->omitted += omitted;
    return admitted->omits || !omitted;
}

VECTORISED void input_add_squares(const double *weights, const uint8_t *codes, size_t n, double squares[2]) {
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
VECTORISED const double *input_weights(const Admitted *admitted, Input weights, size_t n,
                                       double *restrict spare) {
    if (weights.type == TYPE_INT64 && input_has_flaws(weights, n))
        return NULL;
    const double *values = input_doubles(weights, n, spare);
    const uint64_t least = (uint64_t)bits_of(1e-100), span = (uint64_t)bits_of(1e100) - least;
    uint64_t unusual = 0;
    for (size_t i = 0; i < n; i++) {
        uint64_t bits = (uint64_t)bits_of(values[i]);
        unusual |= bits - least > span ? bits : 0;
    }
    for (size_t i = 0; !admitted->fractional && i < n; i++)
        unusual |= (uint64_t)bits_of(values[i] + 0x1p52 - 0x1p52 - values[i]);
    return unusual ? NULL : values;
}

bool input_check(const Admitted *admitted, const Batch *batch, size_t start, uint8_t *codes, Totals *totals) {
    const Batch rows = batch_part(batch, start, BLOCK);
    if (!check_labels(admitted, rows.labels, rows.n, codes) ||
        (input_has_flaws(rows.scores, rows.n) && !omit_nans(admitted, rows.scores, rows.n, codes, totals)))
        return false;
    double spare[BLOCK];
    const double *weights = NULL;
    if (rows.weights.data) {
        if (!(weights = input_weights(admitted, rows.weights, rows.n, spare)))
            return false;
        input_add_squares(weights, codes, rows.n, totals->squares);
        if (!admitted->fractional && totals->squares[0] + totals->squares[1] >= MAX_WHOLE_SQUARES)
            return false;
    }
    const unsigned mark = mark_of(rows.scores.type);
    for (size_t i = 0; !(totals->marks & mark) && i < rows.n; i++)
        totals->marks |= codes[i] <= CODE_POSITIVE && (!weights || weights[i] > 0) ? mark : 0;
    return true;
}

Block input_block(const Batch *batch, size_t start, Scratch *scratch) {
    const Batch rows = batch_part(batch, start, BLOCK);
    Block block = {.n = rows.n, .labels = gather_uint8(rows.labels, rows.n, scratch->labels)};
    for (int which = 0; which < 3; which++)
        block.ahead.data[which] = (const char *)block.labels;
    if (input_is_narrow(batch))
        block.narrow = input_floats(rows.scores, rows.n, scratch->narrow);
    else
        block.wide = input_doubles(rows.scores, rows.n, scratch->wide);
    if (rows.weights.data)
        block.weights = input_doubles(rows.weights, rows.n, scratch->weights);
    return block;
}

/* Moves `n` rows of the block to the scratch, which it may already lie in. */
INLINE void move_rows(const Block *all, size_t from, Scratch *scratch, size_t to, size_t n) {
    memmove(scratch->labels + to, all->labels + from, n);
    if (all->narrow)
        memmove(scratch->narrow + to, all->narrow + from, n * sizeof(float));
    else
        memmove(scratch->wide + to, all->wide + from, n * sizeof(double));
    if (all->weights)
        memmove(scratch->weights + to, all->weights + from, n * sizeof(double));
}

void input_leave_out_skipped(Block *block, Scratch *scratch) {
    const Block all = *block;
    if (!input_has_skipped(all.labels, all.n))
        return;
    size_t kept = 0;
    for (size_t i = 0; i < all.n;) {
        size_t run = 0;
        for (uint64_t eight; i + run + 8 <= all.n; run += 8) {
            memcpy(&eight, all.labels + i + run, 8);
            if (eight & UINT64_C(0xFEFEFEFEFEFEFEFE))
                break;
        }
        if (run)
            move_rows(&all, i, scratch, kept, run);
        i += run;
        kept += run;
        for (const size_t stop = MIN(i + 8, all.n); i < stop; i++) {
            const bool counts = all.labels[i] <= CODE_POSITIVE;
            move_rows(&all, i, scratch, kept, 1);
            kept += counts;
        }
    }
    *block = (Block){.n = kept,
                     .labels = scratch->labels,
                     .narrow = all.narrow ? scratch->narrow : NULL,
                     .wide = all.wide ? scratch->wide : NULL,
                     .weights = all.weights ? scratch->weights : NULL,
                     .ahead = all.ahead};
}
