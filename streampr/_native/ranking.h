#ifndef STREAMPR_RANKING_H
#define STREAMPR_RANKING_H

#include "buffers.h"

/* `measure_queries` of _kernel.pyi. */
PyObject *kernel_measure_queries(PyObject *module, PyObject *args);

#endif
