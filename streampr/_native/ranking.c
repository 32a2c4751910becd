/* _measures/ranking.py for a batch of queries. It explains the measures, and must give the same bits.
 *
 * Only the relevant documents are sorted. The others are just counted: how many outscore or tie with each.
 */
#include "ranking.h"
#include "rounding.h"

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
/* Up to this many ties, comparing a document with all of them is quicker than a search. */
#define COMPARED 40
#define MOST_BUCKETS 4096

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
            counter above = 0, reached = 0;                                                                  \
            for (size_t i = 0; i < padded; i++) {                                                            \
                above += kept[i] > score;                                                                    \
                reached += kept[i] >= score;                                                                 \
            }                                                                                                \
            ties[t].above += (double)above;                                                                  \
            ties[t].size += (double)(reached - above);                                                       \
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

/* It never falls as the score does, and is 0 for NaN. */
INLINE int bucket_of(double score, double top, double scale, double last) {
    const double place = (top - score) * scale, capped = place > last ? last : place;
    return (int)(capped > 0 ? capped : 0);
}

VECTORISED static void find_buckets(const double *scores, size_t n, double top, double scale, double last,
                                    int *restrict buckets) {
    for (size_t i = 0; i < n; i++)
        buckets[i] = bucket_of(scores[i], top, scale, last);
}

/* What comparing does, for many ties. A table over their range of scores mostly spares the search. */
static void look_up(const Ranker *ranker, size_t n, size_t start, size_t stop) {
    const Ranker r = *ranker;
    const int last = (int)MIN(MIN(8 * n, stop - start), MOST_BUCKETS - 1);
    const double top = r.ties[0].score, span = top - r.ties[n - 1].score;
    const double scale = span > 1e-300 && span < 1e300 ? last / span : 0;
    size_t firsts[MOST_BUCKETS + 1];
    for (size_t t = 0, bucket = 0; t <= n; t++) {
        r.tie_scores[t] = t < n ? r.ties[t].score : NAN;
        for (size_t own = (size_t)(t < n ? bucket_of(r.tie_scores[t], top, scale, last) : last + 1);
             bucket <= own; bucket++)
            firsts[bucket] = t;
    }
    memset(r.tallies, 0, 2 * (n + 1) * sizeof *r.tallies);
    for (; start < stop; start += BLOCK) {
        const size_t size = MIN(stop - start, BLOCK);
        double scores[BLOCK];
        int buckets[BLOCK];
        size_t places[BLOCK];
        for (size_t i = 0; i < size; i++)
            scores[i] = score_at(&r, start + i);
        find_buckets(scores, size, top, scale, last, buckets);
        for (size_t i = 0; i < size; i++) {
            size_t t = firsts[buckets[i]];
            t += r.tie_scores[t] > scores[i];
            t += r.tie_scores[t] > scores[i];
            if (UNLIKELY(r.tie_scores[t] > scores[i])) {
                for (size_t left = n - t + 1; left > 1; left -= left / 2)
                    t += left / 2 & -(size_t)(r.tie_scores[t + left / 2 - 1] > scores[i]);
            }
            places[i] = 2 * t + (r.tie_scores[t] >= scores[i]);
        }
        for (size_t i = 0; i < size; i++)
            r.tallies[places[i]] += r.codes[start + i] < 2;
    }
    for (size_t t = 0, above = 0; t < n; above += (size_t)r.tallies[2 * t++ + 1]) {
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
    if (n > COMPARED)
        look_up(r, n, start, stop);
    for (; n && n <= COMPARED && start < stop; start += BLOCK) {
        if (r->narrow)
            compare_narrow((const float *)r->scores + start, r->codes + start, MIN(stop - start, BLOCK),
                           r->ties, n);
        else
            compare_wide((const double *)r->scores + start, r->codes + start, MIN(stop - start, BLOCK),
                         r->ties, n);
    }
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
    const Hit *hits = sort_hits(r->hits, r->spare, n_hits);
    const size_t n_ties = find_ties(r, hits, n_hits, (size_t)edges[0], (size_t)edges[1]);
    for (size_t i = 0; r->grades && i < n_known; i++)
        r->hits[i].score = i < n_hits ? hits[i].gain : r->unretrieved[(size_t)others[0] + i - n_hits];
    const size_t n_best = r->grades ? n_known : 0;
    measure_ties(r, n_ties, (double)counts[0], sort_hits(r->hits, r->spare, n_best), n_best, out);
    for (size_t i = 0; i < width; i++)
        out[i] = MIN(out[i], 1.0);
}

/* The longest stretch between these edges, or -1 unless they rise within `n`. */
static int64_t longest_stretch(const int64_t *edges, size_t stretches, size_t n) {
    int64_t most = 0;
    for (size_t i = 0; i < stretches; i++) {
        if (edges[i] < 0 || edges[i + 1] < edges[i] || edges[i + 1] > (int64_t)n)
            return -1;
        most = MAX(most, edges[i + 1] - edges[i]);
    }
    return most;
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
        sound &= !v[i].len || (uintptr_t)v[i].buf % (i == DOCUMENT_SCORES && narrow ? 4 : 8) == 0;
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
    } else if (!(hits = malloc(room * (2 * sizeof(Hit) + sizeof(Tie) + 3 * 8)))) {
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
                               .tallies = (int64_t *)(ties + room) + room};
        for (size_t q = 0; q < queries; q++)
            measure_query(&ranker, edges + q, others ? others + q : NULL, (int64_t *)v[RELEVANT].buf + 2 * q,
                          (double *)v[MEASURES].buf + q * width);
    }
    free(hits);
    views_release(v, RANKING_VIEWS);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}
