#include "columns.h"

/* column_try_count() needs 21 bytes a row, so longer batches are cut, and go to a copy of the column. */
#define MAX_UNCUT_ROWS ((size_t)1 << 20)
/* A held column keeps every score, so it must be looked at this often. */
#define MAX_HELD_ROWS ((size_t)1 << 18)
#define CUT_ROWS ((size_t)1 << 16)

bool columns_start(Columns *empty, const Rules *rules, bool hold) {
    *empty = (Columns){.rules = *rules, .hold = hold};
    empty->rules.n_columns = 0;
    empty->rules.pins = malloc(rules->n_pins * sizeof(int64_t) + 1);
    if (empty->rules.pins && rules->n_pins)
        memcpy(empty->rules.pins, rules->pins, rules->n_pins * sizeof(int64_t));
    return empty->rules.pins && columns_grow(empty, rules->n_columns);
}

bool columns_grow(Columns *columns, size_t n) {
    if (n > columns->rules.n_columns && !columns_catch_up(columns, true, 1))
        return false;
    if (n > columns->capacity) {
        const size_t capacity = MAX(n, columns->capacity + columns->capacity / 4);
        Column *all = n <= MAX_COLUMNS ? realloc(columns->all, capacity * sizeof *all) : NULL;
        if (!all)
            return false;
        columns->all = all;
        columns->capacity = capacity;
    }
    for (size_t *count = &columns->rules.n_columns; *count < n; ++*count)
        columns->all[*count] = (Column){.hold = columns->hold};
    return true;
}

bool columns_copy(Columns *empty, const Columns *source) {
    bool done = columns_start(empty, &source->rules, source->hold);
    empty->over = source->over;
    empty->weighed = source->weighed;
    for (size_t c = 0; done && c < source->rules.n_columns; c++)
        done = column_copy(&empty->all[c], &source->all[c]);
    return done;
}

void columns_free(Columns *columns) {
    for (size_t c = 0; c < columns->rules.n_columns; c++)
        column_free(&columns->all[c]);
    free(columns->all);
    free(columns->rules.pins);
    free(columns->put_off.scores);
    free(columns->put_off.labels);
    columns_drop_staged(columns);
}

size_t columns_nbytes(const Columns *columns) {
    const Rules *rules = &columns->rules;
    size_t nbytes = columns_put_off_bytes(columns) + rules->n_pins * sizeof(int64_t) +
                    columns->staged.n_trays * sizeof(Tray) +
                    (columns->capacity - rules->n_columns) * sizeof(Column);
    for (size_t c = 0; c < rules->n_columns; c++)
        nbytes += column_nbytes(&columns->all[c]);
    for (const Tray *tray = columns->staged.trays;
         tray && tray < columns->staged.trays + columns->staged.n_trays; tray++)
        nbytes += (uintptr_t)tray->limit - (uintptr_t)tray->rows;
    return nbytes;
}

void columns_look_over(Columns *columns, const Column *first, size_t n) {
    for (size_t c = 0; columns->hold && c < n; c++)
        columns->over |= column_is_over(first + c, &columns->rules);
}

size_t columns_work(const Columns *columns) {
    size_t work = columns->staged.n;
    for (size_t c = 0; c < columns->rules.n_columns; c++)
        work += column_pending(&columns->all[c]) + columns->all[c].bins.n;
    return work;
}

typedef struct {
    Columns *columns;
    Measured *measured;
    size_t width; /* the columns of a task */
} Measuring;

static bool measure_some(void *context, size_t index, size_t thread) {
    const Measuring *job = context;
    const Rules *rules = &job->columns->rules;
    (void)thread;
    for (size_t c = index * job->width; c < MIN((index + 1) * job->width, rules->n_columns); c++) {
        Column *column = &job->columns->all[c];
        if (!(column->totals.marks & MARK_FRACTIONAL) && !column_measure(column, rules, &job->measured[c]))
            return false;
    }
    return true;
}

bool columns_measure(Columns *columns, Measured *measured, size_t threads) {
    const size_t n = columns->rules.n_columns;
    Measuring job = {columns, measured, 1 + n / 256};
    const bool done = threads_run(threads, (n + job.width - 1) / job.width, measure_some, &job);
    columns_look_over(columns, columns->all, n);
    return done;
}

typedef struct {
    const Rules *rules;
    const Admitted *admitted;
    const Batch *batch;
    /* One for each thread: a copy of the column, then forks of it. The padding keeps their lines apart. */
    struct {
        Column column;
        char padding[2 * CACHE_LINE];
    } drafts[MAX_THREADS];
} Cutting;

static bool count_cut(void *context, size_t index, size_t thread) {
    Cutting *job = context;
    const Batch piece = batch_part(job->batch, index * CUT_ROWS, CUT_ROWS);
    return column_try_count(&job->drafts[thread].column, job->rules, job->admitted, &piece);
}

static bool settle_draft(void *context, size_t index, size_t thread) {
    Cutting *job = context;
    (void)thread;
    return column_settle(&job->drafts[index].column, job->rules);
}

static bool count_in_cuts(Column *column, const Rules *rules, const Admitted *admitted, const Batch *batch,
                          size_t threads) {
    /* Sums of weights are rounded, and must not depend on which thread got which rows. */
    threads = batch->weights.data || admitted->fractional ? 1 : MIN(threads, batch->n / MAX_UNCUT_ROWS);
    Cutting job = {.rules = rules, .admitted = admitted, .batch = batch};
    Column *draft = &job.drafts[0].column;
    bool done = true;
    for (size_t t = 1; done && t < threads; t++)
        done = column_fork(&job.drafts[t].column, column, rules);
    done = done && column_copy(draft, column) &&
           threads_run(threads, (batch->n - 1) / CUT_ROWS + 1, count_cut, &job) &&
           (threads == 1 || threads_run(threads, threads, settle_draft, &job));
    for (size_t t = 1; t < threads; t++) {
        Column *fork = &job.drafts[t].column;
        totals_add(&draft->totals, &fork->totals);
        done = done && column_join(draft, rules, fork);
        column_free(fork);
    }
    column_free(done ? column : draft);
    if (done)
        *column = *draft;
    return done;
}

bool columns_count_rows(Columns *columns, const Admitted *admitted, const Batch *batch, size_t threads) {
    Column *column = columns->all;
    if (column->hold && batch->n > MAX_HELD_ROWS)
        return false;
    const bool done = batch->n <= MAX_UNCUT_ROWS
                          ? column_try_count(column, &columns->rules, admitted, batch)
                          : count_in_cuts(column, &columns->rules, admitted, batch, threads);
    columns_look_over(columns, column, 1);
    return done;
}

bool columns_count_one(Columns *columns, const Admitted *admitted, int64_t label, double score) {
    if (!column_try_count_one(columns->all, &columns->rules, admitted, label, score))
        return false;
    columns->all->totals.marks |= MARK_FLOAT64;
    columns_look_over(columns, columns->all, 1);
    return true;
}
