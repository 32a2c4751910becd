/* The hot loop: from a block of rows to their places in a table of spans. */
#include "notches.h"

#include "vectors.h"

#ifdef STREAMPR_AVX2
#define MASK(compare) _mm256_castps_si256(compare)
#define WIDE_MASK(compare) _mm256_castpd_si256(compare)

AVX2 INLINE __m256i eight_labels(const uint8_t *labels) {
    return _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)labels));
}

/* Eight rows, each with its span, its notch less the span's first, and two masks. */
AVX2 INLINE void store_places(const Spans *spans, __m256i span, __m256i offset, __m256i eligible,
                              __m256i is_zero, __m256i label, uint32_t *places) {
    __m256i length = _mm256_permutevar8x32_epi32(LOAD(spans->length), span);
    __m256i outside = _mm256_cmpeq_epi32(_mm256_max_epu32(offset, length), offset);
    __m256i slot = _mm256_add_epi32(_mm256_permutevar8x32_epi32(LOAD(spans->first_slot), span), offset);
    /* No span has notch 0, so a zero has NO_SLOT so far, and its mask of -1 makes that ZERO_SLOT. */
    slot = _mm256_sub_epi32(_mm256_and_si256(_mm256_andnot_si256(outside, eligible), slot), is_zero);
    _mm256_storeu_si256((__m256i *)places, _mm256_add_epi32(_mm256_add_epi32(slot, slot), label));
}

/* A float32's notch, from its own bits, is less than its notch as a float64 by this much. */
INLINE int narrow_bias(int level) { return (int)(uint32_t)(NARROW_BIAS >> level); }

/* Counting waits for the caches and finding keeps the vector units busy, so each hides the other. The rows
 * that are counted lie this far behind, where their places are ready. */
#define LAG 32

/* With `codes` the rows are not checked yet: see table_check_and_find(). Returns the rows done, or 0 if one
 * is unusual. */
AVX2 INLINE size_t find_narrow(const Spans *given, const Grid *grid, const Block *block,
                               const int64_t *long_labels, uint8_t *restrict codes, uint32_t *places,
                               Tally *tally) {
    const Spans spans = *given;
    const Block rows = *block;
    uint16_t *counters = tally ? (uint16_t *)tally->table->storage : NULL;
    const int level = grid->level, dropped = level - NARROW_LEVEL;
    const __m256i low = _mm256_sub_epi32(LOAD(spans.low), _mm256_set1_epi32(narrow_bias(level)));
    const __m256i shift = _mm256_set1_epi32(dropped), remainder = _mm256_set1_epi32((1 << dropped) - 1);
    const __m256i zero = _mm256_setzero_si256(), all = _mm256_set1_epi32(-1);
    const __m256 half = _mm256_set1_ps(0.5f), one = _mm256_set1_ps(1.0f);
    const __m256i lowest_bytes = _mm256_setr_epi32(0x0C080400, -1, -1, -1, -1, 0x0C080400, -1, -1);
    __m256i seen = zero, largest = zero;
    size_t i = 0;
    for (; i + 8 <= rows.n; i += 8) {
        __m256 score = _mm256_loadu_ps(rows.narrow + i);
        __m256 from_zero = _mm256_cmp_ps(score, _mm256_setzero_ps(), _CMP_GE_OQ);
        __m256 from_half = _mm256_cmp_ps(score, half, _CMP_GE_OQ),
               from_one = _mm256_cmp_ps(score, one, _CMP_GE_OQ);
        __m256 folded =
            _mm256_blendv_ps(score, _mm256_sub_ps(one, score), _mm256_andnot_ps(from_one, from_half));
        __m256i magnitude = _mm256_and_si256(MASK(folded), _mm256_set1_epi32(INT32_MAX));
        __m256i is_point = _mm256_cmpeq_epi32(_mm256_and_si256(magnitude, remainder), zero);
        __m256i segment =
            _mm256_add_epi32(_mm256_add_epi32(MASK(from_zero), MASK(from_half)), MASK(from_one));
        __m256i span = _mm256_abs_epi32(_mm256_add_epi32(_mm256_add_epi32(segment, segment), is_point));
        __m256i offset =
            _mm256_sub_epi32(_mm256_srlv_epi32(magnitude, shift), _mm256_permutevar8x32_epi32(low, span));
        __m256i label;
        if (long_labels) {
            const __m256i pair[2] = {LOAD(long_labels + i), LOAD(long_labels + i + 4)};
            /* Packing saturates, so any label but 0 and 1 stays one. */
            label = _mm256_permute4x64_epi64(_mm256_packs_epi32(pair[0], pair[1]), 0xD8);
        } else {
            label = eight_labels(rows.labels + i);
        }
        if (codes) {
            const __m256i bytes = _mm256_shuffle_epi8(label, lowest_bytes);
            _mm_storel_epi64((__m128i *)(codes + i),
                             _mm_or_si128(_mm256_castsi256_si128(bytes), _mm256_extracti128_si256(bytes, 1)));
            seen = _mm256_or_si256(seen, label);
            largest = _mm256_max_epi32(largest, magnitude);
        }
        /* A label that is not yet known to be good must not lead outside the table. */
        label = tally ? _mm256_and_si256(label, _mm256_set1_epi32(1)) : label;
        store_places(&spans, span, offset, all, _mm256_cmpeq_epi32(magnitude, zero), label, places + i);
        if (tally && i >= LAG) {
            for (int which = 0; which < 2; which++)
                PREFETCH_FAR(rows.ahead.data[which] + (i - LAG) * rows.ahead.stride[which]);
            UNROLLED
            for (size_t lane = 0; lane < 8; lane++)
                table_count_one(counters + places[i - LAG + lane], tally, grid, block, i - LAG + lane);
        }
    }
    if (tally)
        tally->n_counted = i - MIN(i, LAG);
    seen = _mm256_or_si256(_mm256_srli_epi32(seen, 1),
                           _mm256_cmpgt_epi32(largest, _mm256_set1_epi32(NARROW_INFINITY)));
    return _mm256_testz_si256(seen, seen) ? i : 0;
}

#define WIDENED(pointer) _mm512_castsi256_si512(LOAD(pointer))

/* The same on sixteen rows, which leaves all counting for later. */
AVX512 INLINE size_t find_narrow_512(const Spans *spans, const Grid *grid, const Block *block,
                                     const int64_t *long_labels, uint8_t *restrict codes,
                                     uint32_t *restrict places, Tally *tally) {
    (void)tally;
    const Block rows = *block;
    const int level = grid->level, dropped = level - NARROW_LEVEL;
    const __m512i low = _mm512_sub_epi32(WIDENED(spans->low), _mm512_set1_epi32(narrow_bias(level)));
    const __m512i length = WIDENED(spans->length), first_slot = WIDENED(spans->first_slot);
    const __m512i shift = _mm512_set1_epi32(dropped), remainder = _mm512_set1_epi32((1 << dropped) - 1);
    const __m512i ones = _mm512_set1_epi32(1);
    const __m512 one = _mm512_set1_ps(1.0f);
    const __m512i lower = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
    __m512i seen = _mm512_setzero_si512(), largest = seen;
    size_t i = 0;
    for (; i + 16 <= rows.n; i += 16) {
        __m512 score = _mm512_loadu_ps(rows.narrow + i);
        __mmask16 from_zero = _mm512_cmp_ps_mask(score, _mm512_setzero_ps(), _CMP_GE_OQ);
        __mmask16 from_half = _mm512_cmp_ps_mask(score, _mm512_set1_ps(0.5f), _CMP_GE_OQ);
        __mmask16 below_one = _mm512_mask_cmp_ps_mask(from_half, score, one, _CMP_LT_OQ);
        __m512i magnitude =
            _mm512_castps_si512(_mm512_abs_ps(_mm512_mask_sub_ps(score, below_one, one, score)));
        __m512i span = _mm512_maskz_set1_epi32(from_zero, 2 * BELOW_HALF);
        span = _mm512_mask_mov_epi32(span, from_half, _mm512_set1_epi32(2 * FROM_ONE));
        span = _mm512_mask_mov_epi32(span, below_one, _mm512_set1_epi32(2 * BELOW_ONE));
        span = _mm512_mask_add_epi32(span, _mm512_testn_epi32_mask(magnitude, remainder), span, ones);
        __m512i offset =
            _mm512_sub_epi32(_mm512_srlv_epi32(magnitude, shift), _mm512_permutexvar_epi32(span, low));
        __mmask16 inside = _mm512_cmplt_epu32_mask(offset, _mm512_permutexvar_epi32(span, length));
        __m512i slot = _mm512_maskz_add_epi32(inside, offset, _mm512_permutexvar_epi32(span, first_slot));
        slot = _mm512_mask_mov_epi32(slot, _mm512_testn_epi32_mask(magnitude, magnitude),
                                     _mm512_set1_epi32(ZERO_SLOT));
        __m512i label;
        if (long_labels) {
            const __m512i a = _mm512_loadu_si512(long_labels + i),
                          b = _mm512_loadu_si512(long_labels + i + 8);
            label = _mm512_permutex2var_epi32(a, lower, b);
            seen = _mm512_ternarylogic_epi32(seen, a, b, 0xFE /* or */);
        } else {
            label = _mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)(rows.labels + i)));
            seen = codes ? _mm512_or_si512(seen, label) : seen;
        }
        if (codes) {
            _mm_storeu_si128((__m128i *)(codes + i), _mm512_cvtepi32_epi8(label));
            largest = _mm512_max_epi32(largest, magnitude);
        }
        _mm512_storeu_si512(places + i, _mm512_add_epi32(_mm512_add_epi32(slot, slot), label));
    }
    const __m512i beyond_one = long_labels ? _mm512_set1_epi64(~1) : _mm512_set1_epi32(~1);
    return _mm512_test_epi32_mask(seen, beyond_one) ||
                   _mm512_cmpgt_epi32_mask(largest, _mm512_set1_epi32(NARROW_INFINITY))
               ? 0
               : i;
}

/* Each use of a loop gets a copy without the others' steps. */
#define SPECIALISE(target, name, loop)                                                                       \
    target static size_t name(const Spans *spans, const Grid *grid, const Block *block,                      \
                              const int64_t *long_labels, uint8_t *codes, uint32_t *places, Tally *tally) {  \
        if (!codes)                                                                                          \
            return loop(spans, grid, block, NULL, NULL, places, NULL);                                       \
        if (!tally)                                                                                          \
            return long_labels ? loop(spans, grid, block, long_labels, codes, places, NULL)                  \
                               : loop(spans, grid, block, NULL, codes, places, NULL);                        \
        return long_labels ? loop(spans, grid, block, long_labels, codes, places, tally)                     \
                           : loop(spans, grid, block, NULL, codes, places, tally);                           \
    }

SPECIALISE(AVX2, find_by_eights, find_narrow)
SPECIALISE(AVX512, find_by_sixteens, find_narrow_512)

/* The lower or upper halves of eight 64-bit lanes, in their order. */
#define HALVES(pair, which)                                                                                  \
    _mm256_permute4x64_epi64(                                                                                \
        MASK(_mm256_shuffle_ps(_mm256_castsi256_ps(pair[0]), _mm256_castsi256_ps(pair[1]), which)), 0xD8)
#define LOWER 0x88
#define UPPER 0xDD

AVX2 static size_t find_wide(const Spans *given, int level, const Block *block, uint32_t *restrict places) {
    const Spans spans = *given;
    const Block rows = *block;
    const __m256i shift = _mm256_set1_epi64x(level),
                  remainder = _mm256_set1_epi64x((INT64_C(1) << level) - 1);
    const __m256i zero = _mm256_setzero_si256();
    const __m256d half = _mm256_set1_pd(0.5), one = _mm256_set1_pd(1.0);
    size_t i = 0;
    for (; i + 8 <= rows.n; i += 8) {
        __m256i spans_of[2], notches[2], zeros[2];
        for (size_t part = 0; part < 2; part++) {
            size_t at = i + 4 * part;
            __m256d score =
                rows.wide ? _mm256_loadu_pd(rows.wide + at) : _mm256_cvtps_pd(_mm_loadu_ps(rows.narrow + at));
            __m256i from_zero = WIDE_MASK(_mm256_cmp_pd(score, _mm256_setzero_pd(), _CMP_GE_OQ));
            __m256d from_half = _mm256_cmp_pd(score, half, _CMP_GE_OQ),
                    from_one = _mm256_cmp_pd(score, one, _CMP_GE_OQ);
            __m256d folded =
                _mm256_blendv_pd(score, _mm256_sub_pd(one, score), _mm256_andnot_pd(from_one, from_half));
            __m256i magnitude = _mm256_and_si256(WIDE_MASK(folded), _mm256_set1_epi64x(INT64_MAX));
            __m256i is_point = _mm256_cmpeq_epi64(_mm256_and_si256(magnitude, remainder), zero);
            __m256i segment =
                _mm256_add_epi32(_mm256_add_epi32(from_zero, WIDE_MASK(from_half)), WIDE_MASK(from_one));
            spans_of[part] = _mm256_add_epi32(_mm256_add_epi32(segment, segment), is_point);
            notches[part] = _mm256_srlv_epi64(magnitude, shift);
            zeros[part] = _mm256_cmpeq_epi64(magnitude, zero);
        }
        __m256i span = _mm256_abs_epi32(HALVES(spans_of, LOWER));
        __m256i offset =
            _mm256_sub_epi32(HALVES(notches, LOWER), _mm256_permutevar8x32_epi32(LOAD(spans.low), span));
        __m256i eligible =
            _mm256_cmpeq_epi32(HALVES(notches, UPPER), _mm256_permutevar8x32_epi32(LOAD(spans.high), span));
        store_places(&spans, span, offset, eligible, HALVES(zeros, LOWER), eight_labels(rows.labels + i),
                     places + i);
    }
    return i;
}
#endif

static size_t find_by_vectors(const Spans *spans, const Grid *grid, const Block *block,
                              const int64_t *long_labels, uint8_t *codes, uint32_t *places, Tally *tally) {
#ifdef STREAMPR_AVX2
    if (!__builtin_cpu_supports("avx2"))
        return 0;
    if (!block->narrow || !spans->narrow)
        return codes ? 0 : find_wide(spans, grid->level, block, places);
    const bool sixteens = STREAMPR_VECTOR_BITS >= 512 && __builtin_cpu_supports("avx512f");
    return (sixteens ? find_by_sixteens : find_by_eights)(spans, grid, block, long_labels, codes, places,
                                                          tally);
#else
    (void)spans, (void)grid, (void)block, (void)long_labels, (void)codes, (void)places, (void)tally;
    return 0;
#endif
}

bool spans_check_and_find(const Spans *spans, const Grid *grid, const Block *block,
                          const int64_t *long_labels, uint8_t *codes, uint32_t *places, Tally *tally) {
    return find_by_vectors(spans, grid, block, long_labels, codes, places, tally) == block->n;
}

void spans_find(const Spans *spans, const Grid *grid, const Block *block, uint32_t *restrict places) {
    size_t i = find_by_vectors(spans, grid, block, NULL, NULL, places, NULL);
    for (; i < block->n; i++) {
        int64_t ordinal = ordinal_of(block->narrow ? block->narrow[i] : block->wide[i]);
        places[i] = 2 * span_slot(spans, ordinal, grid->level) + block->labels[i];
    }
}
