/* Sorting 32-bit integers, with vectors where there are any. */
#ifndef STREAMPR_SORT_H
#define STREAMPR_SORT_H

#include "compiler.h"

/* `spare` has room for as many. */
void sort_integers(int32_t *values, size_t n, int32_t *spare);

#endif
