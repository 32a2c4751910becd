#include "store.h"
#include "exchange.h"

#include <math.h>

/* `rounding` of _measures/counts.py, for unweighted rows. */
#define ROUNDING 2e-13

size_t store_cores = 1;

bool store_is_free(Store *self) {
    if (self->busy)
        PyErr_SetString(PyExc_RuntimeError, "the histogram is in use by another thread");
    return !self->busy;
}

Work store_begin(Store *self, size_t work) {
    const size_t threads = work >= THREADS_FROM ? threads_allowed(store_cores) : 1;
    self->busy = true;
    return (Work){work >= RELEASE_GIL_FROM ? PyEval_SaveThread() : NULL, threads};
}

void store_end(Store *self, Work work) {
    if (work.thread)
        PyEval_RestoreThread(work.thread);
    self->busy = false;
}

bool is_level(int level) {
    if (level < 0 || level > MAX_LEVEL)
        PyErr_SetString(PyExc_ValueError, "no such level");
    return level >= 0 && level <= MAX_LEVEL;
}

/* What every query starts with. False means that an exception is set. */
static bool prepare(Store *self) {
    if (!store_is_free(self))
        return false;
    self->open = false;
    const Work work =
        store_begin(self, self->columns.staged.n + self->columns.put_off.n * self->columns.rules.n_columns);
    const bool done =
        columns_flush(&self->columns, work.threads) && columns_catch_up(&self->columns, true, work.threads);
    store_end(self, work);
    return done || PyErr_NoMemory();
}

static Column *column_at(Store *self, Py_ssize_t index) {
    if (PyErr_Occurred() || !prepare(self))
        return NULL;
    if (index >= 0 && (size_t)index < self->columns.rules.n_columns)
        return &self->columns.all[index];
    PyErr_SetString(PyExc_IndexError, "no such column");
    return NULL;
}

/* Its life */

/* Takes over the columns, or frees them. */
static PyObject *store_of(PyTypeObject *type, Columns *columns, bool complete, const Store *like) {
    Store *self = complete ? (Store *)PyType_GenericAlloc(type, 0) : NULL;
    if (!self) {
        columns_free(columns);
        return PyErr_NoMemory();
    }
    self->columns = *columns;
    self->ledger = Py_NewRef(like ? like->ledger : Py_None);
    if (like) {
        self->tries = like->tries;
        self->admits = like->admits;
        self->admitted = like->admitted;
    }
    return (PyObject *)self;
}

static PyObject *store_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    Py_ssize_t n;
    long long max_bins;
    int hold = false;
    PyObject *pins, *self = NULL;
    Py_buffer view = {0};
    if (!PyArg_ParseTuple(args, "nLO|p", &n, &max_bins, &pins, &hold))
        return NULL;
    if (n < 0 || max_bins < 0) {
        PyErr_SetString(PyExc_ValueError, "the columns and the budget must not be negative");
    } else if (points_open(&view, pins)) {
        const Rules rules = {(size_t)n, (size_t)MIN(max_bins, PY_SSIZE_T_MAX), (size_t)view.shape[0],
                             view.buf};
        Columns columns;
        self = store_of(type, &columns, columns_start(&columns, &rules, hold), NULL);
    }
    views_release(&view, 1);
    return self;
}

static PyObject *store_copy(PyObject *object, PyObject *Py_UNUSED(ignored)) {
    Store *self = (Store *)object;
    Columns columns;
    return prepare(self) ? store_of(Py_TYPE(object), &columns, columns_copy(&columns, &self->columns), self)
                         : NULL;
}

static PyObject *store_blank(PyObject *object, PyObject *Py_UNUSED(ignored)) {
    Store *self = (Store *)object;
    Columns columns;
    if (!store_is_free(self))
        return NULL;
    return store_of(Py_TYPE(object), &columns,
                    columns_start(&columns, &self->columns.rules, self->columns.hold), self);
}

static void store_dealloc(PyObject *object) {
    Store *self = (Store *)object;
    PyTypeObject *type = Py_TYPE(object);
    columns_free(&self->columns);
    Py_XDECREF(self->ledger);
    Py_XDECREF(self->memo);
    PyObject_Free(self);
    Py_DECREF(type);
}

/* Properties */

static PyObject *store_get_ledger(PyObject *self, void *Py_UNUSED(closure)) {
    return Py_NewRef(((Store *)self)->ledger);
}

int store_set_ledger(PyObject *self, PyObject *ledger, void *Py_UNUSED(closure)) {
    PyObject *old = ((Store *)self)->ledger;
    ((Store *)self)->ledger = Py_NewRef(ledger ? ledger : Py_None);
    Py_DECREF(old);
    Py_CLEAR(((Store *)self)->memo);
    return 0;
}

static PyObject *store_get_memo(PyObject *self, void *Py_UNUSED(closure)) {
    PyObject *memo = ((Store *)self)->memo;
    return Py_NewRef(memo ? memo : Py_None);
}

static int store_set_memo(PyObject *self, PyObject *memo, void *Py_UNUSED(closure)) {
    PyObject *old = ((Store *)self)->memo;
    ((Store *)self)->memo = Py_XNewRef(memo);
    Py_XDECREF(old);
    return 0;
}

static PyObject *store_nbytes(PyObject *self, void *Py_UNUSED(closure)) {
    return store_is_free((Store *)self) ? PyLong_FromSize_t(columns_nbytes(&((Store *)self)->columns)) : NULL;
}

static PyObject *store_tries(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromUnsignedLongLong(((Store *)self)->tries);
}

/* Changes other than rows */

static PyObject *changed(Store *self, bool done) {
    Py_CLEAR(self->memo);
    return done ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

static PyObject *store_grow(PyObject *object, PyObject *argument) {
    Store *self = (Store *)object;
    const size_t n = PyLong_AsSize_t(argument);
    return PyErr_Occurred() || !store_is_free(self) ? NULL : changed(self, columns_grow(&self->columns, n));
}

static PyObject *store_absorb(PyObject *object, PyObject *args) {
    Store *self = (Store *)object;
    Py_ssize_t index;
    int level, squared = false;
    PyObject *arrays[3], *result = NULL;
    Py_buffer views[3] = {{0}};
    Bins others;
    Column *column;
    if (PyArg_ParseTuple(args, "niOOO|p", &index, &level, &arrays[0], &arrays[1], &arrays[2], &squared) &&
        is_level(level) && bins_open(&others, views, arrays) && (column = column_at(self, index))) {
        const Work work = store_begin(self, others.n + column->bins.n);
        const bool done =
            (squared ? column_absorb_squared : column_absorb)(column, &self->columns.rules, level, &others);
        columns_look_over(&self->columns, column, 1);
        store_end(self, work);
        result = changed(self, done);
    }
    views_release(views, 3);
    return result;
}

static PlainRows plain_rows(const Py_buffer *codes, const Py_buffer *scores) {
    return (PlainRows){MIN((size_t)codes->len, (size_t)scores->len / sizeof(double)), codes->buf,
                       scores->buf};
}

static PyObject *store_exchange(PyObject *object, PyObject *args) {
    Store *self = (Store *)object;
    Py_buffer views[4];
    if (!PyArg_ParseTuple(args, "y*y*y*y*", &views[0], &views[1], &views[2], &views[3]))
        return NULL;
    Column *column = column_at(self, 0);
    const bool done = column && column_exchange(column, &self->columns.rules, plain_rows(views, views + 1),
                                                plain_rows(views + 2, views + 3));
    views_release(views, 4);
    Py_CLEAR(self->memo);
    return done ? PyLong_FromLong(column->level) : column ? PyErr_NoMemory() : NULL;
}

static PyObject *store_note(PyObject *self, PyObject *args) {
    Py_ssize_t index;
    unsigned long long omitted;
    Totals totals;
    Column *column;
    if (!PyArg_ParseTuple(args, "nIKdd", &index, &totals.marks, &omitted, &totals.squares[1],
                          &totals.squares[0]) ||
        !(column = column_at((Store *)self, index)))
        return NULL;
    totals.omitted = omitted;
    totals_add(&column->totals, &totals);
    return changed((Store *)self, true);
}

static PyObject *store_release(PyObject *object, PyObject *args) {
    Store *self = (Store *)object;
    Py_ssize_t index;
    PyObject *points, *result = NULL;
    Py_buffer view = {0};
    Column *column;
    if (PyArg_ParseTuple(args, "nO", &index, &points) && points_open(&view, points) &&
        (column = column_at(self, index))) {
        if (column->level)
            PyErr_SetString(PyExc_ValueError, "only an exact column can be given points");
        else
            result =
                changed(self, column_release(column, &self->columns.rules, view.buf, (size_t)view.shape[0]));
    }
    views_release(&view, 1);
    return result;
}

/* Queries */

static PyObject *store_over(PyObject *object, PyObject *Py_UNUSED(ignored)) {
    Columns *columns = &((Store *)object)->columns;
    PyObject *found = store_is_free((Store *)object) ? PyList_New(0) : NULL;
    for (size_t c = 0; found && columns->over && c < columns->rules.n_columns; c++) {
        if (column_is_over(&columns->all[c], &columns->rules)) {
            PyObject *number = PyLong_FromSize_t(c);
            if (!number || PyList_Append(found, number) < 0)
                Py_CLEAR(found);
            Py_XDECREF(number);
        }
    }
    if (found)
        columns->over = PyList_Size(found) > 0;
    return found;
}

static PyObject *store_sample(PyObject *self, PyObject *args) {
    Py_ssize_t index;
    unsigned short size;
    Column *column = PyArg_ParseTuple(args, "nH", &index, &size) ? column_at((Store *)self, index) : NULL;
    if (!column || !column_is_all_raw(column))
        return column ? Py_NewRef(Py_None) : NULL;
    const size_t positives = column->raw.n_positive, negatives = column->raw.n - positives;
    const size_t counts[2] = {MIN(negatives, size), MIN(positives, size)};
    int64_t *picked = malloc((counts[0] + counts[1] + 1) * sizeof *picked);
    PyObject *result =
        picked && raw_sample(&column->raw, counts, (int64_t *[]){picked, picked + counts[0]})
            ? Py_BuildValue("(y#n)(y#n)", (const char *)(picked + counts[0]), (Py_ssize_t)counts[1] * 8,
                            (Py_ssize_t)positives, (const char *)picked, (Py_ssize_t)counts[0] * 8,
                            (Py_ssize_t)negatives)
            : PyErr_NoMemory();
    free(picked);
    return result;
}

/* The level, and the bytes of the keys, the positives and the negatives. */
static PyObject *settled_bins(Store *self, Column *column, const Rules *rules, double near_to) {
    const Work work = store_begin(self, column_pending(column));
    const bool done = column_settle(column, rules);
    store_end(self, work);
    if (!done)
        return PyErr_NoMemory();
    int64_t keys[FOLDED_BINS];
    double positive[FOLDED_BINS], negative[FOLDED_BINS];
    Bins few = {0, FOLDED_BINS, keys, positive, negative}, *bins = &column->bins;
    if (near_to == near_to && !(column->totals.marks & MARK_FRACTIONAL) && !column_is_over(column, rules)) {
        bins_fold(bins, ordinal_of(near_to), &few);
        bins = &few;
    }
    const Py_ssize_t size = (Py_ssize_t)bins->n * 8;
    self->busy = true;
    PyObject *result = Py_BuildValue("iy#y#y#", column->level, size ? (const char *)bins->keys : "", size,
                                     size ? (const char *)bins->positive : "", size,
                                     size ? (const char *)bins->negative : "", size);
    self->busy = false;
    return result;
}

static PyObject *store_read(PyObject *object, PyObject *args) {
    Store *self = (Store *)object;
    Py_ssize_t index;
    double near_to = NAN;
    Column *column = PyArg_ParseTuple(args, "n|d", &index, &near_to) ? column_at(self, index) : NULL;
    const Rules *rules = &self->columns.rules, coarse = squared_rules(rules);
    PyObject *bins = column ? settled_bins(self, column, rules, near_to) : NULL;
    if (!bins)
        return NULL;
    columns_look_over(&self->columns, column, 1);
    const OwnPoints *own = column->own;
    const Totals totals = column->totals;
    PyObject *squared =
        column->squared ? settled_bins(self, column->squared, &coarse, NAN) : Py_NewRef(Py_None);
    if (!squared) {
        Py_DECREF(bins);
        return NULL;
    }
    return Py_BuildValue("NNy#IKdd", bins, squared, own ? (const char *)own->ordinals : "",
                         (Py_ssize_t)(own ? own->n_own * 8 : 0), totals.marks,
                         (unsigned long long)totals.omitted, totals.squares[1], totals.squares[0]);
}

/* MEASURES of _histogram/store.py. */
typedef struct {
    double estimate, lower, upper, positive, negative;
    uint64_t omitted;
    uint8_t exact, unweighted, padding[6];
} Figures;

/* The last steps of step_ap() in _measures/step_ap.py. */
static Figures figures_of(const Measured *measured, const Totals *totals) {
    const double positive = measured->positive, rows = positive + measured->negative;
    const bool unweighted = !(totals->marks & MARK_FRACTIONAL) &&
                            totals->squares[0] + totals->squares[1] == rows && rows < 0x1p53;
    Figures figures = {NAN,        NAN, NAN, positive, measured->negative, totals->omitted, measured->exact,
                       unweighted, {0}};
    if (positive > 0) {
        const Bounded sums = measured->sums;
        const double estimate = sums.estimate / positive, lower = sums.lower / positive,
                     upper = sums.upper / positive;
        figures.estimate = MIN(MIN(MAX(estimate, lower), upper), 1.0);
        figures.lower = lower * (1 - ROUNDING);
        figures.upper = MIN(upper * (1 + ROUNDING), 1.0);
    }
    return figures;
}

static PyObject *store_measure(PyObject *object, PyObject *Py_UNUSED(ignored)) {
    Store *self = (Store *)object;
    if (!prepare(self))
        return NULL;
    const size_t n = self->columns.rules.n_columns;
    PyObject *result = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(n * sizeof(Figures)));
    Measured *measured = result ? calloc(n + 1, sizeof *measured) : NULL;
    /* Sorting a row costs as much as counting four. */
    const Work work = store_begin(self, 4 * columns_work(&self->columns));
    const bool done = measured && columns_measure(&self->columns, measured, work.threads);
    store_end(self, work);
    for (size_t c = 0; done && c < n; c++) {
        const Figures figures = figures_of(&measured[c], &self->columns.all[c].totals);
        memcpy(PyBytes_AsString(result) + c * sizeof figures, &figures, sizeof figures);
    }
    free(measured);
    if (done)
        return result;
    Py_XDECREF(result);
    return PyErr_NoMemory();
}

#define FAST(function) (PyCFunction)(void (*)(void)) function, METH_FASTCALL, NULL

static PyMethodDef methods[] = {
    {"add", store_add, METH_VARARGS, NULL},
    {"add_keyed", store_add_keyed, METH_VARARGS, NULL},
    {"admit", store_admit, METH_VARARGS, NULL},
    {"try_add", FAST(store_try_add)},
    {"try_add_unlocked", FAST(store_try_add_unlocked)},
    {"try_add_channels", FAST(store_try_add_channels)},
    {"try_add_keyed", store_try_add_keyed, METH_VARARGS, NULL},
    {"grow", store_grow, METH_O, NULL},
    {"absorb", store_absorb, METH_VARARGS, NULL},
    {"exchange", store_exchange, METH_VARARGS, NULL},
    {"note", store_note, METH_VARARGS, NULL},
    {"over", store_over, METH_NOARGS, NULL},
    {"release", store_release, METH_VARARGS, NULL},
    {"sample", store_sample, METH_VARARGS, NULL},
    {"read", store_read, METH_VARARGS, NULL},
    {"measure", store_measure, METH_NOARGS, NULL},
    {"copy", store_copy, METH_NOARGS, NULL},
    {"blank", store_blank, METH_NOARGS, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {"ledger", store_get_ledger, store_set_ledger, NULL, NULL},
    {"memo", store_get_memo, store_set_memo, NULL, NULL},
    {"tries", store_tries, NULL, NULL, NULL},
    {"nbytes", store_nbytes, NULL, NULL, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, store_new},
    {Py_tp_dealloc, store_dealloc},
    {Py_tp_methods, methods},
    {Py_tp_getset, properties},
    {0},
};

PyType_Spec store_spec = {"streampr._kernel.Store", sizeof(Store), 0, Py_TPFLAGS_DEFAULT, slots};
