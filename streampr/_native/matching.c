/* `match` of _measures/matching.py, which explains it and is the reference for this. */
#include "matching.h"
#include "rounding.h"
#include "stretches.h"

#define RANGES 4
#define MOST_THRESHOLDS 100

enum { FATE_UNCOUNTED, FATE_FALSE, FATE_MATCHED };
/* The views before CROWDS, and HITS, have items of eight bytes. */
enum {
    OUR_EDGES,
    THEIR_EDGES,
    OUR_CLASSES,
    THEIR_CLASSES,
    OUR_BOXES,
    THEIR_BOXES,
    IOUS,
    OUR_SCORES,
    THRESHOLDS,
    CAPS,
    CROWDS,
    IGNORED,
    HITS,
    FATES,
    OUTCOMES,
    MATCH_VIEWS
};

/* The detections or the truths. A box is four values, `n` apart: left, top, width and height. */
typedef struct {
    size_t n;
    const int64_t *edges, *classes;
    const double *boxes;
} Objects;

/* A detection with its score, or a truth with its IoU. */
typedef struct {
    double value;
    size_t index;
} Entry;

/* A class within one image: its detections so far, and its first truth plus one, or 0. */
typedef struct {
    int64_t ranked;
    size_t first;
} Class;

typedef struct {
    Objects ours, theirs;
    size_t n_classes, n_caps, n_thresholds;
    /* `ious` is NULL where boxes give them. */
    const double *ious, *scores, *thresholds;
    const int64_t *caps;
    const uint8_t *crowds, *ignored;
    int64_t *hits;
    uint8_t *fates, *outcomes;
    /* Room for one image. `next` chains the truths of a class as `first` starts them. */
    Class *classes;
    Entry *order, *nearby;
    size_t *next;
    uint8_t *taken;
} Matcher;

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

static int best_first(const void *first, const void *second) {
    const Entry *a = first, *b = second;
    const int by_value = (a->value < b->value) - (a->value > b->value);
    return by_value ? by_value : (a->index > b->index) - (a->index < b->index);
}

/* Lets a detection choose among the truths in `near`, which count from the image's first, `left`. */
INLINE void choose_truths(const Matcher *m, size_t detection, size_t left, size_t n_near, size_t range) {
    const size_t width = m->n_thresholds, place = range * m->ours.n + detection;
    uint8_t *restrict outcomes = m->outcomes + place * width;
    double best[MOST_THRESHOLDS];
    size_t chosen[MOST_THRESHOLDS], reached = 0;
    uint8_t merits[MOST_THRESHOLDS];
    for (size_t i = 0; i < n_near; i++) {
        const Entry truth = m->nearby[i];
        const uint8_t *taken = m->taken + (truth.index * RANGES + range) * width;
        const uint8_t merit = m->ignored[range * m->theirs.n + left + truth.index] ? 1 : 2;
        for (; reached < width && m->thresholds[reached] <= truth.value; reached++)
            merits[reached] = 0;
        for (size_t t = 0; t < reached && m->thresholds[t] <= truth.value; t++)
            if (!taken[t] && (merit > merits[t] || (merit == merits[t] && truth.value >= best[t])))
                merits[t] = merit, best[t] = truth.value, chosen[t] = truth.index;
    }
    memset(outcomes, m->fates[place] == FATE_FALSE ? CODE_NEGATIVE : CODE_SKIPPED, width);
    for (size_t t = 0; t < reached; t++) {
        if (merits[t]) {
            outcomes[t] = merits[t] == 2 ? CODE_POSITIVE : CODE_SKIPPED;
            m->taken[(chosen[t] * RANGES + range) * width + t] = !m->crowds[left + chosen[t]];
            m->fates[place] = FATE_MATCHED;
        }
    }
}

INLINE void count_hits(const Matcher *m, size_t detection, int64_t rank) {
    const size_t width = m->n_thresholds, first = (size_t)m->ours.classes[detection] * (m->n_caps - 1);
    for (size_t cap = 0; cap < m->n_caps - 1; cap++)
        for (size_t t = 0; rank < m->caps[cap] && t < width; t++)
            m->hits[(first + cap) * width + t] += m->outcomes[detection * width + t] == CODE_POSITIVE;
}

static void match_image(const Matcher *matcher, size_t image, const double *ious) {
    const Matcher m = *matcher;
    const size_t top = (size_t)m.ours.edges[image], n_ours = (size_t)m.ours.edges[image + 1] - top;
    const size_t left = (size_t)m.theirs.edges[image], n_theirs = (size_t)m.theirs.edges[image + 1] - left;
    bool in_order = true;
    for (size_t i = 0; i < n_ours; i++) {
        m.order[i] = (Entry){m.scores[top + i], top + i};
        m.classes[m.ours.classes[top + i]] = (Class){0, 0};
        in_order &= !i || m.scores[top + i - 1] >= m.scores[top + i];
    }
    if (!in_order)
        qsort(m.order, n_ours, sizeof(Entry), best_first);
    for (size_t j = n_theirs; j--;) {
        Class *own = m.classes + m.theirs.classes[left + j];
        m.next[j] = own->first;
        own->first = j + 1;
    }
    memset(m.taken, 0, n_theirs * RANGES * m.n_thresholds);

    for (size_t i = 0; i < n_ours; i++) {
        const size_t detection = m.order[i].index;
        Class *own = m.classes + m.ours.classes[detection];
        const int64_t rank = own->ranked++;
        if (rank >= m.caps[m.n_caps - 1]) {
            for (size_t range = 0; range < RANGES; range++)
                m.fates[range * m.ours.n + detection] = FATE_UNCOUNTED;
            continue;
        }
        size_t n_near = 0;
        for (size_t link = own->first; link; link = m.next[link - 1]) {
            const size_t j = link - 1;
            const double iou = ious ? ious[(detection - top) * n_theirs + j]
                                    : iou_of(m.ours.boxes + detection, m.ours.n, m.theirs.boxes + left + j,
                                             m.theirs.n, m.crowds[left + j]);
            m.nearby[n_near] = (Entry){iou, j};
            n_near += iou >= m.thresholds[0];
        }
        for (size_t range = 0; n_near && range < RANGES; range++)
            choose_truths(&m, detection, left, n_near, range);
        if (n_near)
            count_hits(&m, detection, rank);
    }
}

static bool objects_fit(Objects objects, size_t images, size_t classes) {
    bool fit = longest_stretch(objects.edges, images, objects.n) >= 0;
    for (size_t i = 0; i < objects.n; i++)
        fit &= (uint64_t)objects.classes[i] < classes;
    return fit;
}

static bool views_fit(const Matcher *m, const Py_buffer *v, size_t images, bool boxed) {
    if (!m->n_caps || !m->n_thresholds || m->n_thresholds > MOST_THRESHOLDS || m->n_classes > INT32_MAX)
        return false;
    const size_t n = m->ours.n, truths = m->theirs.n, edges = 8 * (images + 1), any = SIZE_MAX;
    const size_t sizes[MATCH_VIEWS] = {[OUR_EDGES] = edges,
                                       [THEIR_EDGES] = edges,
                                       [OUR_CLASSES] = 8 * n,
                                       [THEIR_CLASSES] = 8 * truths,
                                       [OUR_BOXES] = boxed ? 32 * n : any,
                                       [THEIR_BOXES] = boxed ? 32 * truths : any,
                                       [IOUS] = any,
                                       [OUR_SCORES] = 8 * n,
                                       [THRESHOLDS] = 8 * m->n_thresholds,
                                       [CAPS] = 8 * m->n_caps,
                                       [CROWDS] = truths,
                                       [IGNORED] = RANGES * truths,
                                       [HITS] = 8 * m->n_classes * (m->n_caps - 1) * m->n_thresholds,
                                       [FATES] = RANGES * n,
                                       [OUTCOMES] = RANGES * n * m->n_thresholds};
    for (int i = 0; i < MATCH_VIEWS; i++)
        if ((sizes[i] != any && sizes[i] != (size_t)v[i].len) ||
            ((i < CROWDS || i == HITS) && !view_is_aligned(v + i, 8)))
            return false;
    if (!objects_fit(m->ours, images, m->n_classes) || !objects_fit(m->theirs, images, m->n_classes))
        return false;
    double pairs = 0;
    for (size_t i = 0; i < images; i++)
        pairs += (double)(m->ours.edges[i + 1] - m->ours.edges[i]) *
                 (double)(m->theirs.edges[i + 1] - m->theirs.edges[i]);
    return boxed || 8 * pairs == (double)v[IOUS].len;
}

PyObject *kernel_match(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer v[MATCH_VIEWS];
    int boxed;
    Py_ssize_t classes;
    if (!PyArg_ParseTuple(args, "y*y*y*y*y*y*y*y*y*y*y*y*w*w*w*pn", v, v + 1, v + 2, v + 3, v + 4, v + 5,
                          v + 6, v + 7, v + 8, v + 9, v + 10, v + 11, v + 12, v + 13, v + 14, &boxed,
                          &classes))
        return NULL;
    Matcher m = {
        .ours = {(size_t)v[OUR_SCORES].len / 8, v[OUR_EDGES].buf, v[OUR_CLASSES].buf, v[OUR_BOXES].buf},
        .theirs = {(size_t)v[CROWDS].len, v[THEIR_EDGES].buf, v[THEIR_CLASSES].buf, v[THEIR_BOXES].buf},
        .n_thresholds = (size_t)v[THRESHOLDS].len / 8,
        .n_classes = (size_t)classes,
        .n_caps = (size_t)v[CAPS].len / 8,
        .ious = boxed ? NULL : v[IOUS].buf,
        .scores = v[OUR_SCORES].buf,
        .thresholds = v[THRESHOLDS].buf,
        .caps = v[CAPS].buf,
        .crowds = v[CROWDS].buf,
        .ignored = v[IGNORED].buf,
        .hits = v[HITS].buf,
        .fates = v[FATES].buf,
        .outcomes = v[OUTCOMES].buf};
    const size_t images = (size_t)MAX(v[OUR_EDGES].len / 8, 1) - 1;
    if (!views_fit(&m, v, images, boxed)) {
        PyErr_SetString(PyExc_ValueError, "the kernel got objects that do not fit their images");
    } else {
        const size_t most_ours = (size_t)longest_stretch(m.ours.edges, images, m.ours.n) + 1,
                     most_theirs = (size_t)longest_stretch(m.theirs.edges, images, m.theirs.n) + 1;
        m.classes = calloc(m.n_classes + 1, sizeof(Class));
        m.order = calloc(most_ours, sizeof(Entry));
        m.nearby = calloc(most_theirs, sizeof(Entry));
        m.next = calloc(most_theirs, sizeof(size_t));
        m.taken = calloc(most_theirs, RANGES * m.n_thresholds + 1);
        if (!(m.classes && m.order && m.nearby && m.next && m.taken))
            PyErr_NoMemory();
    }
    for (size_t i = 0, pairs = 0; i < images && !PyErr_Occurred(); i++) {
        match_image(&m, i, m.ious ? m.ious + pairs : NULL);
        pairs += (size_t)(m.ours.edges[i + 1] - m.ours.edges[i]) *
                 (size_t)(m.theirs.edges[i + 1] - m.theirs.edges[i]);
    }
    free(m.classes), free(m.order), free(m.nearby), free(m.next), free(m.taken);
    views_release(v, MATCH_VIEWS);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}
