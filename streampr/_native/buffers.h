/* Python's numbers, arrays and tensors, viewed where they lie. */
#ifndef STREAMPR_BUFFERS_H
#define STREAMPR_BUFFERS_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "input.h"

#define MAX_AXES 8

/* Aligned values in native byte order, with strides in bytes. `data` is NULL for None. */
typedef struct {
    const char *data;
    Type type;
    int ndim;
    ptrdiff_t shape[MAX_AXES], strides[MAX_AXES];
    Py_buffer view;
    union {
        int64_t whole;
        double real;
    } scalar;
} Array;

/* Looks up NumPy's types. False means that an exception is set. */
bool buffers_init(void);

/* False, with no exception and nothing to release, unless each is None, a number, a plain array, or a
 * plain tensor in the host's memory. This may let other threads run. */
bool arrays_open(Array *arrays, PyObject *const *objects, size_t n);
void arrays_release(Array *arrays, size_t n);
/* Whether the shapes are equal but for axes of length 1 at the end. */
bool arrays_agree(const Array *a, const Array *b);
/* Whether one stride walks through the axes from `first` on. If so, that stride and the number of steps. */
bool array_walk(const Array *array, int first, Input *input, size_t *n);

/* In tensors.c. False, with no exception, for anything but a plain tensor in the host's memory. */
bool tensor_open(Array *array, PyObject *object);

/* Borrow contiguous arrays, the three of one length. False means that an exception is set. */
bool bins_open(Bins *bins, Py_buffer views[3], PyObject *const arrays[3]);
bool points_open(Py_buffer *view, PyObject *object);
void views_release(Py_buffer *views, size_t n);

#endif
