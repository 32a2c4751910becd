/* streampr._kernel: the `Store` of _histogram/store.py, and the sums that the measures need most. */
#include "coco.h"
#include "exchange.h"
#include "matching.h"
#include "moments.h"
#include "ranking.h"
#include "step_ap.h"
#include "store.h"

/* `measure` of the bins that `args` give: a level, keys, both classes' weights, the extra points and, if the
 * rows have weights, a Weighing. */
static PyObject *measure_bins(PyObject *args,
                              PyObject *(*measure)(const Bins *, const Grid *, const Weighing *)) {
    int level, whole = false;
    PyObject *arrays[3], *pins, *result = NULL;
    Py_buffer views[4] = {{0}};
    Bins bins;
    Weighing rows = {0};
    if (PyArg_ParseTuple(args, "iOOOO|(dddp)", &level, &arrays[0], &arrays[1], &arrays[2], &pins,
                         &rows.positive, &rows.typical, &rows.typical_positive, &whole) &&
        is_level(level) && bins_open(&bins, views, arrays) && points_open(&views[3], pins)) {
        rows.whole = whole;
        result = measure(&bins, &(Grid){level, (size_t)views[3].shape[0], views[3].buf}, &rows);
    }
    views_release(views, 4);
    return result;
}

static PyObject *step_ap_as_tuple(const Bins *bins, const Grid *grid, const Weighing *rows) {
    Measured found;
    const bool done = rows->positive > 0 ? weighted_ap(bins, grid, rows, &found.sums, &found.positive)
                                         : step_ap_measure(bins, grid, &found);
    return done ? Py_BuildValue("dddd", found.sums.estimate, found.sums.lower, found.sums.upper,
                                found.positive)
                : PyErr_NoMemory();
}

static PyObject *moments_as_tuple(const Bins *bins, const Grid *grid, const Weighing *Py_UNUSED(rows)) {
    const Moments found = moments_of(bins, grid);
    return Py_BuildValue("dddd", (double)found.open_bins, found.ranked, found.undecided, found.ap_variance);
}

static PyObject *kernel_step_ap(PyObject *Py_UNUSED(module), PyObject *args) {
    return measure_bins(args, step_ap_as_tuple);
}

static PyObject *kernel_moments(PyObject *Py_UNUSED(module), PyObject *args) {
    return measure_bins(args, moments_as_tuple);
}

static PyObject *kernel_bins_at_level(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer scores;
    int level;
    if (!PyArg_ParseTuple(args, "y*i", &scores, &level))
        return NULL;
    const size_t n = (size_t)scores.len / sizeof(double);
    PyObject *result = is_level(level) ? PyLong_FromSize_t(bins_at_level(scores.buf, n, level)) : NULL;
    PyBuffer_Release(&scores);
    return result;
}

static PyObject *kernel_set_cores(PyObject *Py_UNUSED(module), PyObject *argument) {
    const size_t cores = PyLong_AsSize_t(argument);
    if (PyErr_Occurred())
        return NULL;
    store_cores = MAX(cores, 1);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"step_ap", kernel_step_ap, METH_VARARGS, NULL},
    {"moments", kernel_moments, METH_VARARGS, NULL},
    {"bins_at_level", kernel_bins_at_level, METH_VARARGS, NULL},
    {"coco_ap", kernel_coco_ap, METH_VARARGS, NULL},
    {"match", kernel_match, METH_VARARGS, NULL},
    {"measure_queries", kernel_measure_queries, METH_VARARGS, NULL},
    {"sum_parts", kernel_sum_parts, METH_VARARGS, NULL},
    {"set_cores", kernel_set_cores, METH_O, NULL},
    {0},
};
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
