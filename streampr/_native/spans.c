/* The table layout for dense scores: choosing the spans, and reading their counts back as bins. */
#include "notches.h"

typedef struct {
    int64_t from, to; /* notches, both included, in either order */
    double rows;      /* the share of all rows that they hold */
    double gain;      /* that, less the price of the notches */
} Stretch;

static int64_t notches_in(const Stretch *stretch) {
    return stretch->rows > 0 ? MAX(stretch->from, stretch->to) - MIN(stretch->from, stretch->to) + 1 : 0;
}

/* Neighbouring bins of one span, taken together. */
typedef struct {
    int span;
    Stretch stretch;
} Piece;

/* Cuts the bins into pieces of at most `reach` notches, which keeps the search short. Bins count a little
 * beside their weight, which may be skewed. */
static size_t cut_pieces(const Bins *bins, int level, const Stretch *allowed, int64_t reach, Piece *pieces,
                         double *at_zero) {
    const Bins all = *bins;
    double total = 0;
    for (size_t i = 0; i < all.n; i++)
        total += all.positive[i] + all.negative[i];
    const double per_weight = 0.9 / MAX(total, 1e-300), per_bin = 0.1 / (double)all.n;
    size_t n = 0;
    for (size_t i = 0, start; (start = i) < all.n;) {
        const Notch first = notch_of(all.keys[i], level);
        int64_t last = first.index;
        double weight = 0;
        for (; i < all.n; i++) {
            Notch notch = notch_of(all.keys[i], level);
            if (notch.span != first.span || notch.index < allowed->from || notch.index > allowed->to ||
                llabs(notch.index - first.index) > reach || notch.index >> 32 != first.index >> 32)
                break;
            last = notch.index;
            weight += all.positive[i] + all.negative[i];
        }
        if (i > start)
            pieces[n++] = (Piece){
                first.span, {first.index, last, weight * per_weight + (double)(i - start) * per_bin, 0}};
        else if (all.keys[i++] == 0)
            *at_zero = (all.positive[start] + all.negative[start]) * per_weight;
    }
    return n;
}

/* For each span, the run of pieces that gains most when a notch costs `price`: Kadane's method. */
static void best_stretches(const Piece *pieces, size_t n, double price, Stretch *best) {
    Stretch runs[SPANS] = {{0}};
    memset(best, 0, sizeof runs);
    for (size_t i = 0; i < n; i++) {
        Stretch next = pieces[i].stretch, *run = &runs[pieces[i].span];
        next.gain = next.rows - price * (double)notches_in(&next);
        double joined = run->gain + next.rows - price * (double)llabs(next.to - run->to);
        if (run->rows > 0 && joined > next.gain && next.to >> 32 == run->to >> 32)
            next = (Stretch){run->from, next.to, run->rows + next.rows, joined};
        *run = next;
        if (run->gain > best[pieces[i].span].gain)
            best[pieces[i].span] = *run;
    }
}

/* The stretches that hold most rows within `budget` notches. Returns the notches left, or -1 if they hold
 * few. */
static int64_t choose(const Bins *bins, int level, const Stretch *allowed, int64_t budget, Stretch *best) {
    Piece *pieces = malloc(bins->n * sizeof *pieces);
    if (!pieces)
        return -1;
    double at_zero = 0;
    size_t n = cut_pieces(bins, level, allowed, MIN(budget / 64, 256), pieces, &at_zero);
    int64_t left = -1;
    /* At first the whole budget costs as much as sending one row in fifty the slow way. */
    for (double price = 0.02 / (double)budget; left < 0; price *= 2) {
        best_stretches(pieces, n, price, best);
        double rows = at_zero;
        left = budget;
        for (int w = 0; w < SPANS; w++) {
            rows += best[w].rows;
            left -= notches_in(&best[w]);
        }
        if (!(rows > 0.5)) {
            left = -1;
            break;
        }
    }
    free(pieces);
    return left;
}

/* A pin splits an open bin, so the rows of that notch cannot share counters. */
static size_t pinned_slot(const Spans *spans, const Grid *grid, size_t pin) {
    int64_t ordinal = grid->pins[pin];
    return notch_of(ordinal, grid->level).span & 1 ? NO_SLOT : span_slot(spans, ordinal, grid->level);
}

bool spans_is_pinned(const Spans *spans, const Grid *grid, size_t slot, int64_t ordinal) {
    size_t next = lower_bound(grid->pins, grid->n_pins, ordinal);
    return (next < grid->n_pins && pinned_slot(spans, grid, next) == slot) ||
           (next && pinned_slot(spans, grid, next - 1) == slot);
}

static void spans_block_slots(Table *table, const Grid *grid) {
    table_block_slot(table, NO_SLOT);
    for (size_t pin = 0; pin < grid->n_pins; pin++)
        table_block_slot(table, pinned_slot(&table->spans, grid, pin));
}

Table *spans_plan(const Bins *bins, const Grid *grid, const Demand *demand) {
    const int level = grid->level;
    const int64_t budget = (int64_t)(demand->max_bytes / slot_bytes(demand->weighted));
    if (level == 0 || level > 52 || budget == 0 || bins->n == 0)
        return NULL;
    Spans spans = {.narrow = demand->narrow && level >= NARROW_LEVEL};
    Stretch allowed = {1, INFINITE_BITS >> level, 0, 0}, best[SPANS];
    if (spans.narrow)
        allowed = (Stretch){FLOAT32_LEAST >> level, (FLOAT32_BEYOND >> level) - 1, 0, 0};
    int64_t left = choose(bins, level, &allowed, budget, best);
    if (left < 0)
        return NULL;
    size_t n_slots = FIRST_SLOT;
    for (int w = 0; w < SPANS; w++) {
        if (!notches_in(&best[w]))
            continue;
        /* A margin on both sides takes the tails, and scores that drift. */
        int64_t margin = MIN(notches_in(&best[w]) / 4, left / (2 * SPANS));
        int64_t first = MIN(best[w].from, best[w].to), last = MAX(best[w].from, best[w].to);
        first = MAX(first - margin, MAX(allowed.from, first >> 32 << 32));
        last = MIN(last + margin, MIN(allowed.to, last | UINT32_MAX));
        spans.high[w] = (uint32_t)(first >> 32);
        spans.low[w] = (uint32_t)first;
        spans.length[w] = (uint32_t)(last - first + 1);
        spans.first_slot[w] = (uint32_t)n_slots;
        n_slots += spans.length[w];
    }
    Table *table = table_new(n_slots, demand->weighted, 0);
    if (table) {
        table->spans = spans;
        spans_block_slots(table, grid);
    }
    return table;
}

INLINE bool is_used(const Table *table, size_t slot) {
    if (table->weighted)
        return table->storage[2 * slot] + table->storage[2 * slot + 1] > 0;
    const uint16_t *counters = (const uint16_t *)table->storage;
    return (counters[2 * slot] | counters[2 * slot + 1]) != 0;
}

VECTORISED static size_t count_used(const Table *table, size_t first, size_t n) {
    uint32_t used = 0;
    for (size_t slot = first; slot < first + n; slot++)
        used += is_used(table, slot);
    return used;
}

INLINE void read_slot(const Table *table, size_t slot, int64_t key, Bins *found) {
    found->keys[found->n] = key;
    found->negative[found->n] = table_counter(table, 2 * slot);
    found->positive[found->n++] = table_counter(table, 2 * slot + 1);
}

/* Appends the used slots of span w, in ascending order of score. */
static void read_span(const Table *table, int w, int level, Bins *found) {
    const Spans *spans = &table->spans;
    const int64_t first = (int64_t)spans->high[w] << 32 | spans->low[w];
    const uint32_t length = spans->length[w], first_slot = spans->first_slot[w];
    for (uint32_t start = 0; start < length; start += BLOCK) {
        uint32_t used[BLOCK], n = 0, stop = MIN(length, start + BLOCK);
        if (!count_used(table, first_slot + (descends(w) ? length - stop : start), stop - start))
            continue;
        for (uint32_t i = start; i < stop; i++) {
            used[n] = descends(w) ? length - 1 - i : i;
            n += is_used(table, first_slot + used[n]);
        }
        for (uint32_t i = 0; i < n; i++)
            read_slot(table, first_slot + used[i], key_of((Notch){w, first + used[i]}, level), found);
    }
}

/* Most counts belong to bins that exist, and finding those is quicker than a merge. */
static void drain_into_known(Table *table, int level, Bins *bins) {
    const Bins known = *bins;
    const Spans spans = table->spans;
    for (size_t i = 0; i < known.n; i++) {
        size_t slot = span_slot(&spans, known.keys[i], level);
        known.negative[i] += table_counter(table, 2 * slot);
        known.positive[i] += table_counter(table, 2 * slot + 1);
        table_clear(table, slot, 1);
    }
}

bool spans_drain(Table *table, const Grid *grid, Bins *bins) {
    table_clear(table, NO_SLOT, 1);
    for (size_t pin = 0; pin < grid->n_pins; pin++)
        table_clear(table, pinned_slot(&table->spans, grid, pin), 1);
    drain_into_known(table, grid->level, bins);
    size_t used = count_used(table, ZERO_SLOT, table->n_slots - ZERO_SLOT);
    Bins found = {0};
    bool room = bins_reserve(&found, used) && bins_reserve(bins, bins->n + used);
    for (int is_point = 0; room && used && is_point < 2; is_point++) {
        found.n = 0;
        for (int segment = 0; segment < SEGMENTS; segment++) {
            if (is_point && segment == BELOW_HALF && is_used(table, ZERO_SLOT))
                read_slot(table, ZERO_SLOT, 0, &found);
            read_span(table, 2 * segment + is_point, grid->level, &found);
        }
        bins_merge(bins, &found);
    }
    if (room)
        table_clear(table, ZERO_SLOT, table->n_slots - ZERO_SLOT);
    spans_block_slots(table, grid);
    bins_free(&found);
    return room;
}
