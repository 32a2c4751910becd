/* A part of a dense batch, read where it lies. A *slab* is checked whole before any of it is counted, and is
 * made of *pieces* of up to BLOCK rows. */
#ifndef STREAMPR_SLAB_H
#define STREAMPR_SLAB_H

#include "columns.h"

typedef struct {
    size_t n;
    Layout scores, codes; /* there are no codes if the labels are classes */
    Input weights;
    const int32_t *classes;
    const uint16_t *kept; /* which rows of the scores the n are, or NULL for all */
} Piece;

typedef struct {
    Columns *columns;
    const Admitted *admitted;
    const Dense *dense;
    Piece *pieces;
    size_t n_pieces, n_rows;
    size_t width; /* the columns of a task */
    double weighed;
    Totals shared;
    struct Halves **halves; /* one for each thread, made when it is needed; or NULL */
    /* Room for what checking finds out, which is handed to the pieces in turn. */
    void *room;
    double *weights;
    int32_t *classes;
    uint16_t *kept;
    uint8_t *codes;
} Slab;

INLINE Input column_of(Layout layout, size_t column) {
    layout.rows.data += (ptrdiff_t)column * layout.column;
    return layout.rows;
}

INLINE Layout layout_from(Layout layout, size_t part, size_t row) {
    if (layout.rows.data)
        layout.rows.data += (ptrdiff_t)part * layout.part + (ptrdiff_t)row * layout.rows.stride;
    return layout;
}

INLINE Input across(Layout layout, size_t row) {
    return (Input){input_from(layout.rows, row).data, layout.column, layout.rows.type};
}

/* Whether across() goes on from each row into the next. */
INLINE bool is_flat(Layout layout, size_t n_columns) {
    return layout.rows.stride == layout.column * (ptrdiff_t)n_columns;
}

INLINE bool is_by_row(Layout layout) { return llabs(layout.column) < llabs(layout.rows.stride); }

INLINE size_t pieces_a_part(const Dense *dense) { return (dense->rows - 1) / BLOCK + 1; }

/* In slab.c. Checks `n_pieces` from piece `start` of the batch on. Either way, `room` is to be freed. */
bool slab_check(Slab *slab, size_t start);
/* In tiles.c. False means no memory, and no count has changed. */
bool slab_count(Slab *slab, size_t threads);
/* In halves.c. False means no memory, and the columns are spoilt. */
bool slab_count_halves(Slab *slab, size_t threads);
bool halves_suit(const Columns *columns, const Dense *dense);

#endif
