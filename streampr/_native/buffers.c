#include "buffers.h"

static PyObject *ndarray_type, *generic_type, *dtype_name;
/* The dtype that ml_dtypes gives NumPy, once an array of it has come. */
static PyObject *bfloat16;

bool buffers_init(void) {
    PyObject *numpy = PyImport_ImportModule("numpy");
    if (!numpy)
        return false;
    ndarray_type = PyObject_GetAttrString(numpy, "ndarray");
    generic_type = ndarray_type ? PyObject_GetAttrString(numpy, "generic") : NULL;
    dtype_name = generic_type ? PyUnicode_InternFromString("dtype") : NULL;
    Py_DECREF(numpy);
    return dtype_name != NULL;
}

static Type type_of(const Py_buffer *view) {
    /* A longer format has a byte order or is unaligned. NumPy's date scalars have an axis but no strides. */
    if (!view->format || !view->format[0] || view->format[1] || (view->ndim && !view->strides))
        return TYPE_NONE;
    switch (view->format[0]) {
    case '?':
    case 'B': return TYPE_UINT8;
    case 'b': return TYPE_INT8;
    case 'h': return TYPE_INT16;
    case 'H': return TYPE_UINT16;
    case 'i':
    case 'l':
    case 'q': return view->itemsize == 8 ? TYPE_INT64 : view->itemsize == 4 ? TYPE_INT32 : TYPE_NONE;
    case 'I':
    case 'L': return view->itemsize == 4 ? TYPE_UINT32 : TYPE_NONE;
    case 'e': return TYPE_FLOAT16;
    case 'f': return TYPE_FLOAT32;
    case 'd': return TYPE_FLOAT64;
    default: return TYPE_NONE;
    }
}

/* With `by_name`, also if it is the first such array. */
static bool is_bfloat16(PyObject *array, bool by_name) {
    PyObject *dtype = PyObject_GetAttr(array, dtype_name);
    PyObject *name = dtype && by_name && !bfloat16 ? PyObject_Str(dtype) : NULL;
    if (name && PyUnicode_CompareWithASCIIString(name, "bfloat16") == 0)
        bfloat16 = Py_NewRef(dtype);
    const bool found = dtype && dtype == bfloat16;
    Py_XDECREF(name);
    Py_XDECREF(dtype);
    return found;
}

static bool open_buffer(Array *array, PyObject *object, bool is_array) {
    Py_buffer *view = &array->view;
    /* The buffer protocol has no format for bfloat16. */
    if (!(is_array && bfloat16 && is_bfloat16(object, false)) &&
        PyObject_GetBuffer(object, view, PyBUF_RECORDS_RO) == 0) {
        array->type = type_of(view);
    } else {
        PyErr_Clear();
        array->type = TYPE_BFLOAT16;
        if (!is_array || !is_bfloat16(object, true) || PyObject_GetBuffer(object, view, PyBUF_STRIDES) < 0) {
            PyErr_Clear();
            return false;
        }
    }
    /* NumPy's text scalars show themselves as rows of bytes. */
    if (array->type == TYPE_NONE || view->ndim > (is_array ? MAX_AXES : 0))
        return false;
    array->data = view->buf;
    array->ndim = view->ndim;
    for (int axis = 0; axis < view->ndim; axis++) {
        array->shape[axis] = view->shape[axis];
        array->strides[axis] = view->strides[axis];
    }
    return true;
}

static bool is_aligned(const Array *array) {
    uintptr_t offsets = (uintptr_t)array->data;
    for (int axis = 0; axis < array->ndim; axis++)
        offsets |= (uintptr_t)array->strides[axis];
    return array->data && !(offsets & (type_size(array->type) - 1));
}

static bool open_array(Array *array, PyObject *object) {
    array->view.obj = NULL;
    array->ndim = 0;
    array->type = TYPE_NONE;
    array->data = object == Py_None ? NULL : (const char *)&array->scalar;
    if (object == Py_None)
        return true;
    /* Subclasses are left out, since a masked array would lose its mask. */
    if ((PyObject *)Py_TYPE(object) == ndarray_type)
        return open_buffer(array, object, true) && is_aligned(array);
    if (PyLong_CheckExact(object) || PyBool_Check(object)) {
        int overflow;
        array->scalar.whole = PyLong_AsLongLongAndOverflow(object, &overflow);
        array->type = TYPE_INT64;
        return !overflow;
    }
    if (PyFloat_Check(object)) {
        array->scalar.real = PyFloat_AsDouble(object);
        array->type = TYPE_FLOAT64;
        return true;
    }
    const bool is_scalar = PyObject_TypeCheck(object, (PyTypeObject *)generic_type);
    return (is_scalar ? open_buffer(array, object, false) : tensor_open(array, object)) && is_aligned(array);
}

bool arrays_open(Array *arrays, PyObject *const *objects, size_t n) {
    for (size_t i = 0; i < n; i++) {
        if (!open_array(&arrays[i], objects[i])) {
            arrays_release(arrays, i + 1);
            return false;
        }
    }
    return true;
}

void arrays_release(Array *arrays, size_t n) {
    for (size_t i = 0; i < n; i++)
        views_release(&arrays[i].view, 1);
}

bool arrays_agree(const Array *a, const Array *b) {
    for (int axis = 0; axis < MAX(a->ndim, b->ndim); axis++)
        if ((axis < a->ndim ? a->shape[axis] : 1) != (axis < b->ndim ? b->shape[axis] : 1))
            return false;
    return true;
}

bool array_walk(const Array *array, int first, Input *input, size_t *n) {
    *input = (Input){array->data, (ptrdiff_t)type_size(array->type), array->type};
    *n = 1;
    for (int axis = array->ndim - 1; axis >= first; axis--) {
        if (array->shape[axis] == 1)
            continue;
        if (*n == 1)
            input->stride = array->strides[axis];
        else if (*n && array->strides[axis] != input->stride * (ptrdiff_t)*n)
            return false;
        *n *= (size_t)array->shape[axis];
    }
    return true;
}

static bool open_contiguous(Py_buffer *view, PyObject *object, Type type) {
    if (PyObject_GetBuffer(object, view, PyBUF_RECORDS_RO) < 0)
        return false;
    if (view->ndim == 1 && type_of(view) == type && (view->shape[0] < 2 || view->strides[0] == 8) &&
        (!view->len || (uintptr_t)view->buf % 8 == 0))
        return true;
    PyErr_SetString(PyExc_TypeError,
                    "the kernel got an array of the wrong type, or one that is not contiguous");
    return false;
}

bool points_open(Py_buffer *view, PyObject *object) { return open_contiguous(view, object, TYPE_INT64); }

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
