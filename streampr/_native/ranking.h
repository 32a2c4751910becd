#ifndef STREAMPR_RANKING_H
#define STREAMPR_RANKING_H

#include "buffers.h"

/* `measure_queries` and `sum_parts` of _kernel.pyi. */
PyObject *kernel_measure_queries(PyObject *module, PyObject *args);
PyObject *kernel_sum_parts(PyObject *module, PyObject *args);

#endif
