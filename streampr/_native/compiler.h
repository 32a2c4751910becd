/* What differs between compilers. Tests set STREAMPR_VECTOR_BITS to 256, or to 0 for the plain loops, and
 * STREAMPR_STANDARD_C for what MSVC gets. */
#ifndef STREAMPR_COMPILER_H
#define STREAMPR_COMPILER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifndef STREAMPR_VECTOR_BITS
#define STREAMPR_VECTOR_BITS 512
#endif

#if defined(__GNUC__) && defined(__x86_64__) && defined(__GLIBC__) && STREAMPR_VECTOR_BITS
#define STREAMPR_AVX2 1
/* The compiler vectorises the function for each processor, and the loader picks one. */
#define VECTORISED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define VECTORISED
#endif

#if defined(__GNUC__) && !defined(STREAMPR_STANDARD_C)
#define INLINE static inline __attribute__((always_inline))
#define RARE __attribute__((noinline))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define PREFETCH(address) __builtin_prefetch(address)
/* For memory that is read once, and should not take the counters' place in the nearest cache. */
#define PREFETCH_FAR(address) __builtin_prefetch(address, 0, 2)
#define UNROLLED _Pragma("GCC unroll 8")
/* A short loop is then vectorised rather than unrolled. */
#define ROLLED _Pragma("GCC unroll 1")
#else
#define INLINE static inline
#define RARE
#define UNLIKELY(condition) (condition)
#define PREFETCH(address) ((void)(address))
#define PREFETCH_FAR(address) ((void)(address))
#define UNROLLED
#define ROLLED
#endif

#undef MIN
#undef MAX
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* Loops take this many rows at a time, so that their temporaries stay in the nearest cache. */
#define BLOCK 512
#define CACHE_LINE 64

#endif
