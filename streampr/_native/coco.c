/* The sums of _measures/coco.py, which explains them and is the reference for this. */
#include "coco.h"

/* For each threshold in turn: the sums of the estimate, the lower and the upper bound, and the hits. */
static void sum_precisions(const Bins *bins, const Bins *always, const double *needed, size_t recalls,
                           double *out) {
    double hits = 0, misses = 0, best[3] = {0, 0, 0};
    for (size_t i = 0; i < bins->n; i++) {
        hits += bins->positive[i];
        misses += bins->negative[i];
    }
    for (size_t j = 0; j < always->n; j++)
        misses += always->negative[j];
    out[0] = out[1] = out[2] = 0;
    out[3] = hits;
    while (recalls && needed[recalls - 1] > hits)
        recalls--;
    /* From the lowest score up, so that the best of the later bins is at hand. */
    for (size_t i = 0, j = 0; i < bins->n && recalls;) {
        const int64_t key = bins->keys[i];
        double p = 0, n = 0;
        do {
            p += bins->positive[i];
            n += bins->negative[i++];
        } while (i < bins->n && bins->keys[i] == key);
        for (; p > 0 && j < always->n && always->keys[j] < key; j++)
            misses -= always->negative[j];
        for (; p > 0 && j < always->n && always->keys[j] == key; j++)
            n += always->negative[j];
        misses -= n;
        if (!(p > 0))
            continue;
        const double last[3] = {hits / (hits + misses + n * p / (p + 1)), hits / (hits + misses + n),
                                hits / (hits + misses)};
        for (int side = 0; side < 3; side++)
            best[side] = MAX(best[side], last[side]);
        hits -= p;
        for (; recalls && needed[recalls - 1] > hits; recalls--) {
            const double reached = needed[recalls - 1],
                         own = reached / (reached + misses + n * (reached - hits) / (p + 1));
            out[0] += MAX(best[0], own);
            out[1] += best[1];
            out[2] += best[2];
        }
        const double first = (hits + 1) / (hits + 1 + misses + n / (p + 1));
        best[0] = MAX(best[0], first);
    }
}

PyObject *kernel_coco_ap(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *arrays[6], *result = NULL;
    Py_buffer views[9] = {{0}};
    Bins matched, always;
    if (!PyArg_ParseTuple(args, "OOOOOOy*y*w*", arrays, arrays + 1, arrays + 2, arrays + 3, arrays + 4,
                          arrays + 5, views + 6, views + 7, views + 8))
        return NULL;
    if (bins_open(&matched, views, arrays) && bins_open(&always, views + 3, arrays + 3)) {
        const uint64_t *lengths = views[6].buf;
        const size_t thresholds = (size_t)views[6].len / 8;
        bool sound = (size_t)views[8].len == 32 * thresholds &&
                     ((uintptr_t)views[6].buf | (uintptr_t)views[7].buf | (uintptr_t)views[8].buf) % 8 == 0;
        for (size_t t = 0, start = 0; sound && t < thresholds && (sound = lengths[t] <= matched.n - start);
             t++) {
            Bins part = matched;
            part.n = (size_t)lengths[t];
            part.keys += start, part.positive += start, part.negative += start;
            sum_precisions(&part, &always, views[7].buf, (size_t)views[7].len / 8,
                           (double *)views[8].buf + 4 * t);
            start += part.n;
        }
        result = sound
                     ? Py_NewRef(Py_None)
                     : PyErr_Format(PyExc_ValueError, "the kernel got bins that do not fit their thresholds");
    }
    views_release(views, 9);
    return result;
}
