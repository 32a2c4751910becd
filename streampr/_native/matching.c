/* The overlaps and the greedy matching of _measures/matching.py, which explains it and is the reference for
 * this. */
#include "matching.h"
#include "rounding.h"

enum { FALSE_ALARM, HIT, UNCOUNTED };
enum { DETECTIONS, TRUTHS, IOUS, THRESHOLDS, IGNORED, CROWDS, OUTCOMES, MATCH_VIEWS };

typedef struct {
    size_t n_pairs, n_truths, n_detections, n_ranges, n_thresholds;
    const int64_t *detections, *truths;
    const double *ious, *thresholds;
    const uint8_t *ignored, *crowds;
    uint8_t *outcomes;
} Problem;

/* The outcomes of the detection whose pairs run from `start` to `stop`. */
static void match_one(const Problem *problem, size_t start, size_t stop, uint8_t *taken) {
    const Problem p = *problem;
    const size_t width = p.n_ranges * p.n_thresholds;
    uint8_t *outcomes = p.outcomes + (size_t)p.detections[start] * width;
    for (size_t range = 0, place = 0; range < p.n_ranges; range++) {
        for (size_t t = 0; t < p.n_thresholds; t++, place++) {
            /* The best so far among the truths that count, and among the ignored ones. */
            double least[2] = {p.thresholds[t], p.thresholds[t]};
            int64_t best[2] = {-1, -1};
            for (size_t i = start; i < stop; i++) {
                const size_t truth = (size_t)p.truths[i], side = p.ignored[truth * p.n_ranges + range] != 0;
                if (p.ious[i] >= least[side] && !taken[truth * width + place]) {
                    least[side] = p.ious[i];
                    best[side] = p.truths[i];
                }
            }
            const int64_t chosen = best[best[0] < 0];
            outcomes[place] = chosen < 0 ? FALSE_ALARM : best[0] < 0 ? UNCOUNTED : HIT;
            if (chosen >= 0)
                taken[(size_t)chosen * width + place] = !p.crowds[chosen];
        }
    }
}

static bool pairs_are_sound(const Problem *p, const Py_buffer *views) {
    const size_t sizes[MATCH_VIEWS] = {8 * p->n_pairs,
                                       8 * p->n_pairs,
                                       8 * p->n_pairs,
                                       8 * p->n_thresholds,
                                       p->n_truths * p->n_ranges,
                                       p->n_truths,
                                       p->n_detections * p->n_ranges * p->n_thresholds};
    for (int i = 0; i < MATCH_VIEWS; i++)
        if ((size_t)views[i].len != sizes[i] ||
            (i <= THRESHOLDS && views[i].len && (uintptr_t)views[i].buf % 8))
            return false;
    for (size_t i = 0; i < p->n_pairs; i++)
        if ((uint64_t)p->detections[i] >= p->n_detections || (uint64_t)p->truths[i] >= p->n_truths)
            return false;
    return true;
}

PyObject *kernel_match(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer v[MATCH_VIEWS];
    if (!PyArg_ParseTuple(args, "y*y*y*y*y*y*w*", v, v + 1, v + 2, v + 3, v + 4, v + 5, v + 6))
        return NULL;
    Problem p = {.n_pairs = (size_t)v[IOUS].len / 8,
                 .n_truths = (size_t)v[CROWDS].len,
                 .n_thresholds = (size_t)v[THRESHOLDS].len / 8,
                 .detections = v[DETECTIONS].buf,
                 .truths = v[TRUTHS].buf,
                 .ious = v[IOUS].buf,
                 .thresholds = v[THRESHOLDS].buf,
                 .ignored = v[IGNORED].buf,
                 .crowds = v[CROWDS].buf,
                 .outcomes = v[OUTCOMES].buf};
    p.n_ranges = (size_t)v[IGNORED].len / MAX(p.n_truths, 1);
    p.n_detections = (size_t)v[OUTCOMES].len / MAX(p.n_ranges * p.n_thresholds, 1);
    uint8_t *taken = NULL;
    if (!pairs_are_sound(&p, v))
        PyErr_SetString(PyExc_ValueError, "the kernel got pairs that do not fit their boxes");
    else if (!(taken = calloc(p.n_truths * p.n_ranges + 1, p.n_thresholds + 1)))
        PyErr_NoMemory();
    for (size_t start = 0, stop = 0; taken && start < p.n_pairs; start = stop) {
        while (stop < p.n_pairs && p.detections[stop] == p.detections[start])
            stop++;
        match_one(&p, start, stop, taken);
    }
    free(taken);
    views_release(v, MATCH_VIEWS);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

/* A box is four values, `n` apart: left, top, width and height. */
INLINE double iou_of(const double *a, size_t n_a, const double *b, size_t n_b, bool crowd) {
    const double right_a = a[0] + a[2 * n_a], right_b = b[0] + b[2 * n_b];
    const double bottom_a = a[n_a] + a[3 * n_a], bottom_b = b[n_b] + b[3 * n_b];
    const double width = MIN(right_a, right_b) - MAX(a[0], b[0]),
                 height = MIN(bottom_a, bottom_b) - MAX(a[n_a], b[n_b]);
    if (!(MIN(width, height) > 0))
        return 0;
    const double common = unfused_product(width, height), area = unfused_product(a[2 * n_a], a[3 * n_a]);
    return common / (crowd ? area : area + unfused_product(b[2 * n_b], b[3 * n_b]) - common);
}

PyObject *kernel_close_pairs(PyObject *Py_UNUSED(module), PyObject *args) {
    enum { OURS, THEIRS, ORDER, FIRST, COUNTS, SORTED, FOUND, IS_CROWD, PAIR_VIEWS };
    Py_buffer v[PAIR_VIEWS];
    double least;
    if (!PyArg_ParseTuple(args, "y*y*y*y*y*y*w*y*d", v, v + 1, v + 2, v + 3, v + 4, v + 5, v + 6, v + 7,
                          &least))
        return NULL;
    const size_t n = (size_t)v[ORDER].len / 8, n_ours = (size_t)v[OURS].len / 32,
                 n_theirs = (size_t)v[IS_CROWD].len;
    const size_t room = (size_t)v[FOUND].len / 24;
    bool sound = v[FIRST].len == v[ORDER].len && v[COUNTS].len == v[ORDER].len &&
                 (size_t)v[THEIRS].len == 32 * n_theirs && (size_t)v[SORTED].len == 8 * n_theirs;
    for (int i = 0; i < IS_CROWD; i++)
        sound &= !v[i].len || (uintptr_t)v[i].buf % 8 == 0;
    const uint64_t *order = v[ORDER].buf, *first = v[FIRST].buf, *counts = v[COUNTS].buf,
                   *sorted = v[SORTED].buf;
    double *found = v[FOUND].buf;
    size_t close = 0;
    for (size_t i = 0; sound && i < n; i++) {
        sound = order[i] < n_ours && first[i] <= n_theirs && counts[i] <= n_theirs - first[i] &&
                counts[i] <= room - close;
        for (uint64_t j = first[i]; sound && j < first[i] + counts[i] && (sound = sorted[j] < n_theirs);
             j++) {
            const double iou = iou_of((const double *)v[OURS].buf + order[i], n_ours,
                                      (const double *)v[THEIRS].buf + sorted[j], n_theirs,
                                      ((const uint8_t *)v[IS_CROWD].buf)[sorted[j]]);
            found[close] = (double)i;
            found[room + close] = (double)sorted[j];
            found[2 * room + close] = iou;
            close += iou >= least;
        }
    }
    views_release(v, PAIR_VIEWS);
    return sound ? PyLong_FromSize_t(close)
                 : PyErr_Format(PyExc_ValueError, "the kernel got boxes that do not fit their pairs");
}
