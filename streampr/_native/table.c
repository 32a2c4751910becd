#include "splits.h"

#include <float.h>
#include <math.h>

/* A table this small stays in the nearest cache. */
#define NEAR_BYTES 32768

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

/* Adds row i to the missed ones, or to a recent equal, so that a pinned tie takes little room. */
RARE size_t hand_back(const Block *block, size_t i, int64_t ordinal, double weight, Row *missed, size_t n) {
    weight = block->labels[i] ? weight : -weight;
    for (size_t j = n; j && j + 4 > n; j--) {
        if (missed[j - 1].ordinal == ordinal && (missed[j - 1].weight > 0) == (weight > 0)) {
            missed[j - 1].weight += weight;
            return n;
        }
    }
    missed[n] = (Row){ordinal, weight};
    return n + 1;
}

static int64_t ordinal_at(const Block *block, size_t i) {
    return ordinal_of(block->narrow ? block->narrow[i] : block->wide[i]);
}

/* A counter has wrapped round: either its slot is blocked, or it has counted 65,536 rows. */
RARE size_t wrapped(Table *table, const Grid *grid, const Block *block, size_t i, uint32_t place, Row *missed,
                    size_t n) {
    int64_t ordinal = ordinal_at(block, i);
    size_t slot = place / 2;
    bool blocked =
        slot == NO_SLOT || (!table->hash_bits && spans_is_pinned(&table->spans, grid, slot, ordinal));
    if (blocked)
        table_block_slot(table, slot);
    return hand_back(block, i, ordinal, blocked ? 1.0 : UINT16_MAX + 1.0, missed, n);
}

VECTORISED static void spread_hot_rows(uint32_t hot_slot, uint32_t first_spare, uint32_t *places,
                                       uint32_t n) {
    for (uint32_t i = 0; i < n; i++)
        places[i] += places[i] / 2 == hot_slot ? 2 * (first_spare + i % SPARE_SLOTS - hot_slot) : 0;
}

void table_find(const Table *table, const Grid *grid, const Block *block, uint32_t *restrict places) {
    if (table->hash_bits)
        hash_find(table, grid, block, places);
    else
        spans_find(&table->spans, grid->level, block, places);
    if (table->n_rounds)
        splits_find(table, block, places);
    if (table->hot_slot)
        spread_hot_rows(table->hot_slot, (uint32_t)table->n_slots, places, (uint32_t)block->n);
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

INLINE size_t count_weight(double *counter, double weight, const Block *block, size_t i, Row *missed,
                           size_t n) {
    if (UNLIKELY(*counter < 0))
        return weight > 0 ? hand_back(block, i, ordinal_at(block, i), weight, missed, n) : n;
    *counter += weight;
    return n;
}

static size_t count_weights(Table *table, const Block *block, const uint32_t *places, Row *missed) {
    const size_t rows = block->n;
    const Ahead ahead = block->ahead;
    const double *weights = block->weights;
    double *counters = table->storage;
    /* Counters this wide outgrow the cache. */
    const bool distant = table->nbytes > NEAR_BYTES;
    size_t i = 0, n = 0;
    for (; weights && i + 8 <= rows; i += 8) {
        if (!distant)
            prefetch_rows(&ahead, i);
        else if (i + 40 <= rows) {
            UNROLLED
            for (size_t j = i + 32; j < i + 40; j++)
                PREFETCH(counters + places[j]);
        }
        UNROLLED
        for (size_t j = 0; j < 8; j++)
            n = count_weight(counters + places[i + j], weights[i + j], block, i + j, missed, n);
    }
    for (; i < rows; i++)
        n = count_weight(counters + places[i], weights ? weights[i] : 1, block, i, missed, n);
    return n;
}

size_t table_count(Table *table, const Grid *grid, const Block *block, const uint32_t *places, Row *missed) {
    table->dirty = true;
    if (table->weighted)
        return count_weights(table, block, places, missed);
    const size_t rows = block->n;
    const Ahead ahead = block->ahead;
    uint16_t *counters = (uint16_t *)table->storage;
    size_t i = 0, n = 0;
    for (; i + 8 <= rows; i += 8) {
        PREFETCH(ahead.data[0] + i * ahead.stride[0]);
        PREFETCH(ahead.data[1] + i * ahead.stride[1]);
        UNROLLED
        for (size_t j = 0; j < 8; j++)
            if (UNLIKELY(++counters[places[i + j]] == 0))
                n = wrapped(table, grid, block, i + j, places[i + j], missed, n);
    }
    for (; i < rows; i++)
        if (++counters[places[i]] == 0)
            n = wrapped(table, grid, block, i, places[i], missed, n);
    return n;
}

void table_save(const Table *table, const uint32_t *places, size_t n, double *restrict saved) {
    UNROLLED
    for (size_t i = 0; i < n; i++)
        saved[i] = table->storage[places[i]];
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
    for (size_t i = 0; i < n; i++) {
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
