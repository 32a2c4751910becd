/* The sums of _measures/coco.py, which explains them and is the reference for this. */
#include "coco.h"
#include "stretches.h"

/* The sums of the estimate, the lower and the upper bound, and the hits. */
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

static Bins bins_of_class(Bins all, const int64_t *edges, size_t column) {
    const int64_t start = edges[column];
    return (Bins){.n = (size_t)(edges[column + 1] - start),
                  .keys = all.keys + start,
                  .positive = all.positive + start,
                  .negative = all.negative + start};
}

PyObject *kernel_coco_ap(PyObject *Py_UNUSED(module), PyObject *args) {
    enum { MATCHED_EDGES = 6, FALSE_EDGES, NEEDED, SUMS, COCO_VIEWS };
    PyObject *arrays[6], *result = NULL;
    Py_buffer v[COCO_VIEWS] = {{0}};
    Bins matched, always;
    if (!PyArg_ParseTuple(args, "y*OOOy*OOOy*w*", v + MATCHED_EDGES, arrays, arrays + 1, arrays + 2,
                          v + FALSE_EDGES, arrays + 3, arrays + 4, arrays + 5, v + NEEDED, v + SUMS))
        return NULL;
    if (bins_open(&matched, v, arrays) && bins_open(&always, v + 3, arrays + 3)) {
        const size_t columns = (size_t)v[SUMS].len / 32, classes = (size_t)MAX(v[FALSE_EDGES].len / 8, 1) - 1;
        bool sound = classes && columns % classes == 0 && (size_t)v[MATCHED_EDGES].len == 8 * (columns + 1);
        for (int i = MATCHED_EDGES; i < COCO_VIEWS; i++)
            sound &= view_is_aligned(v + i, 8);
        sound = sound && longest_stretch(v[MATCHED_EDGES].buf, columns, matched.n) >= 0 &&
                longest_stretch(v[FALSE_EDGES].buf, classes, always.n) >= 0;
        for (size_t c = 0; sound && c < columns; c++) {
            const size_t own = c / (columns / classes), recalls = (size_t)v[NEEDED].len / 8 / classes;
            const Bins bins = bins_of_class(matched, v[MATCHED_EDGES].buf, c),
                       others = bins_of_class(always, v[FALSE_EDGES].buf, own);
            sum_precisions(&bins, &others, (const double *)v[NEEDED].buf + own * recalls, recalls,
                           (double *)v[SUMS].buf + 4 * c);
        }
        result = sound ? Py_NewRef(Py_None)
                       : PyErr_Format(PyExc_ValueError, "the kernel got bins that do not fit their columns");
    }
    views_release(v, COCO_VIEWS);
    return result;
}
