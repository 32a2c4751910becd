#include "splits.h"

#include <float.h>
#include <math.h>

Table *table_new(size_t n_slots, bool weighted, size_t extra_bytes) {
    size_t nbytes = sizeof(Table) + counter_bytes(n_slots, weighted) + extra_bytes;
    Table *table = calloc(1, nbytes);
    if (table) {
        table->nbytes = nbytes;
        table->n_slots = n_slots;
        table->weighted = weighted;
        table_block_slot(table, NO_SLOT);
    }
    return table;
}

void table_block_slot(Table *table, size_t slot) {
    for (size_t place = 2 * slot; place < 2 * slot + 2; place++) {
        if (table->weighted)
            table->storage[place] = -1;
        else
            ((uint16_t *)table->storage)[place] = UINT16_MAX;
    }
}

/* Makes the heaviest bin hot if it has a fifth of the weight, and a slot to itself. */
static void choose_hot_bin(Table *table, const Bins *bins, const Grid *grid) {
    double total = 0, most = 0;
    for (size_t i = 0; i < bins->n; i++) {
        double weight = bins->positive[i] + bins->negative[i];
        total += weight;
        if (UNLIKELY(weight > most)) {
            most = weight;
            table->hot_key = bins->keys[i];
        }
    }
    const double score = score_of(table->hot_key);
    uint32_t place;
    /* Narrow splits take only narrow scores. */
    const float narrow = fabs(score) <= FLT_MAX ? (float)score : 0;
    const Block row = {1, &(uint8_t){0}, .narrow = narrow == score ? &narrow : NULL,
                       .wide = narrow == score ? NULL : &score};
    table_find(table, grid, &row, &place);
    if (most > total / 5 && table_counter(table, place) == 0)
        table->hot_slot = place / 2;
}

Table *table_plan(const Bins *bins, const Grid *grid, const Demand *demand) {
    Table *table = spans_plan(bins, grid, demand);
    table = table || !demand->repeating ? table : hash_plan(bins, grid, demand);
    if (table)
        choose_hot_bin(table, bins, grid);
    return table;
}

VECTORISED void block_ordinals(const Block *block, int64_t *restrict ordinals) {
    const Block rows = *block;
    if (rows.narrow)
        for (size_t i = 0; i < rows.n; i++)
            ordinals[i] = ordinal_of(rows.narrow[i]);
    else
        for (size_t i = 0; i < rows.n; i++)
            ordinals[i] = ordinal_of(rows.wide[i]);
}

static int64_t ordinal_at(const Block *block, size_t i) {
    return ordinal_of(block->narrow ? block->narrow[i] : block->wide[i]);
}

/* Adds row i to the missed ones, or to a recent equal, so that a pinned tie takes little room. */
RARE static void hand_back(Tally *tally, const Block *block, size_t i, double weight) {
    const Row row = {ordinal_at(block, i), tally->places[i] % 2 ? weight : -weight};
    Row *missed = tally->missed;
    if (!(weight > 0))
        return;
    for (size_t n = tally->n_missed, j = n; j && j + 4 > n; j--) {
        if (missed[j - 1].ordinal == row.ordinal && (missed[j - 1].weight > 0) == (row.weight > 0)) {
            missed[j - 1].weight += row.weight;
            return;
        }
    }
    missed[tally->n_missed++] = row;
}

RARE void table_wrap_round(Tally *tally, const Grid *grid, const Block *block, size_t i) {
    Table *table = tally->table;
    const size_t slot = tally->places[i] / 2;
    const bool blocked = slot == NO_SLOT || (!table->hash_bits && spans_is_pinned(&table->spans, grid, slot,
                                                                                  ordinal_at(block, i)));
    if (!blocked)
        ((uint16_t *)table->storage)[tally->places[i]] = 0;
    hand_back(tally, block, i, blocked ? 1.0 : UINT16_MAX + 1.0);
}

VECTORISED static void spread_hot_rows(uint32_t hot_slot, uint32_t first_spare, uint32_t *places,
                                       uint32_t n) {
    for (uint32_t i = 0; i < n; i++)
        places[i] += places[i] / 2 == hot_slot ? 2 * (first_spare + i % SPARE_SLOTS - hot_slot) : 0;
}

static void refine_places(const Table *table, const Block *block, uint32_t *places) {
    if (table->n_rounds)
        splits_find(table, block, places);
    if (table->hot_slot)
        spread_hot_rows(table->hot_slot, (uint32_t)table->n_slots, places, (uint32_t)block->n);
}

void table_find(const Table *table, const Grid *grid, const Block *block, uint32_t *restrict places) {
    if (table->hash_bits)
        hash_find(table, grid, block, places);
    else
        spans_find(&table->spans, grid, block, places);
    refine_places(table, block, places);
}

bool table_check_and_find(Table *table, const Grid *grid, const Block *block, const int64_t *long_labels,
                          uint8_t *codes, uint32_t *places, Tally *tally) {
    if (table->hash_bits || block->n % 8)
        return false;
    Tally *early = table->n_rounds || table->hot_slot ? NULL : tally;
    if (spans_check_and_find(&table->spans, grid, block, long_labels, codes, places, early)) {
        refine_places(table, block, places);
        return true;
    }
    if (early && early->n_counted) {
        table_uncount(table, grid, places, early->n_counted, NULL);
        early->n_counted = early->n_missed = 0;
    }
    return false;
}

void table_prefetch(const Table *table, const uint32_t *places, size_t n) {
    const size_t size = slot_bytes(table->weighted) / 2;
    /* If the rows touch much of the table, memory gives all of it sooner than those parts. */
    if (table->nbytes <= 2 * CACHE_LINE * n)
        for (size_t at = 0; at < table->nbytes; at += CACHE_LINE)
            (void)((const volatile char *)table)[at];
    else
        for (size_t i = 0; i < n; i++)
            PREFETCH((const char *)table->storage + places[i] * size);
}

/* Does `step` for the block's rows from `from`, and meanwhile asks for the first `streams` of a later one. */
#define EACH_ROW(block, from, streams, step)                                                                 \
    do {                                                                                                     \
        const Ahead ahead = (block)->ahead;                                                                  \
        const size_t n_rows = (block)->n;                                                                    \
        size_t first = (from);                                                                               \
        for (; first + 8 <= n_rows; first += 8) {                                                            \
            for (int which = 0; which < (streams); which++)                                                  \
                PREFETCH_FAR(ahead.data[which] + first * ahead.stride[which]);                               \
            UNROLLED                                                                                         \
            for (size_t lane = 0; lane < 8; lane++) {                                                        \
                const size_t row = first + lane;                                                             \
                step;                                                                                        \
            }                                                                                                \
        }                                                                                                    \
        for (size_t row = first; row < n_rows; row++) {                                                      \
            step;                                                                                            \
        }                                                                                                    \
    } while (0)

/* Returns what the counter was. */
INLINE double count_weight(double *counter, double weight, Tally *tally, const Block *block, size_t row) {
    const double before = *counter;
    if (UNLIKELY(before < 0))
        hand_back(tally, block, row, weight);
    else
        *counter = before + weight;
    return before;
}

void table_count(Tally *tally, const Grid *grid, const Block *block) {
    const uint32_t *places = tally->places;
    const double *weights = block->weights;
    double *sums = tally->table->storage;
    uint16_t *counters = (uint16_t *)sums;
    tally->table->dirty = true;
    if (!tally->table->weighted)
        EACH_ROW(block, tally->n_counted, 2,
                 table_count_one(counters + places[row], tally, grid, block, row));
    else
        EACH_ROW(block, 0, 3,
                 count_weight(sums + places[row], weights ? weights[row] : 1, tally, block, row));
}

void table_count_with_squares(Tally *weights, Tally *squares, const Block *block, double *saved) {
    const uint32_t *places = weights->places, *stretches = squares->places;
    const double *given = block->weights;
    double *sums = weights->table->storage, *sums_of_squares = squares->table->storage;
    weights->table->dirty = squares->table->dirty = true;
    EACH_ROW(block, 0, 3, {
        const double weight = given[row];
        if (row % 8 == 0)
            PREFETCH(saved + row + SAVED_AHEAD);
        /* Weighted counters are four times as wide, and may not fit the second cache either. */
        if (row + 24 < n_rows)
            PREFETCH(sums + places[row + 24]);
        saved[row] = count_weight(sums + places[row], weight, weights, block, row);
        count_weight(sums_of_squares + stretches[row], weight * weight, squares, block, row);
    });
}

bool table_add_gain(const Table *table, const Table *earlier, double limit, double sums[2]) {
    double gains[2] = {0}, largest = 0;
    for (size_t slot = 0; slot < table->n_slots + SPARE_SLOTS; slot++) {
        for (size_t label = 0; label < 2; label++) {
            const double counter = table->storage[2 * slot + label];
            gains[label] += counter - earlier->storage[2 * slot + label];
            largest = MAX(largest, counter);
        }
    }
    sums[0] += gains[0];
    sums[1] += gains[1];
    return largest < limit;
}

static void set_blocked(Table *table, const Grid *grid, bool blocked) {
    if (!table->hash_bits)
        spans_set_pinned(table, grid, blocked);
    if (blocked)
        table_block_slot(table, NO_SLOT);
    else
        table_clear(table, NO_SLOT, 1);
}

void table_uncount(Table *table, const Grid *grid, const uint32_t *places, size_t n, const double *saved) {
    for (size_t i = n; i--;) {
        if (table->weighted)
            table->storage[places[i]] = saved[i];
        else
            ((uint16_t *)table->storage)[places[i]]--;
    }
    set_blocked(table, grid, true);
}

/* Most counts belong to bins that exist, and finding those is quicker than a merge. */
VECTORISED static void drain_into_known(Table *table, const Grid *grid, Bins *bins) {
    static const uint8_t negatives[BLOCK];
    for (size_t start = 0; start < bins->n; start += BLOCK) {
        const size_t n = MIN(bins->n - start, BLOCK);
        double scores[BLOCK], *negative = bins->negative + start, *positive = bins->positive + start;
        uint32_t places[BLOCK];
        for (size_t i = 0; i < n; i++)
            scores[i] = score_of(bins->keys[start + i]);
        table_find(table, grid, &(Block){.n = n, .labels = negatives, .wide = scores}, places);
        for (size_t i = 0; i < n; i++) {
            negative[i] += table_counter(table, places[i]);
            positive[i] += table_counter(table, places[i] + 1);
            table_clear(table, places[i] / 2, 1);
        }
    }
}

bool table_drain(Table *table, const Grid *grid, Bins *bins) {
    if (!table->dirty)
        return true;
    const size_t hot = lower_bound(bins->keys, bins->n, table->hot_key);
    for (size_t slot = table->n_slots; table->hot_slot && slot < table->n_slots + SPARE_SLOTS; slot++) {
        bins->negative[hot] += table_counter(table, 2 * slot);
        bins->positive[hot] += table_counter(table, 2 * slot + 1);
    }
    table_clear(table, table->n_slots, SPARE_SLOTS);
    set_blocked(table, grid, false);
    drain_into_known(table, grid, bins);
    table->dirty = !table->hash_bits && !spans_drain(table, grid, bins);
    set_blocked(table, grid, true);
    return !table->dirty;
}
