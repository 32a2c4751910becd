#ifndef STREAMPR_MATCHING_H
#define STREAMPR_MATCHING_H

#include "buffers.h"

/* `close_pairs` and `match` of _kernel.pyi. */
PyObject *kernel_close_pairs(PyObject *module, PyObject *args);
PyObject *kernel_match(PyObject *module, PyObject *args);

#endif
