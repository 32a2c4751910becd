#include "sort.h"

#include "vectors.h"

#define PATIENCE 48

INLINE size_t digit_of(int32_t value, int byte) {
    return ((uint32_t)value ^ UINT32_C(1) << 31) >> 8 * byte & 0xFF;
}

static void radix_sort(int32_t *values, size_t n, int32_t *spare) {
    size_t starts[4][256] = {{0}};
    for (size_t i = 0; i < n; i++)
        for (int byte = 0; byte < 4; byte++)
            starts[byte][digit_of(values[i], byte)]++;
    for (int byte = 0; byte < 4; byte++) {
        const int32_t *source = byte % 2 ? spare : values;
        int32_t *target = byte % 2 ? values : spare;
        for (size_t digit = 0, total = 0; digit < 256; digit++) {
            const size_t count = starts[byte][digit];
            starts[byte][digit] = total;
            total += count;
        }
        for (size_t i = 0; i < n; i++)
            target[starts[byte][digit_of(source[i], byte)]++] = source[i];
    }
}

static void insertion_sort(int32_t *values, size_t n) {
    for (size_t i = 1, j; i < n; i++) {
        const int32_t value = values[i];
        for (j = i; j && values[j - 1] > value; j--)
            values[j] = values[j - 1];
        values[j] = value;
    }
}

#ifdef STREAMPR_AVX2
/* A loop that must be unrolled, so that its vectors stay in registers. */
#define EACH(name, count) _Pragma("GCC unroll 16") for (int name = 0; name < (count); name++)

#define NAMED(name) name##_512
#define TARGET AVX512
#define Vector __m512i
#define WIDTH 16
#define LANES_512 _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)

TARGET INLINE __mmask16 first_512(int n) { return _mm512_cmplt_epi32_mask(LANES_512, _mm512_set1_epi32(n)); }

TARGET INLINE Vector load_512(const int32_t *values, int at, int n) {
    return _mm512_mask_loadu_epi32(_mm512_set1_epi32(INT32_MAX), first_512(n), values + (n > 0 ? at : 0));
}

TARGET INLINE void store_512(int32_t *values, int at, int n, Vector v) {
    _mm512_mask_storeu_epi32(values + (n > 0 ? at : 0), first_512(n), v);
}

/* Intel has one port for these minima, and two for logic. */
TARGET INLINE void order_512(Vector a, Vector b, Vector *low, Vector *high) {
    *low = _mm512_min_epi32(a, b);
    *high = _mm512_ternarylogic_epi32(a, b, *low, 0x96 /* xor */);
}

TARGET INLINE Vector swapped_512(Vector v, int bits) {
    return _mm512_permutexvar_epi32(_mm512_xor_si512(LANES_512, _mm512_set1_epi32(bits)), v);
}

TARGET INLINE Vector chosen_512(Vector a, Vector b, int bit) {
    return _mm512_mask_mov_epi32(a, bit == 1 ? 0xAAAA : bit == 2 ? 0xCCCC : bit == 4 ? 0xF0F0 : 0xFF00, b);
}

TARGET INLINE void zip_512(Vector a, Vector b, Vector *pair) {
    const __m512i lower = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    pair[0] = _mm512_permutex2var_epi32(a, lower, b);
    pair[1] = _mm512_permutex2var_epi32(a, _mm512_add_epi32(lower, _mm512_set1_epi32(8)), b);
}

TARGET INLINE void split_512(Vector v, int32_t pivot, int32_t **low, int32_t **high) {
    const __mmask16 below = _mm512_cmplt_epi32_mask(v, _mm512_set1_epi32(pivot));
    const size_t count = (size_t)__builtin_popcount(below);
    _mm512_storeu_si512(*low, _mm512_mask_compress_epi32(v, below, v));
    _mm512_storeu_si512(*high - WIDTH, swapped_512(_mm512_mask_compress_epi32(v, _mm512_knot(below), v), 15));
    *low += count;
    *high -= WIDTH - count;
}

#include "quicksort.h"

#define NAMED(name) name##_256
#define TARGET AVX2
#define Vector __m256i
#define WIDTH 8
#define LANES_256 _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)

TARGET INLINE __m256i first_256(int n) { return _mm256_cmpgt_epi32(_mm256_set1_epi32(n), LANES_256); }

TARGET INLINE Vector load_256(const int32_t *values, int at, int n) {
    const Vector v = _mm256_maskload_epi32(values + (n > 0 ? at : 0), first_256(n));
    return _mm256_blendv_epi8(_mm256_set1_epi32(INT32_MAX), v, first_256(n));
}

/* A masked store is slow on AMD. */
TARGET INLINE void store_256(int32_t *values, int at, int n, Vector v) {
    if (n >= WIDTH)
        _mm256_storeu_si256((Vector *)(values + at), v);
    else if (n > 0)
        _mm256_maskstore_epi32(values + at, first_256(n), v);
}

TARGET INLINE void order_256(Vector a, Vector b, Vector *low, Vector *high) {
    *low = _mm256_min_epi32(a, b);
    *high = _mm256_max_epi32(a, b);
}

TARGET INLINE Vector swapped_256(Vector v, int bits) {
    const __m256i sources = _mm256_xor_si256(LANES_256, _mm256_set1_epi32(bits));
    const Vector within_halves = _mm256_castps_si256(_mm256_permutevar_ps(_mm256_castsi256_ps(v), sources));
    return bits < 4 ? within_halves : _mm256_permutevar8x32_epi32(v, sources);
}

TARGET INLINE Vector chosen_256(Vector a, Vector b, int bit) {
    return bit == 1   ? _mm256_blend_epi32(a, b, 0xAA)
           : bit == 2 ? _mm256_blend_epi32(a, b, 0xCC)
                      : _mm256_blend_epi32(a, b, 0xF0);
}

TARGET INLINE void zip_256(Vector a, Vector b, Vector *pair) {
    const Vector lower = _mm256_unpacklo_epi32(a, b), upper = _mm256_unpackhi_epi32(a, b);
    pair[0] = _mm256_permute2x128_si256(lower, upper, 0x20);
    pair[1] = _mm256_permute2x128_si256(lower, upper, 0x31);
}

/* For each mask, the lanes that it has and then the others. */
static int32_t lanes_by[256][WIDTH];

__attribute__((constructor)) static void list_lanes(void) {
    for (int mask = 0; mask < 256; mask++)
        for (int lane = 0, first = 0, last = WIDTH; lane < WIDTH; lane++)
            lanes_by[mask][mask >> lane & 1 ? first++ : --last] = lane;
}

TARGET INLINE void split_256(Vector v, int32_t pivot, int32_t **low, int32_t **high) {
    const int below =
        _mm256_movemask_ps(_mm256_castsi256_ps(_mm256_cmpgt_epi32(_mm256_set1_epi32(pivot), v)));
    const size_t count = (size_t)__builtin_popcount((unsigned)below);
    v = _mm256_permutevar8x32_epi32(v, LOAD(lanes_by[below]));
    _mm256_storeu_si256((Vector *)*low, v);
    _mm256_storeu_si256((Vector *)(*high - WIDTH), v);
    *low += count;
    *high -= WIDTH - count;
}

#include "quicksort.h"
#endif

void sort_integers(int32_t *values, size_t n, int32_t *spare) {
    if (n <= 4)
        insertion_sort(values, n);
#ifdef STREAMPR_AVX2
    else if (STREAMPR_VECTOR_BITS >= 512 && __builtin_cpu_supports("avx512f"))
        quicksort_512(values, n, spare, PATIENCE);
    else if (__builtin_cpu_supports("avx2"))
        quicksort_256(values, n, spare, PATIENCE);
#endif
    else if (n <= 64)
        insertion_sort(values, n);
    else
        radix_sort(values, n, spare);
}
