/* streampr._kernel: the `Store` of _histogram/store.py, and the sums of step AP. */
#include "step_ap.h"
#include "store.h"

static PyObject *kernel_step_ap(PyObject *Py_UNUSED(module), PyObject *args) {
    int level;
    PyObject *arrays[3], *pins, *result = NULL;
    Py_buffer views[4] = {{0}};
    Bins bins;
    Bounded sums;
    if (PyArg_ParseTuple(args, "iOOOO", &level, &arrays[0], &arrays[1], &arrays[2], &pins) &&
        is_level(level) && bins_open(&bins, views, arrays) && points_open(&views[3], pins)) {
        bool done = step_ap(&bins, &(Grid){level, (size_t)views[3].shape[0], views[3].buf}, &sums);
        result = done ? Py_BuildValue("ddd", sums.estimate, sums.lower, sums.upper) : PyErr_NoMemory();
    }
    views_release(views, 4);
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
