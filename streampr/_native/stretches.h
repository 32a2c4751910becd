/* Checks of flat arrays that edges cut into stretches: images, queries, columns. */
#ifndef STREAMPR_STRETCHES_H
#define STREAMPR_STRETCHES_H

#include "buffers.h"

INLINE bool view_is_aligned(const Py_buffer *view, size_t size) {
    return !view->len || (uintptr_t)view->buf % size == 0;
}

/* The longest stretch between these edges, or -1 unless they rise within `n`. */
INLINE int64_t longest_stretch(const int64_t *edges, size_t stretches, size_t n) {
    int64_t most = 0;
    for (size_t i = 0; i < stretches; i++) {
        if (edges[i] < 0 || edges[i + 1] < edges[i] || edges[i + 1] > (int64_t)n)
            return -1;
        most = MAX(most, edges[i + 1] - edges[i]);
    }
    return most;
}

#endif
