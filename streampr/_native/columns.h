/* The columns of a store, and the ways in which a batch reaches them. Nothing here touches Python.
 *
 * A function that returns false has changed no count. It found no memory or, if it is given what is
 * admitted, a row that is not. `threads` is the most that it may use.
 */
#ifndef STREAMPR_COLUMNS_H
#define STREAMPR_COLUMNS_H

#include "column.h"
#include "threads.h"

/* A thread takes about as long to start as counting this many scores. */
#define THREADS_FROM ((size_t)1 << 17)
/* A staged row holds its column in 24 bits. */
#define MAX_COLUMNS ((size_t)1 << 24)

/* What staged rows have in common. */
typedef struct {
    bool wide, weighted;
    bool squared; /* their squared weights are for the totals */
    unsigned mark;
} Kind;

/* Rows that named their column, kept until each column has enough of them to be worth a visit. */
typedef struct {
    Kind kind;
    size_t n, capacity; /* in rows, and in bytes */
    char *rows;
} Staged;

typedef struct {
    Rules rules;
    Column *all;
    size_t capacity;
    Staged staged;
    double weighed; /* the squares of all weights that columns_count_dense() has checked */
    bool hold;      /* of new columns */
    bool over;      /* some column may be, which only its release mends */
} Columns;

/* columns.c */

bool columns_start(Columns *empty, const Rules *rules, bool hold);
bool columns_grow(Columns *columns, size_t n);
/* After a failure too, `empty` must be freed. */
bool columns_copy(Columns *empty, const Columns *source);
void columns_free(Columns *columns);
size_t columns_nbytes(const Columns *columns);
/* Sets `over` if one of these `n` is. */
void columns_look_over(Columns *columns, const Column *first, size_t n);
/* The rows and bins that measuring would go through. */
size_t columns_work(const Columns *columns);
/* Columns that have had a fractional weight are passed over. */
bool columns_measure(Columns *columns, Measured *measured, size_t threads);
/* Checks and counts a batch of any length in the only column. */
bool columns_count_rows(Columns *columns, const Admitted *admitted, const Batch *batch, size_t threads);
bool columns_count_one(Columns *columns, const Admitted *admitted, int64_t label, double score);

/* dense.c: a score for each row and column */

/* The value of row r of part p in column c lies at p * part + c * column + r * rows.stride. */
typedef struct {
    Input rows;
    ptrdiff_t part, column;
} Layout;

typedef enum { LABELS_CHECKED, LABELS_BINARY, LABELS_CLASSES } Labels;

/* Weights, and labels that are classes, are the same for all columns. Checked labels are codes. */
typedef struct {
    size_t parts, rows; /* the rows are for each part */
    Labels kind;
    Layout labels, scores, weights;
    unsigned marks; /* for checked labels */
} Dense;

bool columns_count_dense(Columns *columns, const Admitted *admitted, Dense dense, size_t threads);

/* keyed.c: a column for each row */

/* The labels are codes if `admitted` is NULL. `keys` are int32 or int64, and false may mean a bad one. */
bool columns_stage(Columns *columns, const Admitted *admitted, const Batch *batch, Input keys, Kind kind,
                   size_t threads);
/* The staged rows that staging this many more would have to count first. */
size_t columns_due(const Columns *columns, size_t rows);
/* Counts the staged rows. It comes before anything else that reads or changes a column. */
bool columns_flush(Columns *columns, size_t threads);

#endif
