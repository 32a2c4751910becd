#include "bins.h"

static bool resize(Bins *bins, size_t capacity) {
    if (capacity > SIZE_MAX / 32)
        return false;
    int64_t *keys = realloc(bins->keys, capacity * sizeof *keys);
    bins->keys = keys ? keys : bins->keys;
    double *positive = realloc(bins->positive, capacity * sizeof *positive);
    bins->positive = positive ? positive : bins->positive;
    double *negative = realloc(bins->negative, capacity * sizeof *negative);
    bins->negative = negative ? negative : bins->negative;
    bool done = keys && positive && negative;
    bins->capacity = done ? capacity : MIN(capacity, bins->capacity);
    return done;
}

bool bins_reserve(Bins *bins, size_t capacity) {
    return capacity <= bins->capacity || resize(bins, capacity);
}

void bins_trim(Bins *bins) {
    if (bins->capacity > bins->n + bins->n / 32 + 1)
        resize(bins, bins->n + bins->n / 64 + 1);
}

void bins_free(Bins *bins) {
    free(bins->keys);
    free(bins->positive);
    free(bins->negative);
    *bins = (Bins){0};
}

static void move(Bins *to, size_t at, const Bins *from, size_t start, size_t n) {
    if (n) {
        memmove(to->keys + at, from->keys + start, n * sizeof *to->keys);
        memmove(to->positive + at, from->positive + start, n * sizeof *to->positive);
        memmove(to->negative + at, from->negative + start, n * sizeof *to->negative);
    }
}

bool bins_copy(Bins *bins, const Bins *source) {
    if (!bins_reserve(bins, source->n))
        return false;
    move(bins, 0, source, 0, source->n);
    bins->n = source->n;
    return true;
}

static void merge_few(Bins *bins, Bins *others) {
    size_t fresh = 0;
    for (size_t j = 0; j < others->n; j++) {
        size_t at = lower_bound(bins->keys, bins->n, others->keys[j]);
        if (at < bins->n && bins->keys[at] == others->keys[j]) {
            bins->positive[at] += others->positive[j];
            bins->negative[at] += others->negative[j];
        } else {
            move(others, fresh++, others, j, 1);
        }
    }
    size_t end = bins->n;
    bins->n += fresh;
    for (; fresh; fresh--) {
        size_t at = lower_bound(bins->keys, end, others->keys[fresh - 1]);
        move(bins, at + fresh, bins, at, end - at);
        move(bins, at + fresh - 1, others, fresh - 1, 1);
        end = at;
    }
}

/* Fills the array from its far end, then closes the gap that equal keys have left. */
static void merge_many(Bins *bins, const Bins *others) {
    const Bins mine = *bins, theirs = *others;
    size_t i = mine.n, j = theirs.n, total = i + j, out = total;
    while (i && j) {
        int64_t a = mine.keys[i - 1], b = theirs.keys[j - 1];
        bool take_a = a >= b, take_b = b >= a;
        out--;
        mine.keys[out] = MAX(a, b);
        mine.positive[out] = kept_if(take_a, mine.positive[i - 1]) + kept_if(take_b, theirs.positive[j - 1]);
        mine.negative[out] = kept_if(take_a, mine.negative[i - 1]) + kept_if(take_b, theirs.negative[j - 1]);
        i -= take_a;
        j -= take_b;
    }
    move(bins, 0, others, 0, j);
    move(bins, i + j, bins, out, total - out);
    bins->n = i + j + total - out;
}

bool bins_merge(Bins *bins, Bins *others) {
    if (!bins_reserve(bins, bins->n + others->n))
        return false;
    if (others->n < bins->n / 16)
        merge_few(bins, others);
    else if (others->n)
        merge_many(bins, others);
    return true;
}

/* A radix sort on just the bits in which the keys differ. Returns whichever array holds the result. */
static Row *sort_rows(Row *rows, Row *spare, size_t n) {
    if (n <= 32) {
        for (size_t i = 1, j; i < n; i++) {
            Row row = rows[i];
            for (j = i; j && rows[j - 1].ordinal > row.ordinal; j--)
                rows[j] = rows[j - 1];
            rows[j] = row;
        }
        return rows;
    }
    const uint64_t sign = UINT64_C(1) << 63;
    const int width = n >= 1024 ? 10 : 8;
    const size_t digits = (size_t)1 << width;
    uint64_t varying = 0;
    for (size_t i = 0; i < n; i++)
        varying |= (uint64_t)(rows[i].ordinal ^ rows[0].ordinal);
    for (int shift = 0; shift < 64;) {
        if (!(varying >> shift & 1)) {
            shift++;
            continue;
        }
        size_t starts[1024], total = 0;
        memset(starts, 0, digits * sizeof *starts);
        for (size_t i = 0; i < n; i++)
            starts[((uint64_t)rows[i].ordinal ^ sign) >> shift & (digits - 1)]++;
        for (size_t digit = 0; digit < digits; digit++) {
            size_t count = starts[digit];
            starts[digit] = total;
            total += count;
        }
        for (size_t i = 0; i < n; i++)
            spare[starts[((uint64_t)rows[i].ordinal ^ sign) >> shift & (digits - 1)]++] = rows[i];
        Row *sorted = spare;
        spare = rows;
        rows = sorted;
        shift += width;
    }
    return rows;
}

/* Collects ascending keys into bins. The last bin stays in registers until its key has passed. */
typedef struct {
    Bins bins;
    int64_t key;
    double positive, negative;
} Collector;

INLINE void collect(Collector *to, int64_t key, double positive, double negative) {
    bool same = key == to->key && to->bins.n;
    to->bins.n += !same;
    to->bins.keys[to->bins.n - 1] = to->key = key;
    to->bins.positive[to->bins.n - 1] = to->positive = kept_if(same, to->positive) + positive;
    to->bins.negative[to->bins.n - 1] = to->negative = kept_if(same, to->negative) + negative;
}

bool bins_add_rows(Bins *bins, const Grid *grid, Row *rows, size_t n) {
    for (size_t start = 0; grid->level && start < n; start += BLOCK) {
        int64_t ordinals[BLOCK], keys[BLOCK];
        size_t size = MIN(n - start, BLOCK);
        for (size_t i = 0; i < size; i++)
            ordinals[i] = rows[start + i].ordinal;
        grid_keys(grid, ordinals, keys, size);
        for (size_t i = 0; i < size; i++)
            rows[start + i].ordinal = keys[i];
    }
    /* One block is first the sort's spare rows, then the three arrays of their bins. */
    char *block = malloc(n * 24);
    if (!block)
        return false;
    if (sort_rows(rows, (Row *)block, n) != rows)
        memcpy(rows, block, n * sizeof *rows);
    Collector sorted = {{0, n, (int64_t *)block, (double *)block + n, (double *)block + 2 * n}, 0, 0, 0};
    for (size_t i = 0; i < n; i++) {
        int64_t bits = bits_of(rows[i].weight);
        double weight = from_bits(bits & INT64_MAX);
        collect(&sorted, rows[i].ordinal, kept_if(bits >= 0, weight), kept_if(bits < 0, weight));
    }
    Bins others = sorted.bins;
    bool done = bins_merge(bins, &others);
    free(block);
    return done;
}

void bins_coarsen(Bins *bins, const Grid *grid) {
    const Bins fine = *bins;
    Collector coarse = {fine, 0, 0, 0};
    coarse.bins.n = 0;
    for (size_t start = 0; start < fine.n; start += BLOCK) {
        int64_t keys[BLOCK];
        size_t size = MIN(fine.n - start, BLOCK);
        grid_keys(grid, fine.keys + start, keys, size);
        for (size_t i = 0; i < size; i++)
            collect(&coarse, keys[i], fine.positive[start + i], fine.negative[start + i]);
    }
    bins->n = coarse.bins.n;
}

VECTORISED static double sum_of(const double *counts, size_t n) {
    double lanes[32] = {0}, sum = 0;
    size_t i = 0;
    for (; i + 32 <= n; i += 32)
        for (size_t lane = 0; lane < 32; lane++)
            lanes[lane] += counts[i + lane];
    for (size_t lane = 0; lane < 32; lane++)
        sum += lanes[lane] + (i + lane < n ? counts[i + lane] : 0);
    return sum;
}

void bins_fold(const Bins *bins, int64_t ordinal, Bins *few) {
    const size_t at = lower_bound(bins->keys, bins->n, ordinal);
    const size_t start = at - MIN(at, FOLDED_BINS / 2), stop = MIN(at + FOLDED_BINS / 2, bins->n);
    move(few, 0, bins, start, few->n = stop - start);
    if (few->n) {
        few->positive[0] += sum_of(bins->positive, start);
        few->negative[0] += sum_of(bins->negative, start);
        few->positive[few->n - 1] += sum_of(bins->positive + stop, bins->n - stop);
        few->negative[few->n - 1] += sum_of(bins->negative + stop, bins->n - stop);
    }
}
