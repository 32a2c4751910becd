/* What keeps the way of rows into a column short: when they are sorted in, when a table is planned, and how
 * much room each part gets. */
#include "column.h"

/* The default budgets give many columns 2^22 bins together. At 25 bytes a bin, this much for their tables
 * and 2 bytes a bin for waiting rows, they stay within 128 MiB. */
#define TABLE_BYTES ((size_t)20 << 20)
/* Shorter streams get no table. */
#define TABLE_AFTER_ROWS 2048
/* The most for a table's splits, and for raw rows. Past that many, a table is the faster way. */
#define SPLIT_BYTES ((size_t)3 << 19)
#define RAW_BYTES ((size_t)1 << 20)
#define ALL_RAW_BYTES ((size_t)128 << 20)

/* Rows wait until sorting them in is cheap for each: a merge takes time for every bin. */
static size_t least_to_wait(const Column *column, const Rules *rules) {
    const size_t n = column->bins.n;
    if (column->table)
        return 32 + n / (rules->n_columns == 1 ? 4 : 16);
    return 32 + (rules->n_columns == 1 ? n : n / 3);
}

/* If scores hardly repeat, the bins will fill their budget anyway. Until then the rows may use it. */
static size_t unused_bytes(const Column *column, const Rules *rules) {
    const size_t budget = 30 * (rules->max_bins ? MIN(rules->max_bins, 65536) : 65536),
                 used = 25 * column->bins.n;
    return budget > used && !column->table && !column->repeating ? budget - used : 0;
}

size_t column_waiting_limit(const Column *column, const Rules *rules) {
    const size_t more = column->scattered ? unused_bytes(column, rules) / sizeof(Row) : 0;
    return MAX(least_to_wait(column, rules), MIN(64 * column->bins.n, more));
}

static size_t raw_limit(const Column *column, const Rules *rules) {
    const size_t more = column->level ? 0 : MIN(unused_bytes(column, rules), RAW_BYTES) / sizeof(int32_t);
    return MAX(2 * least_to_wait(column, rules), more);
}

static size_t room_to_keep(const Column *column, const Rules *rules) {
    const size_t n = column->bins.n, limit = column_waiting_limit(column, rules);
    return rules->n_columns == 1 ? MAX(limit + 64, 2 * n) : limit + MIN(n / 16, 256);
}

bool column_make_waiting_room(Column *column, const Rules *rules, size_t rows) {
    size_t needed = column->n_waiting + rows;
    return needed <= column->capacity ||
           column_resize_waiting(column, MAX(needed, MIN(2 * needed, room_to_keep(column, rules))));
}

bool column_make_raw_room(Column *column, const Rules *rules, size_t rows) {
    Raw *raw = &column->raw;
    const size_t needed = raw_needed(raw, rows);
    if (needed <= raw->capacity)
        return true;
    /* Every move costs a copy and fresh pages, while room that is never used costs no pages at all. */
    const size_t most = raw_limit(column, rules) + (rules->n_columns == 1 ? 2 * rows : 0);
    const bool affordable = most <= ALL_RAW_BYTES / sizeof(int32_t) / rules->n_columns;
    const size_t ample = needed < 2 * RAW_SAMPLE                 ? 2 * raw->capacity
                         : needed > 4 * RAW_SAMPLE && affordable ? 16 * needed
                                                                 : 4 * MAX(raw->capacity, rows);
    /* Thousands of short columns are cheap to move, and their spare room would add up. */
    const size_t wanted = rules->n_columns > 4096 && most <= 8192 ? needed + needed / 8 : ample;
    return raw_resize(raw, MAX(needed, MIN(wanted, most)));
}

bool column_reserve(Column *column, const Rules *rules, const Batch *batch) {
    if (batch->weights.data && !column->squared && !(column->tentative = column_start_squared(column, rules)))
        return false;
    const Rules coarse = squared_rules(rules);
    if (column->squared && !column_make_waiting_room(column->squared, &coarse, batch->n))
        return false;
    if (column->table || batch->weights.data || !input_is_narrow(batch))
        return column_make_waiting_room(column, rules, batch->n);
    column->promised = batch->n;
    return column_make_raw_room(column, rules, batch->n);
}

void column_trim(Column *column, const Rules *rules) {
    Raw *raw = &column->raw;
    column->promised = 0;
    if (raw->capacity > 2 * RAW_SAMPLE || (raw->capacity && !raw->n)) {
        const size_t most = MAX(raw_limit(column, rules), raw_used(raw)) * (rules->n_columns == 1 ? 2 : 1);
        if (!raw->n || raw->capacity > most)
            raw_resize(raw, raw->n ? most : 0);
    }
    if (column->capacity && column->capacity > MAX(room_to_keep(column, rules), column->n_waiting))
        column_resize_waiting(column, MAX(column->n_waiting, 1));
    if (column->tentative)
        column_drop_squared(column);
    if (column->squared) {
        const Rules coarse = squared_rules(rules);
        column_trim(column->squared, &coarse);
    }
}

/* Pins make up to two bins each, which the budget does not count. */
static bool must_coarsen(const Column *column, const Rules *rules) {
    const size_t pinned = column->level ? 2 * column_grid(column, rules).n_pins : 0;
    return rules->max_bins && column->bins.n > rules->max_bins + pinned && !column_is_over(column, rules);
}

void column_plan_table(Column *column, const Rules *rules, Demand demand) {
    column_drop_table(column);
    column->rows_at_plan = column->rows;
    column->missed_since_plan = 0;
    if (column->rows < TABLE_AFTER_ROWS || column_is_over(column, rules))
        return;
    /* Many columns get tables in proportion to their budgets, which by default comes to TABLE_BYTES too. */
    const size_t by_budget = 5 * MIN(rules->max_bins, 65536);
    const size_t share = rules->n_columns >= 64 && by_budget ? by_budget : TABLE_BYTES / rules->n_columns;
    const size_t most = MIN(share, 96 * column->bins.n);
    demand.max_bytes = rules->max_bins && rules->max_bins < most / 48 ? 48 * rules->max_bins : most;
    demand.split_bytes = MIN(share, SPLIT_BYTES);
    Grid grid = column_grid(column, rules);
    column->table = table_plan(&column->bins, &grid, &demand);
}

static bool has_waited_enough(Column *column, const Rules *rules) {
    Raw *raw = &column->raw;
    if (column->n_waiting > column_waiting_limit(column, rules) || raw_used(raw) > raw_limit(column, rules))
        return true;
    /* Queries may have sorted in every row so far, and they plan no table. */
    if (!column->table && (column->level || column->repeating))
        return column->missed_since_plan > 2 * least_to_wait(column, rules);
    if (column->probed || raw->n < 4 * RAW_SAMPLE)
        return false;
    column->probed = true;
    return raw_repeats(raw);
}

/* Sorts in the pending rows when there are enough, and plans anew when the table no longer suits. */
static void keep_house(Column *column, const Rules *rules, Demand demand) {
    const size_t pending = column_pending(column), before = column->bins.n;
    const Table *table = column->table;
    const int level = column->level;
    /* A table hides how many bins there are. A coarser level, once due, makes it smaller and faster. */
    bool outgrown = table && table->dirty && column->rows / (table->weighted ? 4 : 24) > column->rows_at_plan;
    if (column->teeming || (!outgrown && !has_waited_enough(column, rules)))
        return;
    /* Exact bins of so many scores would be made only to be coarsened at the release. */
    if (column->hold && rules->max_bins && column_is_all_raw(column))
        column->teeming = raw_exceeds(&column->raw, rules->max_bins);
    if (column->teeming || !column_sort_in(column, rules))
        return;
    const size_t fresh = column->level == level ? column->bins.n - before : MIN(column->bins.n, pending);
    demand.repeating = column->repeating = (table && table->hash_bits) || 2 * fresh < pending;
    column->scattered = fresh >= 200 && fresh > pending - pending / 16;
    bool unsuited = !table || column->missed_since_plan > 32 + column->bins.n / 2;
    if (!unsuited && !outgrown && !must_coarsen(column, rules))
        bins_trim(&column->bins);
    else if (!column_settle(column, rules))
        return;
    else if (unsuited || !column->table)
        column_plan_table(column, rules, demand);
    else
        column->rows_at_plan = column->rows;
}

void column_keep_house(Column *column, const Rules *rules, Demand demand) {
    keep_house(column, rules, demand);
    if (column->squared) {
        const Rules coarse = squared_rules(rules);
        demand.weighted = true;
        keep_house(column->squared, &coarse, demand);
    }
}
