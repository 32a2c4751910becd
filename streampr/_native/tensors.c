/* torch's CPU tensors, described by DLPack. A NumPy view of one costs more than counting a short batch.
 *
 * A tensor comes as itself where torch has DLPack's exchange API (version 1.2), and otherwise as the
 * capsule of to_dlpack(). The structures are those of the DLPack specification, major version 1.
 */
#include "buffers.h"

enum { DLPACK_HOST = 1 };
enum { DLPACK_INT = 0, DLPACK_UINT = 1, DLPACK_FLOAT = 2, DLPACK_BFLOAT = 4, DLPACK_BOOL = 6 };

typedef struct {
    char *data;
    int32_t device_type, device_id, ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides; /* in values */
    uint64_t byte_offset;
} Description;

typedef struct {
    uint32_t major, minor;
    void *previous;
    void (*unused[3])(void);
    int (*describe)(void *tensor, Description *description);
} Exchange;

static PyObject *tensor_type, *is_negated;
static const Exchange *exchange;

static void find_torch(void) {
    PyObject *torch = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
    PyObject *type = torch ? PyObject_GetAttrString(torch, "Tensor") : NULL;
    PyObject *method = type ? PyObject_GetAttrString(type, "is_neg") : NULL;
    PyObject *capsule = method ? PyObject_GetAttrString(type, "__dlpack_c_exchange_api__") : NULL;
    const Exchange *found = capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    PyErr_Clear();
    if (method) {
        exchange = found && found->major == 1 && found->describe ? found : NULL;
        is_negated = method;
        tensor_type = Py_NewRef(type);
    }
    Py_XDECREF(capsule);
    Py_XDECREF(type);
}

static Type tensor_type_of(const Description *tensor) {
    static const Type types[][4] = {
        [DLPACK_INT] = {TYPE_INT8, TYPE_INT16, TYPE_INT32, TYPE_INT64},
        [DLPACK_UINT] = {TYPE_UINT8, TYPE_UINT16, TYPE_UINT32},
        [DLPACK_FLOAT] = {TYPE_NONE, TYPE_FLOAT16, TYPE_FLOAT32, TYPE_FLOAT64},
        [DLPACK_BFLOAT] = {TYPE_NONE, TYPE_BFLOAT16},
        [DLPACK_BOOL] = {TYPE_UINT8},
    };
    for (int size = 0; size < 4; size++)
        if (tensor->bits == 8 << size && tensor->code <= DLPACK_BOOL && tensor->lanes == 1)
            return types[tensor->code][size];
    return TYPE_NONE;
}

static bool read_description(Array *array, const Description *tensor) {
    array->type = tensor_type_of(tensor);
    if (tensor->device_type != DLPACK_HOST || array->type == TYPE_NONE || !tensor->data ||
        tensor->ndim > MAX_AXES || (tensor->ndim && !tensor->strides))
        return false;
    array->data = tensor->data + tensor->byte_offset;
    array->ndim = tensor->ndim;
    for (int axis = 0; axis < tensor->ndim; axis++) {
        array->shape[axis] = (ptrdiff_t)tensor->shape[axis];
        array->strides[axis] = (ptrdiff_t)tensor->strides[axis] * (tensor->bits / 8);
    }
    return true;
}

bool tensor_open(Array *array, PyObject *object) {
    if (PyCapsule_IsValid(object, "dltensor"))
        return read_description(array, PyCapsule_GetPointer(object, "dltensor"));
    if (!tensor_type)
        find_torch();
    /* A subclass may hold its values anywhere. */
    if (!exchange || (PyObject *)Py_TYPE(object) != tensor_type)
        return false;
    Description tensor;
    bool plain = exchange->describe(object, &tensor) == 0 && read_description(array, &tensor);
    if (plain && tensor.code == DLPACK_FLOAT) {
        /* The imaginary part of a conjugate is negated only when torch reads it, which DLPack cannot say. */
        PyObject *negated = PyObject_CallFunctionObjArgs(is_negated, object, NULL);
        plain = negated == Py_False;
        Py_XDECREF(negated);
    }
    if (!plain)
        PyErr_Clear();
    return plain;
}
