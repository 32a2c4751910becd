#ifndef STREAMPR_MATCHING_H
#define STREAMPR_MATCHING_H

#include "buffers.h"

/* `match` of _kernel.pyi. */
PyObject *kernel_match(PyObject *module, PyObject *args);

#endif
