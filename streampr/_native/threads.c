/* Python's own threads and locks serve, as they exist on every platform. None of this needs the GIL. */
#include <Python.h>

#include "threads.h"

/* The caller never waits for a thread to start: one that comes too late finds no task, and just leaves. */
typedef struct {
    Task task;
    void *context;
    PyThread_type_lock lock, idle; /* `idle` is held while a helper is at work */
    size_t next, n, arrived, working, holders;
    bool failed;
} Job;

size_t threads_allowed(size_t cores) {
    const char *setting = getenv("OMP_NUM_THREADS");
    const long wanted = setting ? strtol(setting, NULL, 10) : 0;
    return MIN(wanted > 0 ? (size_t)wanted : cores, MAX_THREADS);
}

static void job_free(Job *job) {
    if (job->lock)
        PyThread_free_lock(job->lock);
    if (job->idle)
        PyThread_free_lock(job->idle);
    free(job);
}

/* These two are called with the lock. The second gives it up. */
static void work(Job *job, size_t thread) {
    while (job->next < job->n && !job->failed) {
        const size_t index = job->next++;
        PyThread_release_lock(job->lock);
        const bool done = job->task(job->context, index, thread);
        PyThread_acquire_lock(job->lock, WAIT_LOCK);
        job->failed |= !done;
    }
}

static void leave(Job *job) {
    const bool last = --job->holders == 0;
    PyThread_release_lock(job->lock);
    if (last)
        job_free(job);
}

static void help(void *argument) {
    Job *job = argument;
    PyThread_acquire_lock(job->lock, WAIT_LOCK);
    if (job->next < job->n && !job->failed) {
        if (job->working++ == 0)
            PyThread_acquire_lock(job->idle, WAIT_LOCK);
        work(job, ++job->arrived);
        if (--job->working == 0)
            PyThread_release_lock(job->idle);
    }
    leave(job);
}

static Job *job_new(size_t n, Task task, void *context) {
    Job *job = malloc(sizeof *job);
    if (!job)
        return NULL;
    *job = (Job){task, context, PyThread_allocate_lock(), PyThread_allocate_lock(), .n = n, .holders = 1};
    if (job->lock && job->idle)
        return job;
    job_free(job);
    return NULL;
}

bool threads_run(size_t threads, size_t n, Task task, void *context) {
    Job *job = threads > 1 && n > 1 ? job_new(n, task, context) : NULL;
    bool done = true;
    if (!job) {
        for (size_t index = 0; done && index < n; index++)
            done = task(context, index, 0);
        return done;
    }
    PyThread_acquire_lock(job->lock, WAIT_LOCK);
    while (job->holders < MIN(threads, n) && PyThread_start_new_thread(help, job) != (unsigned long)-1)
        job->holders++;
    work(job, 0);
    PyThread_release_lock(job->lock);
    PyThread_acquire_lock(job->idle, WAIT_LOCK);
    PyThread_release_lock(job->idle);
    PyThread_acquire_lock(job->lock, WAIT_LOCK);
    done = !job->failed;
    leave(job);
    return done;
}
