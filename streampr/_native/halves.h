/* Scores of 16 bits have so few values that a long run of them is best counted by its bits, with no grid. */
#ifndef STREAMPR_HALVES_H
#define STREAMPR_HALVES_H

#include "column.h"

#define HALF_VALUES 65536

/* It starts as zeros. */
typedef struct {
    uint32_t counts[2 * HALF_VALUES]; /* at twice a score's bits, plus its label */
    uint16_t found[HALF_VALUES];
} Halves;

/* Moves the counts to a column without squared weights. False means no memory, and spoils both. */
bool halves_hand_over(Halves *halves, Type type, Column *column, const Rules *rules);

#endif
