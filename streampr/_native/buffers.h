/* Python objects as `Input` and `Bins`, through the buffer protocol. */
#ifndef STREAMPR_BUFFERS_H
#define STREAMPR_BUFFERS_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "input.h"

/* One argument of update(). It starts as zeros, and ends with argument_release(). */
typedef struct {
    Py_buffer view;
    union {
        int64_t whole;
        double real;
    } scalar;
    Input input;
    size_t n;
} Argument;

/* Looks up NumPy's types. False means that an exception is set. */
bool buffers_init(void);

/* False, with no exception, unless it is a number or a plain array that one stride walks through. */
bool argument_open(Argument *argument, PyObject *object);
bool arguments_agree(const Argument *a, const Argument *b);
void argument_release(Argument *argument);

/* A view with `ndim` axes and a type from `least` to `most`. TYPE_NONE means that an exception is set. */
Type view_open(Py_buffer *view, PyObject *object, int ndim, Type least, Type most);
/* Borrows three contiguous arrays of one length. False means that an exception is set. */
bool bins_open(Bins *bins, Py_buffer views[3], PyObject *const arrays[3]);
bool pins_open(Py_buffer *view, PyObject *object);
void views_release(Py_buffer *views, size_t n);

#endif
