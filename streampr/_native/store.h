/* The `Store` of _histogram/store.py. store.c has the type and its queries, and store_add.c takes rows. */
#ifndef STREAMPR_STORE_H
#define STREAMPR_STORE_H

#include "buffers.h"
#include "columns.h"

/* Below this much work, getting the GIL back would cost more than other threads gain. */
#define RELEASE_GIL_FROM 16384

typedef enum { ADMITS_NOTHING, ADMITS_BINARY, ADMITS_MULTICLASS, ADMITS_MULTILABEL } Admits;

typedef struct {
    PyObject_HEAD Columns columns;
    Admits admits;
    Admitted admitted;
    PyObject *ledger, *memo;
    uint64_t tries;
    bool busy;
    bool open; /* to try_add_unlocked */
} Store;

typedef struct {
    PyThreadState *thread;
    size_t threads;
} Work;

extern PyType_Spec store_spec;
/* The threads to use if OMP_NUM_THREADS does not say. */
extern size_t store_cores;

/* The owner holds a lock. If it does not, this keeps a second thread out of memory that is changing. */
bool store_is_free(Store *self);
Work store_begin(Store *self, size_t work);
void store_end(Store *self, Work work);
int store_set_ledger(PyObject *self, PyObject *ledger, void *closure);

PyObject *store_add(PyObject *self, PyObject *args);
PyObject *store_add_keyed(PyObject *self, PyObject *args);
PyObject *store_admit(PyObject *self, PyObject *args);
PyObject *store_try_add(PyObject *self, PyObject *const *args, Py_ssize_t n_args);
PyObject *store_try_add_unlocked(PyObject *self, PyObject *const *args, Py_ssize_t n_args);
PyObject *store_try_add_channels(PyObject *self, PyObject *const *args, Py_ssize_t n_args);
PyObject *store_try_add_keyed(PyObject *self, PyObject *args);

bool is_level(int level);

#endif
