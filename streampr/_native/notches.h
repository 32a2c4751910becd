/* Between scores and the notches that spans are made of. Levels above 52 have no spans. */
#ifndef STREAMPR_NOTCHES_H
#define STREAMPR_NOTCHES_H

#include "table.h"

typedef struct {
    int span;
    int64_t index;
} Notch;

INLINE Notch notch_of(int64_t ordinal, int level) {
    int segment = (ordinal >= 0) + (ordinal >= HALF) + (ordinal >= ONE);
    int64_t magnitude = segment == BELOW_ONE ? mirrored(ordinal) : ordinal < 0 ? -ordinal : ordinal;
    bool is_point = (magnitude & ((INT64_C(1) << level) - 1)) == 0;
    return (Notch){2 * segment + is_point, magnitude >> level};
}

/* Whether higher notches of this span hold lower scores. */
INLINE bool descends(int span) { return span / 2 == BELOW_ZERO || span / 2 == BELOW_ONE; }

INLINE int64_t key_of(Notch notch, int level) {
    int is_open = !(notch.span & 1);
    int64_t edge = (int64_t)((uint64_t)(notch.index + (is_open && descends(notch.span))) << level);
    return (notch.span / 2 == BELOW_ZERO  ? -edge
            : notch.span / 2 == BELOW_ONE ? mirrored(edge)
                                          : edge) +
           is_open;
}

INLINE uint32_t span_slot(const Spans *spans, int64_t ordinal, int level) {
    Notch notch = notch_of(ordinal, level);
    uint32_t offset = (uint32_t)notch.index - spans->low[notch.span];
    bool inside = (offset < spans->length[notch.span]) & (notch.index >> 32 == spans->high[notch.span]);
    return ordinal == 0 ? ZERO_SLOT : inside ? spans->first_slot[notch.span] + offset : NO_SLOT;
}

/* A pin splits an open bin, so the rows of that notch cannot share counters. */
INLINE size_t pinned_slot(const Spans *spans, const Grid *grid, size_t pin) {
    int64_t ordinal = grid->pins[pin];
    return notch_of(ordinal, grid->level).span & 1 ? NO_SLOT : span_slot(spans, ordinal, grid->level);
}

#endif
