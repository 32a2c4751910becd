/* The methods of a store that take rows: from Python's arguments to the batches of columns.h. */
#include "store.h"

/* Ctrl-C must wait for a call, so longer batches are left to the caller to cut. */
#define MAX_SCORES ((size_t)1 << 28)
/* Staging copies the whole batch. */
#define MAX_STAGED_ROWS ((size_t)1 << 20)

enum { LABELS, SCORES, WEIGHTS, KEYS, TABLE };

/* Arrays of one shape, each walked by one stride. */
static bool as_batch(const Array *arrays, Batch *batch) {
    const Array *labels = &arrays[LABELS], *weights = &arrays[WEIGHTS];
    *batch = (Batch){0};
    return labels->data && arrays[SCORES].data && arrays_agree(labels, &arrays[SCORES]) &&
           array_walk(labels, 0, &batch->labels, &batch->n) &&
           array_walk(&arrays[SCORES], 0, &batch->scores, &batch->n) &&
           (!weights->data ||
            (arrays_agree(labels, weights) && array_walk(weights, 0, &batch->weights, &batch->n)));
}

static bool as_keys(const Array *arrays, Keys *keys) {
    size_t n;
    *keys = (Keys){0};
    return (arrays[KEYS].type == TYPE_INT32 || arrays[KEYS].type == TYPE_INT64) &&
           arrays_agree(&arrays[LABELS], &arrays[KEYS]) && array_walk(&arrays[KEYS], 0, &keys->values, &n);
}

/* The array must have the shape of the scores, with the axis of the columns or without it. */
static bool as_layout(const Array *array, const Array *scores, bool has_columns, Layout *layout,
                      size_t *rows) {
    const int lacks = !has_columns;
    const bool is_upright = lacks && scores->ndim == 2 && array->ndim == 2 && array->shape[1] == 1;
    if (!array->data || (array->ndim != scores->ndim - lacks && !is_upright) ||
        array->shape[0] != scores->shape[0])
        return false;
    for (int axis = 1 + lacks; axis < scores->ndim; axis++)
        if (array->shape[axis - lacks] != scores->shape[axis])
            return false;
    layout->part = array->strides[0];
    layout->column = has_columns ? array->strides[1] : 0;
    return array_walk(array, 2 - lacks, &layout->rows, rows);
}

/* Scores are (n, columns, ...). */
static bool as_dense(const Store *self, const Array *arrays, Labels kind, Dense *dense) {
    const Array *scores = &arrays[SCORES];
    *dense = (Dense){.kind = kind};
    if (scores->ndim < 2 || (size_t)scores->shape[1] != self->columns.rules.n_columns)
        return false;
    dense->parts = (size_t)scores->shape[0];
    return as_layout(&arrays[LABELS], scores, kind != LABELS_CLASSES, &dense->labels, &dense->rows) &&
           as_layout(scores, scores, true, &dense->scores, &dense->rows) &&
           (!arrays[WEIGHTS].data ||
            as_layout(&arrays[WEIGHTS], scores, false, &dense->weights, &dense->rows));
}

static bool count_dense(Store *self, const Admitted *admitted, const Dense *dense) {
    const size_t threads = threads_allowed(store_cores);
    const Work work = store_begin(self, dense->parts * dense->rows * self->columns.rules.n_columns);
    const bool done = columns_flush(&self->columns, threads) &&
                      columns_count_dense(&self->columns, admitted, *dense, threads);
    store_end(self, work);
    return done;
}

static bool stage(Store *self, const Admitted *admitted, const Batch *batch, const Keys *keys, unsigned mark,
                  bool squared) {
    const bool weighted = batch->weights.data != NULL;
    const Kind kind = {!input_is_narrow(batch), weighted, weighted && squared, mark};
    const size_t due = columns_are_patient(&self->columns, batch->n) ? 0 : self->columns.staged.n;
    const Work work = store_begin(self, batch->n + due);
    const bool done = columns_stage(&self->columns, admitted, batch, keys, kind, work.threads);
    store_end(self, work);
    return done;
}

/* Checked rows */

static PyObject *added(PyObject *self, bool fits, bool done, PyObject *ledger) {
    if (PyErr_Occurred())
        return NULL;
    if (!fits)
        return PyErr_Format(PyExc_TypeError, "the kernel got arrays of the wrong type or shape");
    if (!done)
        return PyErr_NoMemory();
    store_set_ledger(self, ledger, NULL);
    Py_RETURN_NONE;
}

PyObject *store_add(PyObject *object, PyObject *args) {
    Store *self = (Store *)object;
    PyObject *given[3], *ledger;
    unsigned marks;
    Array arrays[3];
    Dense dense;
    if (!PyArg_ParseTuple(args, "OOOIO", &given[LABELS], &given[SCORES], &given[WEIGHTS], &marks, &ledger))
        return NULL;
    if (!arrays_open(arrays, given, 3))
        return added(object, false, false, ledger);
    const bool fits = store_is_free(self) && arrays[LABELS].type == TYPE_UINT8 &&
                      as_dense(self, arrays, LABELS_BINARY, &dense);
    dense.marks = marks;
    const bool done = fits && count_dense(self, NULL, &dense);
    arrays_release(arrays, 3);
    return added(object, fits, done, ledger);
}

PyObject *store_add_keyed(PyObject *object, PyObject *args) {
    Store *self = (Store *)object;
    PyObject *given[4], *ledger;
    unsigned mark;
    int squared;
    Array arrays[4];
    Batch batch;
    Keys keys;
    if (!PyArg_ParseTuple(args, "OOOOIpO", &given[LABELS], &given[SCORES], &given[WEIGHTS], &given[KEYS],
                          &mark, &squared, &ledger))
        return NULL;
    if (!arrays_open(arrays, given, 4))
        return added(object, false, false, ledger);
    const bool fits = store_is_free(self) && arrays[LABELS].type == TYPE_UINT8 && as_batch(arrays, &batch) &&
                      as_keys(arrays, &keys);
    const bool done = fits && stage(self, NULL, &batch, &keys, mark, squared);
    arrays_release(arrays, 4);
    return added(object, fits, done, ledger);
}

/* Unchecked rows */

PyObject *store_admit(PyObject *object, PyObject *args) {
    Store *self = (Store *)object;
    const char *task;
    int positive, negative, ignored, omits;
    if (!PyArg_ParseTuple(args, "siiip", &task, &positive, &negative, &ignored, &omits) ||
        !store_is_free(self))
        return NULL;
    self->admits = !strcmp(task, "binary")       ? ADMITS_BINARY
                   : !strcmp(task, "multiclass") ? ADMITS_MULTICLASS
                   : !strcmp(task, "multilabel") ? ADMITS_MULTILABEL
                                                 : ADMITS_NOTHING;
    self->admitted = (Admitted){positive, negative, ignored, omits, false};
    self->open = false;
    Py_RETURN_NONE;
}

/* Without the owner's lock, only the GIL keeps other threads out, so it must be held throughout. */
static bool may_count(Store *self, bool locked, size_t scores) {
    const Columns *columns = &self->columns;
    if (self->busy || !self->admits || columns->over || !columns->rules.n_columns)
        return false;
    self->admitted.fractional = columns->all->totals.marks & MARK_FRACTIONAL;
#ifdef Py_GIL_DISABLED
    return locked && scores <= MAX_SCORES;
#else
    return locked ? scores <= MAX_SCORES : self->open && scores < RELEASE_GIL_FROM;
#endif
}

static bool is_binary(const Store *self) {
    return self->admits == ADMITS_BINARY && self->columns.rules.n_columns == 1 && !self->columns.staged.n;
}

static bool try_number(Store *self, PyObject *label, PyObject *score) {
    int overflow;
    const long long value = PyLong_AsLongLongAndOverflow(label, &overflow);
    return !overflow && columns_count_one(&self->columns, &self->admitted, value, PyFloat_AsDouble(score));
}

static bool try_rows(Store *self, const Array *arrays, bool locked) {
    Batch batch;
    if (!as_batch(arrays, &batch) || !may_count(self, locked, batch.n) || !is_binary(self))
        return false;
    const Work work = store_begin(self, batch.n);
    batch.scores = input_narrowed(batch.scores, batch.n);
    const bool done = columns_count_rows(&self->columns, &self->admitted, &batch, work.threads);
    store_end(self, work);
    return done;
}

static bool try_dense(Store *self, const Array *arrays, bool locked) {
    Dense dense;
    return as_dense(self, arrays, self->admits == ADMITS_MULTICLASS ? LABELS_CLASSES : LABELS_BINARY,
                    &dense) &&
           may_count(self, locked, dense.parts * dense.rows * self->columns.rules.n_columns) &&
           count_dense(self, &self->admitted, &dense);
}

static PyObject *tried(Store *self, bool done) {
    if (!done)
        Py_RETURN_FALSE;
    self->open = true;
    self->tries++;
    Py_CLEAR(self->memo);
    Py_RETURN_TRUE;
}

static PyObject *try_add(Store *self, PyObject *const *args, Py_ssize_t n_args, bool locked, bool channels) {
    if (n_args != 3)
        return PyErr_Format(PyExc_TypeError, "this takes 3 arguments");
    if (!may_count(self, locked, 1))
        Py_RETURN_FALSE;
    if (PyFloat_CheckExact(args[SCORES]) && (PyLong_CheckExact(args[LABELS]) || PyBool_Check(args[LABELS])) &&
        args[WEIGHTS] == Py_None && is_binary(self) && try_number(self, args[LABELS], args[SCORES]))
        return tried(self, true);
    Array arrays[3];
    if (!arrays_open(arrays, args, 3))
        Py_RETURN_FALSE;
    const bool done = self->admits == ADMITS_BINARY
                          ? try_rows(self, arrays, locked)
                          : (channels || arrays[SCORES].ndim == 2) && try_dense(self, arrays, locked);
    arrays_release(arrays, 3);
    return tried(self, done);
}

PyObject *store_try_add(PyObject *self, PyObject *const *args, Py_ssize_t n_args) {
    return try_add((Store *)self, args, n_args, true, false);
}

PyObject *store_try_add_unlocked(PyObject *self, PyObject *const *args, Py_ssize_t n_args) {
    return try_add((Store *)self, args, n_args, false, false);
}

PyObject *store_try_add_channels(PyObject *self, PyObject *const *args, Py_ssize_t n_args) {
    return try_add((Store *)self, args, n_args, true, true);
}

static bool as_table(const Array *table, Keys *keys) {
    keys->table = (const int32_t *)table->data;
    if (!table->data || table->ndim != 1)
        return !table->data;
    keys->n_table = (size_t)table->shape[0];
    return table->type == TYPE_INT32 && table->strides[0] == sizeof(int32_t) &&
           keys->n_table - 1 < UINT32_MAX;
}

PyObject *store_try_add_keyed(PyObject *object, PyObject *args) {
    Store *self = (Store *)object;
    PyObject *given[5] = {[WEIGHTS] = Py_None, [TABLE] = Py_None};
    long long first = 0;
    Array arrays[5];
    Batch batch;
    Keys keys;
    if (!PyArg_ParseTuple(args, "OOO|LO", &given[LABELS], &given[SCORES], &given[KEYS], &first,
                          &given[TABLE]))
        return NULL;
    if (!arrays_open(arrays, given, 5))
        Py_RETURN_FALSE;
    const bool fits = as_batch(arrays, &batch) && as_keys(arrays, &keys) && as_table(&arrays[TABLE], &keys);
    keys.first = first;
    const bool done = fits && batch.n <= MAX_STAGED_ROWS && may_count(self, true, batch.n) &&
                      self->admits == ADMITS_BINARY &&
                      stage(self, &self->admitted, &batch, &keys, mark_of(batch.scores.type), false);
    arrays_release(arrays, 5);
    return tried(self, done);
}
