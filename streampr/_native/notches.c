/* The hot loop: from a block of rows to their places in a table of spans. */
#include "notches.h"

#ifdef STREAMPR_AVX2
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2")))
#define LOAD(pointer) _mm256_loadu_si256((const __m256i *)(pointer))
#define MASK(compare) _mm256_castps_si256(compare)
#define WIDE_MASK(compare) _mm256_castpd_si256(compare)

/* Eight rows, each with its span, its notch less the span's first, and two masks. */
AVX2 INLINE void store_places(const Spans *spans, __m256i span, __m256i offset, __m256i eligible,
                              __m256i is_zero, const uint8_t *labels, uint32_t *places) {
    __m256i length = _mm256_permutevar8x32_epi32(LOAD(spans->length), span);
    __m256i outside = _mm256_cmpeq_epi32(_mm256_max_epu32(offset, length), offset);
    __m256i slot = _mm256_add_epi32(_mm256_permutevar8x32_epi32(LOAD(spans->first_slot), span), offset);
    /* No span has notch 0, so a zero has NO_SLOT so far, and its mask of -1 makes that ZERO_SLOT. */
    slot = _mm256_sub_epi32(_mm256_and_si256(_mm256_andnot_si256(outside, eligible), slot), is_zero);
    __m256i label = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)labels));
    _mm256_storeu_si256((__m256i *)places, _mm256_add_epi32(_mm256_add_epi32(slot, slot), label));
}

/* A float32's notch, from its own bits, is less than its notch as a float64 by this much. */
INLINE int narrow_bias(int level) { return (int)(uint32_t)(NARROW_BIAS >> level); }

AVX2 static size_t find_narrow(const Spans *given, int level, const Block *block, uint32_t *restrict places) {
    const Spans spans = *given;
    const Block rows = *block;
    const int dropped = level - NARROW_LEVEL;
    const __m256i low = _mm256_sub_epi32(LOAD(spans.low), _mm256_set1_epi32(narrow_bias(level)));
    const __m256i shift = _mm256_set1_epi32(dropped), remainder = _mm256_set1_epi32((1 << dropped) - 1);
    const __m256i zero = _mm256_setzero_si256(), all = _mm256_set1_epi32(-1);
    const __m256 half = _mm256_set1_ps(0.5f), one = _mm256_set1_ps(1.0f);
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
        store_places(&spans, span, offset, all, _mm256_cmpeq_epi32(magnitude, zero), rows.labels + i,
                     places + i);
    }
    return i;
}

#define WIDENED(pointer) _mm512_castsi256_si512(LOAD(pointer))

/* The same on sixteen rows. */
__attribute__((target("avx512f"))) static size_t
find_narrow_512(const Spans *spans, int level, const Block *block, uint32_t *restrict places) {
    const Block rows = *block;
    const int dropped = level - NARROW_LEVEL;
    const __m512i low = _mm512_sub_epi32(WIDENED(spans->low), _mm512_set1_epi32(narrow_bias(level)));
    const __m512i length = WIDENED(spans->length), first_slot = WIDENED(spans->first_slot);
    const __m512i shift = _mm512_set1_epi32(dropped), remainder = _mm512_set1_epi32((1 << dropped) - 1);
    const __m512i ones = _mm512_set1_epi32(1);
    const __m512 one = _mm512_set1_ps(1.0f);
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
        __m512i label = _mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)(rows.labels + i)));
        _mm512_storeu_si512(places + i, _mm512_add_epi32(_mm512_add_epi32(slot, slot), label));
    }
    return i;
}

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
        store_places(&spans, span, offset, eligible, HALVES(zeros, LOWER), rows.labels + i, places + i);
    }
    return i;
}
#endif

void spans_find(const Spans *spans, int level, const Block *block, uint32_t *restrict places) {
    size_t i = 0;
#ifdef STREAMPR_AVX2
    const bool narrow = block->narrow && spans->narrow;
    if (narrow && STREAMPR_VECTOR_BITS >= 512 && __builtin_cpu_supports("avx512f"))
        i = find_narrow_512(spans, level, block, places);
    else if (__builtin_cpu_supports("avx2"))
        i = (narrow ? find_narrow : find_wide)(spans, level, block, places);
#endif
    for (; i < block->n; i++) {
        int64_t ordinal = ordinal_of(block->narrow ? block->narrow[i] : block->wide[i]);
        places[i] = 2 * span_slot(spans, ordinal, level) + block->labels[i];
    }
}
