#include "buffers.h"

static PyObject *ndarray_type, *generic_type;

bool buffers_init(void) {
    PyObject *numpy = PyImport_ImportModule("numpy");
    if (!numpy)
        return false;
    ndarray_type = PyObject_GetAttrString(numpy, "ndarray");
    generic_type = ndarray_type ? PyObject_GetAttrString(numpy, "generic") : NULL;
    Py_DECREF(numpy);
    return generic_type != NULL;
}

static Type type_of(const Py_buffer *view) {
    /* A longer format has a byte order or is unaligned. NumPy's date scalars have an axis but no strides. */
    if (!view->format || !view->format[0] || view->format[1] || (view->ndim && !view->strides))
        return TYPE_NONE;
    uintptr_t offsets = (uintptr_t)view->buf;
    for (int axis = 0; axis < view->ndim; axis++)
        offsets |= (uintptr_t)view->strides[axis];
    if (view->len && offsets & (uintptr_t)(view->itemsize - 1))
        return TYPE_NONE;
    switch (view->format[0]) {
    case '?':
    case 'B': return TYPE_UINT8;
    case 'b': return TYPE_INT8;
    case 'i':
    case 'l':
    case 'q': return view->itemsize == 8 ? TYPE_INT64 : view->itemsize == 4 ? TYPE_INT32 : TYPE_NONE;
    case 'f': return TYPE_FLOAT32;
    case 'd': return TYPE_FLOAT64;
    default: return TYPE_NONE;
    }
}

static bool open_array(Argument *argument, PyObject *object) {
    Py_buffer *view = &argument->view;
    if (PyObject_GetBuffer(object, view, PyBUF_RECORDS_RO) < 0) {
        PyErr_Clear();
        return false;
    }
    argument->input = (Input){view->buf, view->itemsize, type_of(view)};
    if (argument->input.type == TYPE_NONE)
        return false;
    for (int axis = view->ndim - 1; axis >= 0; axis--) {
        if (view->shape[axis] == 1)
            continue;
        if (argument->n == 1)
            argument->input.stride = view->strides[axis];
        else if (view->strides[axis] != argument->input.stride * (ptrdiff_t)argument->n)
            return false;
        argument->n *= (size_t)view->shape[axis];
    }
    return true;
}

bool argument_open(Argument *argument, PyObject *object) {
    argument->n = 1;
    /* Subclasses are left out, since a masked array would lose its mask. */
    if ((PyObject *)Py_TYPE(object) == ndarray_type)
        return open_array(argument, object);
    if (PyLong_CheckExact(object) || PyBool_Check(object)) {
        int overflow;
        argument->scalar.whole = PyLong_AsLongLongAndOverflow(object, &overflow);
        argument->input = (Input){(const char *)&argument->scalar, 8, TYPE_INT64};
        return !overflow;
    }
    if (PyFloat_Check(object)) {
        argument->scalar.real = PyFloat_AsDouble(object);
        argument->input = (Input){(const char *)&argument->scalar, 8, TYPE_FLOAT64};
        return true;
    }
    /* NumPy's text scalars show themselves as rows of bytes. */
    return PyObject_TypeCheck(object, (PyTypeObject *)generic_type) && open_array(argument, object) &&
           argument->view.ndim == 0;
}

bool arguments_agree(const Argument *a, const Argument *b) {
    for (int axis = 0; axis < MAX(a->view.ndim, b->view.ndim); axis++)
        if ((axis < a->view.ndim ? a->view.shape[axis] : 1) !=
            (axis < b->view.ndim ? b->view.shape[axis] : 1))
            return false;
    return true;
}

void argument_release(Argument *argument) { views_release(&argument->view, 1); }

Type view_open(Py_buffer *view, PyObject *object, int ndim, Type least, Type most) {
    if (PyObject_GetBuffer(object, view, PyBUF_RECORDS_RO) < 0)
        return TYPE_NONE;
    Type type = type_of(view);
    if (view->ndim == ndim && type >= least && type <= most)
        return type;
    PyErr_SetString(PyExc_TypeError, "the kernel got an array of the wrong type or shape");
    return TYPE_NONE;
}

static bool open_contiguous(Py_buffer *view, PyObject *object, Type type) {
    if (!view_open(view, object, 1, type, type))
        return false;
    if (view->shape[0] > 1 && view->strides[0] != view->itemsize) {
        PyErr_SetString(PyExc_TypeError, "the kernel got an array that is not contiguous");
        return false;
    }
    return true;
}

bool pins_open(Py_buffer *view, PyObject *object) { return open_contiguous(view, object, TYPE_INT64); }

bool bins_open(Bins *bins, Py_buffer views[3], PyObject *const arrays[3]) {
    for (int i = 0; i < 3; i++)
        if (!open_contiguous(&views[i], arrays[i], i ? TYPE_FLOAT64 : TYPE_INT64))
            return false;
    if (views[1].len != views[0].len || views[2].len != views[0].len) {
        PyErr_SetString(PyExc_ValueError, "the kernel got keys and weights of different lengths");
        return false;
    }
    size_t n = (size_t)views[0].shape[0];
    *bins = (Bins){n, n, views[0].buf, views[1].buf, views[2].buf};
    return true;
}

void views_release(Py_buffer *views, size_t n) {
    for (size_t i = 0; i < n; i++)
        if (views[i].obj)
            PyBuffer_Release(&views[i]);
}
