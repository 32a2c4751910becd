/* Tasks shared among threads that last for one call. No pool is kept, so a fork has nothing to lose. */
#ifndef STREAMPR_THREADS_H
#define STREAMPR_THREADS_H

#include "compiler.h"

#define MAX_THREADS 16

/* `thread` is 0 for the caller's thread, and less than `threads` for the others. */
typedef bool (*Task)(void *context, size_t index, size_t thread);

/* How many threads may be used: OMP_NUM_THREADS, or else `cores`. The caller holds the GIL. */
size_t threads_allowed(size_t cores);
/* Runs tasks 0 to n - 1, or stops at one that returns false. Threads that cannot start are done without. */
bool threads_run(size_t threads, size_t n, Task task, void *context);

#endif
