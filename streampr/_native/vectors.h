/* For the loops that are written out for x86's vectors. Each has a plain form beside it. */
#ifndef STREAMPR_VECTORS_H
#define STREAMPR_VECTORS_H

#include "compiler.h"

#ifdef STREAMPR_AVX2
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,popcnt")))
#define AVX512 __attribute__((target("avx512f,popcnt")))
#define LOAD(pointer) _mm256_loadu_si256((const __m256i *)(pointer))
#endif

#endif
