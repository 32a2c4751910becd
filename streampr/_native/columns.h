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

typedef struct {
    char *rows, *end, *limit;
} Tray;

INLINE size_t tray_bytes(const Tray *tray) { return (size_t)((uintptr_t)tray->end - (uintptr_t)tray->rows); }

/* Rows that named their column, kept until the columns have enough of them to be worth a visit. */
typedef struct {
    Kind kind;
    size_t n, n_trays;
    size_t unseen; /* the rows since full trays were last looked for */
    Tray *trays;
} Staged;

typedef enum { LABELS_BINARY, LABELS_CLASSES } Labels;

/* Checked rows of short dense batches, one after the other. */
typedef struct {
    Labels kind;
    Type type;
    size_t n, capacity;
    char *scores, *labels;
} PutOff;

typedef struct {
    Rules rules;
    Column *all;
    size_t capacity;
    Staged staged;
    PutOff put_off;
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

/* Weights, and labels that are classes, are the same for all columns. Checked labels are codes
 * or int32 classes. */
typedef struct {
    size_t parts, rows; /* the rows are for each part */
    Labels kind;
    Layout labels, scores, weights;
    unsigned marks; /* for checked labels */
} Dense;

/* The rows are checked already if `admitted` is NULL. */
bool columns_count_dense(Columns *columns, const Admitted *admitted, Dense dense, size_t threads);
/* Counts the rows that were put off. `for_good` also gives back their room. */
bool columns_catch_up(Columns *columns, bool for_good, size_t threads);
size_t columns_put_off_bytes(const Columns *columns);

/* keyed.c: a column for each row */

/* Each row's column, in int32 or int64. With a table it is table[value - first], which must not be 0,
 * and the last entry stands for all values beyond. */
typedef struct {
    Input values;
    const int32_t *table;
    size_t n_table;
    int64_t first;
} Keys;

/* The labels are codes if `admitted` is NULL. False may also mean a key that has no column. */
bool columns_stage(Columns *columns, const Admitted *admitted, const Batch *batch, const Keys *keys,
                   Kind kind, size_t threads);
/* Whether staging this many more rows will leave the staged ones alone. */
bool columns_are_patient(const Columns *columns, size_t rows);
void columns_drop_staged(Columns *columns);
/* Counts the staged rows. This and catching up come before anything else that reads or changes a column. */
bool columns_flush(Columns *columns, size_t threads);

#endif
