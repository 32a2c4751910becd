#ifndef STREAMPR_COCO_H
#define STREAMPR_COCO_H

#include "buffers.h"

/* `coco_ap` of _kernel.pyi. */
PyObject *kernel_coco_ap(PyObject *module, PyObject *args);

#endif
