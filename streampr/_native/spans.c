/* The table layout for dense scores: choosing the spans, and reading their counts back as bins. */
#include "notches.h"
#include "splits.h"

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
} Patch;

/* Cuts the bins into patches of at most `reach` notches, which keeps the search short. Bins count a little
 * beside their weight, which may be skewed. */
static size_t cut_patches(const Bins *bins, int level, const Stretch *allowed, int64_t reach, Patch *patches,
                          double *at_zero) {
    const Bins all = *bins;
    double total = 0;
    for (size_t i = 0; i < all.n; i++)
        total += all.positive[i] + all.negative[i];
    const double per_weight = 0.9 / MAX(total, 1e-300), per_bin = 0.1 / (double)all.n;
    Stretch growing[SPANS] = {{0}};
    size_t n = 0;
    for (size_t i = 0; i < all.n; i++) {
        const Notch notch = notch_of(all.keys[i], level);
        const double rows = (all.positive[i] + all.negative[i]) * per_weight + per_bin;
        Stretch *patch = &growing[notch.span];
        if (notch.index < allowed->from || notch.index > allowed->to) {
            *at_zero += all.keys[i] == 0 ? rows : 0;
        } else if (patch->rows > 0 && llabs(notch.index - patch->from) <= reach &&
                   notch.index >> 32 == patch->from >> 32) {
            patch->to = notch.index;
            patch->rows += rows;
        } else {
            if (patch->rows > 0)
                patches[n++] = (Patch){notch.span, *patch};
            *patch = (Stretch){notch.index, notch.index, rows, 0};
        }
    }
    for (int w = 0; w < SPANS; w++)
        if (growing[w].rows > 0)
            patches[n++] = (Patch){w, growing[w]};
    return n;
}

/* For each span, the run of patches that gains most when a notch costs `price`: Kadane's method. */
static void best_stretches(const Patch *patches, size_t n, double price, Stretch *best) {
    Stretch runs[SPANS] = {{0}};
    memset(best, 0, sizeof runs);
    for (size_t i = 0; i < n; i++) {
        Stretch next = patches[i].stretch, *run = &runs[patches[i].span];
        next.gain = next.rows - price * (double)notches_in(&next);
        double joined = run->gain + next.rows - price * (double)llabs(next.to - run->to);
        if (run->rows > 0 && joined > next.gain && next.to >> 32 == run->to >> 32)
            next = (Stretch){run->from, next.to, run->rows + next.rows, joined};
        *run = next;
        if (run->gain > best[patches[i].span].gain)
            best[patches[i].span] = *run;
    }
}

/* The stretches that hold most rows within `budget` notches. Returns the notches left, or -1 if they hold
 * few. */
static int64_t choose(const Bins *bins, int level, const Stretch *allowed, int64_t budget, Stretch *best) {
    Patch *patches = malloc(bins->n * sizeof *patches);
    if (!patches)
        return -1;
    double at_zero = 0;
    size_t n = cut_patches(bins, level, allowed, MIN(budget / 64, 256), patches, &at_zero);
    int64_t left = -1;
    /* At first the whole budget costs as much as sending one row in fifty the slow way. */
    for (double price = 0.02 / (double)budget; left < 0; price *= 2) {
        best_stretches(patches, n, price, best);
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
    free(patches);
    return left;
}

bool spans_is_pinned(const Spans *spans, const Grid *grid, size_t slot, int64_t ordinal) {
    size_t next = lower_bound(grid->pins, grid->n_pins, ordinal);
    return (next < grid->n_pins && pinned_slot(spans, grid, next) == slot) ||
           (next && pinned_slot(spans, grid, next - 1) == slot);
}

void spans_set_pinned(Table *table, const Grid *grid, bool blocked) {
    for (size_t pin = 0; pin < grid->n_pins; pin++) {
        const size_t slot = pinned_slot(&table->spans, grid, pin);
        if (blocked)
            table_block_slot(table, slot);
        else
            table_clear(table, slot, 1);
    }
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
    Table *table = splits_new_table(&spans, n_slots, bins, grid, demand);
    if (table) {
        table->spans = spans;
        spans_set_pinned(table, grid, true);
    }
    return table;
}

VECTORISED static size_t count_used(const Table *table, size_t first, size_t n) {
    uint32_t used = 0;
    for (size_t slot = first; slot < first + n; slot++)
        used += table_is_used(table, slot);
    return used;
}

/* Appends the used slots of span w, in ascending order of score. */
VECTORISED static void read_span(const Table *table, int w, int level, Bins *found) {
    const Spans *spans = &table->spans;
    const int64_t first = (int64_t)spans->high[w] << 32 | spans->low[w];
    const uint32_t length = spans->length[w], first_slot = spans->first_slot[w];
    for (uint32_t done = 0; done < length; done += BLOCK) {
        const uint32_t size = MIN(length - done, BLOCK), start = descends(w) ? length - done - size : done;
        uint32_t is_used[BLOCK], used[BLOCK], any = 0, n = 0;
        for (size_t i = 0; i < size; i++)
            any |= is_used[i] = table_is_used(table, (size_t)first_slot + start + i);
        UNROLLED
        for (uint32_t i = 0; any && i < size; i++) {
            used[n] = start + i;
            n += is_used[i];
        }
        Bins out = *found;
        for (uint32_t i = 0; i < n; i++) {
            const uint32_t at = used[descends(w) ? n - 1 - i : i];
            table_read(table, first_slot + at, key_of((Notch){w, first + at}, level), &out);
        }
        found->n = out.n;
    }
}

/* Appends the used slots of the open bins, or of the points. */
static void read_spans(const Table *table, int is_point, int level, Bins *found) {
    for (int segment = 0; segment < SEGMENTS; segment++) {
        if (is_point && segment == BELOW_HALF && table_is_used(table, ZERO_SLOT))
            table_read(table, ZERO_SLOT, 0, found);
        read_span(table, 2 * segment + is_point, level, found);
    }
}

bool spans_drain(Table *table, const Grid *grid, Bins *bins) {
    const size_t used = count_used(table, ZERO_SLOT, table->n_slots - ZERO_SLOT);
    Bins found = {0}, more = {0};
    const bool room =
        bins_reserve(&found, used) && bins_reserve(&more, used) && bins_reserve(bins, bins->n + used);
    if (room && used) {
        /* The few new bins are joined first, so that the many old ones move once. */
        read_spans(table, false, grid->level, &found);
        read_spans(table, true, grid->level, &more);
        bins_merge(&found, &more);
        splits_read(table, grid, &more, &found);
        bins_merge(bins, &found);
        table_clear(table, ZERO_SLOT, table->n_slots - ZERO_SLOT);
    }
    bins_free(&found);
    bins_free(&more);
    return room;
}
