/* streampr._kernel: the `Store` of _histogram/store.py, and the sums of step AP. */
#include "buffers.h"
#include "column.h"
#include "step_ap.h"

/* Below this much work, getting the GIL back would cost more than other threads gain. */
#define RELEASE_GIL_FROM 16384
/* try_add reserves 21 bytes a row, so longer batches are left to the caller to slice. */
#define MAX_UNSLICED_ROWS ((size_t)1 << 20)

typedef struct {
    PyObject_HEAD Rules rules;
    Column *columns;
    Admitted admitted;
    PyObject *ledger, *memo;
    bool busy;
    bool open; /* to try_add_unlocked: see _histogram/store.py */
} Store;

/* The owner holds a lock. If it does not, this keeps a second thread out of memory that is changing. */
static bool is_free(Store *self) {
    if (self->busy)
        PyErr_SetString(PyExc_RuntimeError, "the histogram is in use by another thread");
    return !self->busy;
}

static PyThreadState *begin_work(Store *self, size_t work) {
    self->busy = true;
    return work >= RELEASE_GIL_FROM ? PyEval_SaveThread() : NULL;
}

static void end_work(Store *self, PyThreadState *thread) {
    if (thread)
        PyEval_RestoreThread(thread);
    self->busy = false;
}

static Column *column_at(Store *self, Py_ssize_t index) {
    if (!is_free(self))
        return NULL;
    if (index >= 0 && (size_t)index < self->rules.n_columns)
        return &self->columns[index];
    PyErr_SetString(PyExc_IndexError, "no such column");
    return NULL;
}

static bool is_level(int level) {
    if (level < 0 || level > MAX_LEVEL)
        PyErr_SetString(PyExc_ValueError, "no such level");
    return level >= 0 && level <= MAX_LEVEL;
}

static Store *store_alloc(PyTypeObject *type, const Rules *rules) {
    Store *self = (Store *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    self->ledger = Py_NewRef(Py_None);
    self->rules = *rules;
    self->rules.pins = malloc(rules->n_pins * sizeof(int64_t) + 1);
    self->columns = calloc(rules->n_columns, sizeof(Column));
    if (!self->rules.pins || !self->columns) {
        Py_DECREF(self);
        return (Store *)PyErr_NoMemory();
    }
    if (rules->n_pins)
        memcpy(self->rules.pins, rules->pins, rules->n_pins * sizeof(int64_t));
    return self;
}

static PyObject *store_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    Py_ssize_t columns;
    long long max_bins;
    PyObject *pins;
    Py_buffer view = {0};
    Store *self = NULL;
    if (!PyArg_ParseTuple(args, "nLO", &columns, &max_bins, &pins))
        return NULL;
    if (columns < 1 || max_bins < 0) {
        PyErr_SetString(PyExc_ValueError, "a store needs a column, and a budget that is not negative");
    } else if (pins_open(&view, pins)) {
        size_t budget = (size_t)MIN(max_bins, PY_SSIZE_T_MAX);
        self = store_alloc(type, &(Rules){(size_t)columns, budget, (size_t)view.shape[0], view.buf});
    }
    views_release(&view, 1);
    return (PyObject *)self;
}

static void store_dealloc(PyObject *object) {
    Store *self = (Store *)object;
    PyTypeObject *type = Py_TYPE(object);
    for (size_t c = 0; self->columns && c < self->rules.n_columns; c++)
        column_free(&self->columns[c]);
    free(self->columns);
    free(self->rules.pins);
    Py_XDECREF(self->ledger);
    Py_XDECREF(self->memo);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyObject *store_get_ledger(PyObject *self, void *Py_UNUSED(closure)) {
    return Py_NewRef(((Store *)self)->ledger);
}

static int store_set_ledger(PyObject *self, PyObject *ledger, void *Py_UNUSED(closure)) {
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

static PyObject *store_nbytes(PyObject *object, void *Py_UNUSED(closure)) {
    Store *self = (Store *)object;
    size_t nbytes = self->rules.n_pins * sizeof(int64_t);
    if (!is_free(self))
        return NULL;
    for (size_t c = 0; c < self->rules.n_columns; c++)
        nbytes += column_nbytes(&self->columns[c]);
    return PyLong_FromSize_t(nbytes);
}

static Input column_of(const Py_buffer *view, size_t column, Type type) {
    return (Input){(const char *)view->buf + (ptrdiff_t)column * view->strides[1], view->strides[0], type};
}

static bool add_columns(Store *self, const Py_buffer views[3], Type score_type) {
    const size_t n = (size_t)views[0].shape[0], n_columns = self->rules.n_columns;
    const Input weights = {views[2].buf, views[2].obj ? views[2].strides[0] : 0, TYPE_FLOAT64};
    PyThreadState *thread = begin_work(self, n * n_columns);
    bool room = true;
    for (size_t c = 0; room && c < n_columns; c++)
        room = column_reserve(&self->columns[c], &self->rules,
                              &(Batch){n, {0}, column_of(&views[1], c, score_type), weights});
    const bool tiled = n <= BLOCK && score_type == TYPE_FLOAT32 && views[0].strides[1] == 1 &&
                       views[1].strides[1] == sizeof(float);
    Tile tile;
    for (size_t c = 0; c < n_columns; c++) {
        Batch batch = {n, column_of(&views[0], c, TYPE_UINT8), column_of(&views[1], c, score_type), weights};
        if (tiled && c < n_columns - n_columns % TILE_COLUMNS) {
            if (c % TILE_COLUMNS == 0)
                input_fill_tile(&batch, &tile);
            batch = input_tile_column(&tile, c % TILE_COLUMNS, &batch);
        }
        if (c + 1 < n_columns)
            PREFETCH(self->columns[c + 1].table);
        if (room)
            column_count(&self->columns[c], &self->rules, &batch);
        column_trim(&self->columns[c], &self->rules);
    }
    end_work(self, thread);
    return room;
}

static PyObject *store_add(PyObject *object, PyObject *args) {
    Store *self = (Store *)object;
    PyObject *codes, *scores, *weights, *ledger;
    Py_buffer views[3] = {{0}};
    Type score_type;
    if (PyArg_ParseTuple(args, "OOOO", &codes, &scores, &weights, &ledger) &&
        view_open(&views[0], codes, 2, TYPE_UINT8, TYPE_UINT8) &&
        (score_type = view_open(&views[1], scores, 2, TYPE_FLOAT32, TYPE_FLOAT64)) &&
        (weights == Py_None || view_open(&views[2], weights, 1, TYPE_FLOAT64, TYPE_FLOAT64)) &&
        is_free(self)) {
        const Py_ssize_t *shape = views[0].shape;
        if ((size_t)shape[1] != self->rules.n_columns || views[1].shape[0] != shape[0] ||
            views[1].shape[1] != shape[1] || (views[2].obj && views[2].shape[0] != shape[0]))
            PyErr_SetString(PyExc_ValueError, "the kernel got arrays of different shapes");
        else if (add_columns(self, views, score_type))
            store_set_ledger(object, ledger, NULL);
        else
            PyErr_NoMemory();
    }
    views_release(views, 3);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *store_admit(PyObject *object, PyObject *args) {
    Store *self = (Store *)object;
    int positive, negative, ignored, score_size, fractional;
    if (!PyArg_ParseTuple(args, "iiiip", &positive, &negative, &ignored, &score_size, &fractional) ||
        !is_free(self))
        return NULL;
    self->admitted =
        (Admitted){positive, negative, ignored, self->rules.n_columns == 1 ? score_size : 0, fractional};
    Py_RETURN_NONE;
}

/* Without the owner's lock, only the GIL keeps other threads out, so it must be held throughout. */
static bool may_count(const Store *self, bool locked, size_t rows) {
#ifdef Py_GIL_DISABLED
    return locked && !self->busy && rows <= MAX_UNSLICED_ROWS;
#else
    return !self->busy && (locked ? rows <= MAX_UNSLICED_ROWS : self->open && rows < RELEASE_GIL_FROM);
#endif
}

static bool try_number(Store *self, PyObject *label, PyObject *score) {
    int overflow;
    long long value = PyLong_AsLongLongAndOverflow(label, &overflow);
    return !overflow &&
           column_try_count_one(self->columns, &self->rules, &self->admitted, value, PyFloat_AsDouble(score));
}

static bool try_arrays(Store *self, PyObject *const args[3], bool locked) {
    Argument given[3];
    int opened = 0, wanted = args[2] == Py_None ? 2 : 3;
    bool plain = self->admitted.score_size != 0;
    for (; plain && opened < wanted; opened++) {
        given[opened].view.obj = NULL;
        given[opened].view.ndim = 0;
        plain = argument_open(&given[opened], args[opened]) && arguments_agree(&given[0], &given[opened]);
    }
    bool added = plain && may_count(self, locked, given[0].n);
    if (added) {
        const Batch batch = {given[0].n, given[0].input, given[1].input,
                             wanted == 3 ? given[2].input : (Input){0}};
        PyThreadState *thread = begin_work(self, batch.n);
        added = column_try_count(self->columns, &self->rules, &self->admitted, &batch);
        end_work(self, thread);
    }
    while (opened)
        argument_release(&given[--opened]);
    return added;
}

static PyObject *try_add(Store *self, PyObject *const *args, Py_ssize_t n_args, bool locked) {
    if (n_args != 3)
        return PyErr_Format(PyExc_TypeError, "try_add takes 3 arguments");
    const bool number = PyFloat_CheckExact(args[1]) &&
                        (PyLong_CheckExact(args[0]) || PyBool_Check(args[0])) && args[2] == Py_None;
    if (!may_count(self, locked, 1) ||
        !(number ? try_number(self, args[0], args[1]) : try_arrays(self, args, locked)))
        return Py_NewRef(Py_False);
    self->open = true;
    Py_CLEAR(self->memo);
    return Py_NewRef(Py_True);
}

static PyObject *store_try_add(PyObject *self, PyObject *const *args, Py_ssize_t n_args) {
    return try_add((Store *)self, args, n_args, true);
}

static PyObject *store_try_add_unlocked(PyObject *self, PyObject *const *args, Py_ssize_t n_args) {
    return try_add((Store *)self, args, n_args, false);
}

static PyObject *store_absorb(PyObject *object, PyObject *args) {
    Store *self = (Store *)object;
    Py_ssize_t index;
    int level;
    PyObject *arrays[3];
    Py_buffer views[3] = {{0}};
    Bins others;
    Column *column;
    if (PyArg_ParseTuple(args, "niOOO", &index, &level, &arrays[0], &arrays[1], &arrays[2]) &&
        is_level(level) && bins_open(&others, views, arrays) && (column = column_at(self, index))) {
        PyThreadState *thread = begin_work(self, others.n + column->bins.n);
        bool done = column_absorb(column, &self->rules, level, &others);
        end_work(self, thread);
        Py_CLEAR(self->memo);
        if (!done)
            PyErr_NoMemory();
    }
    views_release(views, 3);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *store_read(PyObject *object, PyObject *argument) {
    Store *self = (Store *)object;
    Py_ssize_t index = PyLong_AsSsize_t(argument);
    Column *column = PyErr_Occurred() ? NULL : column_at(self, index);
    if (!column)
        return NULL;
    self->open = false;
    PyThreadState *thread = begin_work(self, column->n_waiting);
    bool done = column_settle(column, &self->rules);
    end_work(self, thread);
    if (!done)
        return PyErr_NoMemory();
    const Bins *bins = &column->bins;
    const Py_ssize_t size = (Py_ssize_t)bins->n * 8;
    self->busy = true;
    PyObject *result = Py_BuildValue("iy#y#y#dd", column->level, size ? (const char *)bins->keys : "", size,
                                     size ? (const char *)bins->positive : "", size,
                                     size ? (const char *)bins->negative : "", size,
                                     column->totals.squares[1], column->totals.squares[0]);
    self->busy = false;
    return result;
}

static PyObject *store_copy(PyObject *object, PyObject *Py_UNUSED(ignored)) {
    Store *self = (Store *)object, *twin = store_alloc(Py_TYPE(object), &self->rules);
    bool done = twin && is_free(self);
    self->open = false;
    for (size_t c = 0; done && c < self->rules.n_columns; c++)
        if (!(done = column_copy(&twin->columns[c], &self->columns[c])))
            PyErr_NoMemory();
    if (!done) {
        Py_XDECREF((PyObject *)twin);
        return NULL;
    }
    twin->admitted = self->admitted;
    store_set_ledger((PyObject *)twin, self->ledger, NULL);
    return (PyObject *)twin;
}

static PyObject *kernel_step_ap(PyObject *Py_UNUSED(module), PyObject *args) {
    int level;
    PyObject *arrays[3], *pins, *result = NULL;
    Py_buffer views[4] = {{0}};
    Bins bins;
    Bounded sums;
    if (PyArg_ParseTuple(args, "iOOOO", &level, &arrays[0], &arrays[1], &arrays[2], &pins) &&
        is_level(level) && bins_open(&bins, views, arrays) && pins_open(&views[3], pins)) {
        bool done = step_ap(&bins, &(Grid){level, (size_t)views[3].shape[0], views[3].buf}, &sums);
        result = done ? Py_BuildValue("ddd", sums.estimate, sums.lower, sums.upper) : PyErr_NoMemory();
    }
    views_release(views, 4);
    return result;
}

static PyMethodDef store_methods[] = {
    {"add", store_add, METH_VARARGS, NULL},
    {"admit", store_admit, METH_VARARGS, NULL},
    {"try_add", (PyCFunction)(void (*)(void))store_try_add, METH_FASTCALL, NULL},
    {"try_add_unlocked", (PyCFunction)(void (*)(void))store_try_add_unlocked, METH_FASTCALL, NULL},
    {"absorb", store_absorb, METH_VARARGS, NULL},
    {"read", store_read, METH_O, NULL},
    {"copy", store_copy, METH_NOARGS, NULL},
    {0},
};

static PyGetSetDef store_properties[] = {
    {"ledger", store_get_ledger, store_set_ledger, NULL, NULL},
    {"memo", store_get_memo, store_set_memo, NULL, NULL},
    {"nbytes", store_nbytes, NULL, NULL, NULL},
    {0},
};

static PyType_Slot store_slots[] = {
    {Py_tp_new, store_new},
    {Py_tp_dealloc, store_dealloc},
    {Py_tp_methods, store_methods},
    {Py_tp_getset, store_properties},
    {0},
};

static PyType_Spec store_spec = {"streampr._kernel.Store", sizeof(Store), 0, Py_TPFLAGS_DEFAULT, store_slots};
static PyMethodDef functions[] = {{"step_ap", kernel_step_ap, METH_VARARGS, NULL}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "streampr._kernel", .m_size = -1,
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__kernel(void) {
    PyObject *module = buffers_init() ? PyModule_Create(&definition) : NULL;
    PyObject *type = module ? PyType_FromSpec(&store_spec) : NULL;
    if (!type || PyModule_AddObjectRef(module, "Store", type) < 0)
        Py_CLEAR(module);
    Py_XDECREF(type);
    return module;
}
