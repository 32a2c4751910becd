/* Taking unweighted rows back out of a column as others come, for a rolling window. */
#ifndef STREAMPR_EXCHANGE_H
#define STREAMPR_EXCHANGE_H

#include "column.h"

/* Checked rows: codes of 0 or 1, and float64 scores, which need not be aligned. */
typedef struct {
    size_t n;
    const uint8_t *codes;
    const char *scores;
} PlainRows;

/* The column must hold the rows that go. False means no memory, and no count has changed. */
bool column_exchange(Column *column, const Rules *rules, PlainRows gone, PlainRows come);
/* The bins that ascending float64 scores make at a level, were there no pins. */
size_t bins_at_level(const char *scores, size_t n, int level);

#endif
