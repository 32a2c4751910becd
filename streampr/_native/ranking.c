/* _measures/ranking.py for a batch of queries. It explains the measures, and must give the same bits.
 *
 * All that matters of the other documents is how many outscore or tie with each relevant one.
 */
#include "ranking.h"
#include "rounding.h"
#include "sort.h"
#include "stretches.h"

#include <math.h>

enum {
    CODES,
    DOCUMENT_SCORES,
    GRADES,
    EDGES,
    UNRETRIEVED,
    UNRETRIEVED_EDGES,
    KS,
    DISCOUNTS,
    RELEVANT,
    MEASURES,
    RANKING_VIEWS
};
/* Up to this many ties, comparing each document with all of them is quicker than sorting or searching. */
#define COMPARED 24
#define FEW_HITS 8
#define FEW_DOUBTS 8

static const double RECALLS[] = {0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1};

typedef struct {
    double score, gain;
} Hit;

/* The documents of one score, of which `hits` are relevant. */
typedef struct {
    double score, gain, hits, above, size;
} Tie;

/* A sum that is rounded once, as math.fsum's is. */
typedef struct {
    double sum, lost;
} Sum;

INLINE void sum_add(Sum *to, double term) {
    const double sum = to->sum + term, part = sum - to->sum;
    to->lost += (to->sum - (sum - part)) + (term - part);
    to->sum = sum;
}

INLINE double sum_value(Sum sum) { return sum.sum + sum.lost; }

/* Best first. Returns whichever array holds the result. */
static Hit *sort_hits(Hit *hits, Hit *spare, size_t n) {
    if (n <= FEW_HITS) {
        /* Counting needs no branch that could be mispredicted. */
        for (size_t i = 0; i < n; i++)
            spare[i] = hits[i];
        for (size_t i = 0; i < n; i++) {
            size_t place = 0;
            for (size_t j = 0; j < n; j++)
                place += j < i ? hits[j].score >= hits[i].score : hits[j].score > hits[i].score;
            spare[place] = hits[i];
        }
        return spare;
    }
    for (size_t width = 1; width < n; width *= 2) {
        for (size_t start = 0; start < n; start += 2 * width) {
            const size_t middle = MIN(start + width, n), stop = MIN(middle + width, n);
            size_t i = start, j = middle, out = start;
            while (i < middle && j < stop) {
                const bool second = hits[j].score > hits[i].score;
                spare[out++] = hits[i + ((j - i) & -(size_t)second)];
                i += !second;
                j += second;
            }
            for (size_t k = i < middle ? i : j; out < stop; k++)
                spare[out++] = hits[k];
        }
        Hit *sorted = spare;
        spare = hits;
        hits = sorted;
    }
    return hits;
}

/* Adds a block's documents to each tie: those that outscore it, and those that share its score. */
#define DEFINE_COMPARE(name, type, counter)                                                                  \
    VECTORISED static void name(const type *scores, const uint8_t *codes, size_t n, Tie *ties,               \
                                size_t n_ties) {                                                             \
        type kept[BLOCK];                                                                                    \
        const size_t padded = (n + 15) / 16 * 16;                                                            \
        for (size_t i = 0; i < n; i++) {                                                                     \
            const type score = scores[i];                                                                    \
            kept[i] = codes[i] < 2 ? score : (type)NAN;                                                      \
        }                                                                                                    \
        for (size_t i = n; i < padded; i++)                                                                  \
            kept[i] = (type)NAN;                                                                             \
        for (size_t t = 0; t < n_ties; t++) {                                                                \
            const type score = (type)ties[t].score;                                                          \
            counter both = 0;                                                                                \
            for (size_t i = 0; i < padded; i++)                                                              \
                both += kept[i] > score ? 1 : kept[i] == score ? 2 * BLOCK : 0;                              \
            ties[t].above += (double)(both & (2 * BLOCK - 1));                                               \
            ties[t].size += (double)(both / (2 * BLOCK));                                                    \
        }                                                                                                    \
    }

DEFINE_COMPARE(compare_narrow, float, int32_t)
DEFINE_COMPARE(compare_wide, double, int64_t)

typedef struct {
    const uint8_t *codes;
    const void *scores;
    bool narrow;
    const double *grades, *unretrieved, *ks, *discounts;
    size_t n_ks, last_rank;
    Hit *hits, *spare;
    Tie *ties;
    double *tie_scores;
    int64_t *tallies;
    int32_t *keys, *spare_keys;
} Ranker;

INLINE double score_at(const Ranker *r, size_t i) {
    return r->narrow ? ((const float *)r->scores)[i] : ((const double *)r->scores)[i];
}

/* The sum of the discounts from the rank after `above` to the rank `last`. */
INLINE double discounted(const Ranker *r, double above, double last) {
    const double most = (double)r->last_rank;
    return r->discounts[(size_t)MIN(last, most)] - r->discounts[(size_t)MIN(above, most)];
}

static size_t find_hits(const Ranker *r, size_t start, size_t stop) {
    size_t n = 0;
    for (const uint8_t *code = r->codes + start; (code = memchr(code, 1, (size_t)(r->codes + stop - code)));
         code++) {
        const size_t i = (size_t)(code - r->codes);
        r->hits[n++] = (Hit){score_at(r, i), r->grades ? r->grades[i] : 1};
    }
    return n;
}

/* Keys rise as scores fall, and both zeros have the same. */
INLINE int32_t sort_key(float score) {
    const int32_t bits = narrow_bits_of(score), size = bits & INT32_MAX;
    return bits < 0 ? size : -size;
}

/* Best first. Without grades, float32 scores need no payload, and sort several times as fast. */
static const Hit *sorted_hits(const Ranker *r, size_t n) {
    if (r->grades || !r->narrow || n <= FEW_HITS)
        return sort_hits(r->hits, r->spare, n);
    for (size_t i = 0; i < n; i++)
        r->keys[i] = sort_key((float)r->hits[i].score);
    sort_integers(r->keys, n, r->spare_keys);
    for (size_t i = 0; i < n; i++)
        r->hits[i].score = r->keys[i] < 0 ? from_narrow_bits(-r->keys[i]) : -from_narrow_bits(r->keys[i]);
    return r->hits;
}

VECTORISED static void find_keys(const Ranker *ranker, size_t start, size_t n, int32_t *restrict keys) {
    const Ranker r = *ranker;
    for (size_t i = 0; i < n; i++) {
        const int32_t key = sort_key(r.narrow ? ((const float *)r.scores)[start + i]
                                              : (float)((const double *)r.scores)[start + i]);
        keys[i] = r.codes[start + i] < 2 ? key : INT32_MAX;
    }
}

static void place_by_comparing(const Ranker *r, Tie *ties, size_t n_ties, size_t start, size_t stop) {
    for (size_t t = 0; t < n_ties; t++)
        ties[t].above = ties[t].size = 0;
    for (; n_ties && start < stop; start += BLOCK) {
        const size_t size = MIN(stop - start, BLOCK);
        if (r->narrow)
            compare_narrow((const float *)r->scores + start, r->codes + start, size, ties, n_ties);
        else
            compare_wide((const double *)r->scores + start, r->codes + start, size, ties, n_ties);
    }
}

/* Sorts the scores as float32. The ties then search in step, so that none waits for another. False if
 * rounding has left too many of them in doubt. */
static bool place_by_sorting(const Ranker *r, size_t n_ties, size_t start, size_t stop) {
    int32_t *keys = r->keys, *own = r->spare_keys;
    int64_t *above = r->tallies;
    const size_t n = stop - start;
    find_keys(r, start, n, keys);
    sort_integers(keys, n, r->spare_keys);
    for (size_t t = 0; t < n_ties; t++)
        own[t] = sort_key((float)r->ties[t].score), above[t] = 0;
    for (int64_t left = (int64_t)n; left > 1; left -= left / 2)
        for (size_t t = 0; t < n_ties; t++)
            above[t] += left / 2 & -(int64_t)(keys[above[t] + left / 2 - 1] < own[t]);
    for (size_t t = 0, doubts = 0; t < n_ties; t++) {
        int64_t end = above[t] + 1;
        while (end < (int64_t)n && keys[end] == own[t])
            end++;
        r->ties[t].above = (double)above[t];
        r->ties[t].size = (double)(end - above[t]);
        if (!r->narrow && r->ties[t].size != r->ties[t].hits) {
            if (++doubts > FEW_DOUBTS)
                return false;
            place_by_comparing(r, r->ties + t, 1, start, stop);
        }
    }
    return true;
}

/* For float64. Here a block's documents search the ties. */
static void place_by_searching(const Ranker *ranker, size_t n_ties, size_t start, size_t stop) {
    const Ranker r = *ranker;
    for (size_t t = 0; t <= n_ties; t++)
        r.tie_scores[t] = t < n_ties ? r.ties[t].score : NAN;
    memset(r.tallies, 0, 2 * (n_ties + 1) * sizeof *r.tallies);
    for (; start < stop; start += BLOCK) {
        const double *scores = (const double *)r.scores + start;
        const size_t size = MIN(stop - start, BLOCK);
        size_t places[BLOCK];
        memset(places, 0, size * sizeof *places);
        for (size_t left = n_ties + 1; left > 1; left -= left / 2)
            for (size_t i = 0; i < size; i++)
                places[i] += left / 2 & -(size_t)(r.tie_scores[places[i] + left / 2 - 1] > scores[i]);
        for (size_t i = 0; i < size; i++)
            r.tallies[2 * places[i] + (r.tie_scores[places[i]] >= scores[i])] += r.codes[start + i] < 2;
    }
    for (size_t t = 0, above = 0; t < n_ties; above += (size_t)r.tallies[2 * t++ + 1]) {
        above += (size_t)r.tallies[2 * t];
        r.ties[t].above = (double)above;
        r.ties[t].size = (double)r.tallies[2 * t + 1];
    }
}

static size_t find_ties(const Ranker *r, const Hit *hits, size_t n_hits, size_t start, size_t stop) {
    size_t n = 0;
    for (size_t i = 0, first = 0; i < n_hits; first = i) {
        Sum gain = {0, 0};
        do
            sum_add(&gain, hits[i++].gain);
        while (i < n_hits && hits[i].score == hits[first].score);
        r->ties[n++] = (Tie){hits[first].score, sum_value(gain), (double)(i - first), 0, 0};
    }
    if (n <= (r->narrow ? COMPARED : COMPARED / 2))
        place_by_comparing(r, r->ties, n, start, stop);
    else if (!place_by_sorting(r, n, start, stop))
        place_by_searching(r, n, start, stop);
    return n;
}

/* The chance that the top k hold a relevant document, and its mean reciprocal rank, as k rises. */
typedef struct {
    double place, none, reciprocal;
} FirstHit;

static void extend_first_hit(FirstHit *first, const Tie *tie, double k) {
    for (; first->none > 0 && tie->above + first->place < k; first->place++) {
        const double left = tie->size - first->place;
        first->reciprocal += first->none * tie->hits / left / (tie->above + first->place + 1);
        first->none = unfused_product(first->none, (left - tie->hits) / left);
    }
}

/* `best` has the known grades in its scores, highest first. Without it, and beyond it, all are 1. */
static void measure_ties(const Ranker *r, size_t n_ties, double relevant, const Hit *best, size_t n_best,
                         double *out) {
    const Tie *ties = r->ties;
    double *later = out + 12 + 2 * r->n_ks, hits = 0;
    Sum precisions = {0, 0}, gains = {0, 0}, ideal = {0, 0};
    FirstHit first = {0, n_ties > 0, 0};
    for (size_t place = 0, t = 0, known = 0; place <= r->n_ks; place++) {
        const double k = place < r->n_ks ? r->ks[place] : INFINITY;
        for (; t < n_ties && ties[t].above + ties[t].size <= k; t++) {
            const Tie tie = ties[t];
            hits += tie.hits;
            sum_add(&precisions, tie.hits * hits / (tie.above + tie.size));
            if (place < r->n_ks)
                sum_add(&gains,
                        unfused_product(tie.gain / tie.size, discounted(r, tie.above, tie.above + tie.size)));
        }
        extend_first_hit(&first, ties, k);
        if (place == r->n_ks)
            break;
        double in_top = hits, precision = sum_value(precisions), gain = sum_value(gains);
        if (t < n_ties && ties[t].above < k) {
            const Tie cut = ties[t];
            const double share = unfused_product(cut.hits / cut.size, k - cut.above);
            in_top += share;
            precision += share * (hits + cut.hits) / (cut.above + cut.size);
            gain += unfused_product(cut.gain / cut.size, discounted(r, cut.above, k));
        }
        for (; known < n_best && (double)known < k; known++)
            sum_add(&ideal,
                    unfused_product(best[known].score, discounted(r, (double)known, (double)known + 1)));
        const double most = sum_value(ideal) + discounted(r, (double)known, MIN(k, relevant));
        out[12 + 2 * place] = in_top / k;
        out[13 + 2 * place] = in_top / relevant;
        later[2 + 4 * place] = precision / relevant;
        later[3 + 4 * place] = gain / most;
        later[4 + 4 * place] = n_ties ? 1 - first.none : 0;
        later[5 + 4 * place] = first.reciprocal;
    }
    out[0] = sum_value(precisions) / relevant;
    later[0] = first.reciprocal;

    double highest = 0, in_top = hits;
    int tenths = 10;
    for (size_t t = n_ties; t--; hits -= ties[t].hits) {
        const Tie tie = ties[t];
        for (const double recall = hits / relevant; RECALLS[tenths] > recall; tenths--)
            out[1 + tenths] = highest;
        highest = MAX(highest, hits / (tie.above + tie.size));
        if (relevant < tie.above + tie.size)
            in_top = hits - tie.hits + unfused_product(tie.hits / tie.size, MAX(relevant - tie.above, 0));
    }
    for (; tenths >= 0; tenths--)
        out[1 + tenths] = highest;
    later[1] = in_top / relevant;
}

/* `counts` has the query's relevant documents, or -1 for those that it shows; and gets those retrieved. */
static void measure_query(const Ranker *r, const int64_t edges[2], const int64_t *others, int64_t counts[2],
                          double *out) {
    const size_t n_hits = find_hits(r, (size_t)edges[0], (size_t)edges[1]);
    const size_t n_known = n_hits + (others ? (size_t)(others[1] - others[0]) : 0), width = 14 + 6 * r->n_ks;
    counts[0] = counts[0] < 0 ? (int64_t)n_known : counts[0];
    counts[1] = (int64_t)n_hits;
    memset(out, 0, width * sizeof *out);
    if (!counts[0] || counts[0] < (int64_t)n_known)
        return;
    const Hit *hits = sorted_hits(r, n_hits);
    const size_t n_ties = find_ties(r, hits, n_hits, (size_t)edges[0], (size_t)edges[1]);
    for (size_t i = 0; r->grades && i < n_known; i++)
        r->hits[i].score = i < n_hits ? hits[i].gain : r->unretrieved[(size_t)others[0] + i - n_hits];
    const size_t n_best = r->grades ? n_known : 0;
    measure_ties(r, n_ties, (double)counts[0], sort_hits(r->hits, r->spare, n_best), n_best, out);
    for (size_t i = 0; i < width; i++)
        out[i] = MIN(out[i], 1.0);
}

PyObject *kernel_measure_queries(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer v[RANKING_VIEWS];
    if (!PyArg_ParseTuple(args, "y*y*y*y*y*y*y*y*w*w*", v, v + 1, v + 2, v + 3, v + 4, v + 5, v + 6, v + 7,
                          v + 8, v + 9))
        return NULL;
    size_t words[RANKING_VIEWS], n = (size_t)v[CODES].len;
    const bool narrow = (size_t)v[DOCUMENT_SCORES].len == 4 * n;
    bool sound = true;
    for (int i = DOCUMENT_SCORES; i < RANKING_VIEWS; i++) {
        words[i] = (size_t)v[i].len / 8;
        sound &= view_is_aligned(v + i, i == DOCUMENT_SCORES && narrow ? 4 : 8);
    }
    const size_t queries = words[RELEVANT] / 2, width = 14 + 6 * words[KS];
    const int64_t *edges = v[EDGES].buf, *others = words[UNRETRIEVED_EDGES] ? v[UNRETRIEVED_EDGES].buf : NULL;
    sound = sound && (narrow || words[DOCUMENT_SCORES] == n) && (!words[GRADES] || words[GRADES] >= n) &&
            words[EDGES] == queries + 1 && (!others || words[UNRETRIEVED_EDGES] == queries + 1) &&
            words[DISCOUNTS] && words[MEASURES] == queries * width;
    for (size_t i = 0; sound && i < words[KS]; i++)
        sound = ((const double *)v[KS].buf)[i] >= 1;
    const int64_t retrieved = sound ? longest_stretch(edges, queries, n) : -1;
    const int64_t unretrieved = sound && others ? longest_stretch(others, queries, words[UNRETRIEVED]) : 0;
    const size_t room = (size_t)(retrieved + unretrieved + 1);
    Hit *hits = NULL;
    if (retrieved < 0 || unretrieved < 0) {
        PyErr_SetString(PyExc_ValueError, "the kernel got queries that do not fit their documents");
    } else if (!(hits = malloc(room * (2 * sizeof(Hit) + sizeof(Tie) + 4 * 8)))) {
        PyErr_NoMemory();
    } else {
        Tie *ties = (Tie *)(hits + 2 * room);
        const Ranker ranker = {.codes = v[CODES].buf,
                               .scores = v[DOCUMENT_SCORES].buf,
                               .narrow = narrow,
                               .grades = words[GRADES] ? v[GRADES].buf : NULL,
                               .unretrieved = v[UNRETRIEVED].buf,
                               .ks = v[KS].buf,
                               .discounts = v[DISCOUNTS].buf,
                               .n_ks = words[KS],
                               .last_rank = words[DISCOUNTS] - 1,
                               .hits = hits,
                               .spare = hits + room,
                               .ties = ties,
                               .tie_scores = (double *)(ties + room),
                               .tallies = (int64_t *)(ties + room) + room,
                               .keys = (int32_t *)(ties + room) + 6 * room,
                               .spare_keys = (int32_t *)(ties + room) + 7 * room};
        for (size_t q = 0; q < queries; q++)
            measure_query(&ranker, edges + q, others ? others + q : NULL, (int64_t *)v[RELEVANT].buf + 2 * q,
                          (double *)v[MEASURES].buf + q * width);
    }
    free(hits);
    views_release(v, RANKING_VIEWS);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

/* `_sum_parts` of _measures/means.py. */
VECTORISED static void sum_parts(const double *values, size_t rows, size_t width, double *restrict sums) {
    for (; rows--; values += width) {
        for (size_t i = 0; i < width; i++) {
            const double first = values[i] * 0x1p43, second = (first - floor(first)) * 0x1p43;
            sums[i] += floor(first);
            sums[width + i] += floor(second);
            sums[2 * width + i] += floor((second - floor(second)) * 0x1p42);
            sums[3 * width + i] += ceil(first * values[i]);
        }
    }
}

PyObject *kernel_sum_parts(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer v[2];
    if (!PyArg_ParseTuple(args, "y*w*", v, v + 1))
        return NULL;
    const size_t width = (size_t)v[1].len / 32;
    const bool sound = width && view_is_aligned(v, 8) && view_is_aligned(v + 1, 8);
    if (sound)
        sum_parts(v[0].buf, (size_t)v[0].len / 8 / width, width, v[1].buf);
    views_release(v, 2);
    return sound ? Py_NewRef(Py_None) : PyErr_Format(PyExc_ValueError, "the kernel got no room for its sums");
}
