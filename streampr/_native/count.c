/* The way of rows into a column, and the housekeeping that keeps that way short. */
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

static size_t waiting_limit(const Column *column, const Rules *rules) {
    const size_t more = column->scattered ? unused_bytes(column, rules) / sizeof(Row) : 0;
    return MAX(least_to_wait(column, rules), MIN(64 * column->bins.n, more));
}

static size_t raw_limit(const Column *column, const Rules *rules) {
    const size_t more = column->level ? 0 : MIN(unused_bytes(column, rules), RAW_BYTES) / sizeof(int32_t);
    return MAX(2 * least_to_wait(column, rules), more);
}

static size_t room_to_keep(const Column *column, const Rules *rules) {
    const size_t n = column->bins.n, limit = waiting_limit(column, rules);
    return rules->n_columns == 1 ? MAX(limit + 64, 2 * n) : limit + MIN(n / 16, 256);
}

static bool make_waiting_room(Column *column, const Rules *rules, size_t rows) {
    size_t needed = column->n_waiting + rows;
    return needed <= column->capacity ||
           column_resize_waiting(column, MAX(needed, MIN(2 * needed, room_to_keep(column, rules))));
}

static bool make_raw_room(Column *column, const Rules *rules, size_t rows) {
    Raw *raw = &column->raw;
    const size_t needed = raw_needed(raw, rows);
    if (needed <= raw->capacity)
        return true;
    /* Every move costs a copy and fresh pages, while room that is never used costs no pages at all. */
    const size_t most = raw_limit(column, rules) + (rules->n_columns == 1 ? 2 * rows : 0);
    const bool affordable =
        rules->n_columns > 1 && most <= ALL_RAW_BYTES / sizeof(int32_t) / rules->n_columns;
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
    if (column->squared && !make_waiting_room(column->squared, &coarse, batch->n))
        return false;
    if (column->table || batch->weights.data || !input_is_narrow(batch))
        return make_waiting_room(column, rules, batch->n);
    column->promised = batch->n;
    return make_raw_room(column, rules, batch->n);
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

static void plan_table(Column *column, const Rules *rules, Demand demand) {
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
    if (column->n_waiting > waiting_limit(column, rules) || raw_used(raw) > raw_limit(column, rules))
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
    if ((!outgrown && !has_waited_enough(column, rules)) || !column_sort_in(column, rules))
        return;
    const size_t fresh = column->level == level ? column->bins.n - before : MIN(column->bins.n, pending);
    demand.repeating = column->repeating = (table && table->hash_bits) || 2 * fresh < pending;
    column->scattered = fresh >= 200 && fresh > pending - pending / 16;
    bool unsuited = !table || column->missed_since_plan > 32 + column->bins.n / 2;
    if (!unsuited && !outgrown && !must_coarsen(column, rules))
        bins_trim(&column->bins);
    else if (column_settle(column, rules))
        plan_table(column, rules, demand);
}

static void add_to_waiting(Column *column, const Block *block) {
    int64_t ordinals[BLOCK];
    block_ordinals(block, ordinals);
    Row *rows = column->waiting;
    size_t n = column->n_waiting;
    for (size_t i = 0; i < block->n; i++) {
        double weight = block->weights ? block->weights[i] : 1.0;
        rows[n] = (Row){ordinals[i], weight * (2 * block->labels[i] - 1)};
        n += weight > 0;
    }
    column->n_waiting = n;
}

/* Eight labels at a time: no byte of the sum can overflow within a block. */
static size_t count_positives(const uint8_t *labels, size_t n) {
    uint64_t lanes = 0, eight;
    size_t i = 0, positives = 0;
    for (; i + 8 <= n; i += 8) {
        memcpy(&eight, labels + i, 8);
        lanes += eight;
    }
    for (; i < n; i++)
        positives += labels[i];
    for (; lanes; lanes >>= 8)
        positives += lanes & 0xFF;
    return positives;
}

/* A few rows after a query just wait, so that the next query need not read the whole table. */
static bool are_few(const Column *column, size_t n) {
    return column->table && !column->table->dirty && column->n_waiting + n <= column->bins.n / 32;
}

static bool can_use_table(const Column *column, size_t n, bool weighted) {
    return column->table && !are_few(column, n) && (column->table->weighted || !weighted);
}

/* With `places`, the rows go to the table, and there is room for all to wait. */
static void count_block(Column *column, const Rules *rules, const Block *block, const uint32_t *places) {
    const size_t before = column_pending(column);
    const size_t positives = block->weights ? 0 : count_positives(block->labels, block->n);
    const bool few = !places && are_few(column, block->n);
    if (places) {
        Grid grid = column_grid(column, rules);
        column->n_waiting +=
            table_count(column->table, &grid, block, places, column->waiting + column->n_waiting);
    } else if (block->narrow && !block->weights && (column->promised || !column->table) &&
               make_raw_room(column, rules, block->n)) {
        raw_add(&column->raw, block->narrow, block->labels, block->n, positives);
    } else {
        add_to_waiting(column, block);
    }
    column->rows += block->n;
    column->missed_since_plan += few ? 0 : column_pending(column) - before;
    if (!block->weights) {
        column->totals.squares[1] += (double)positives;
        column->totals.squares[0] += (double)(block->n - positives);
    }
}

static Demand demand_of(const Batch *batch) {
    return (Demand){.weighted = batch->weights.data != NULL, .narrow = input_is_narrow(batch)};
}

static void find_and_count(Column *column, const Rules *rules, const Block *block) {
    uint32_t places[BLOCK];
    /* The table may be newer than the reservation. */
    const bool tabled =
        can_use_table(column, block->n, block->weights != NULL) && make_waiting_room(column, rules, block->n);
    if (tabled) {
        Grid grid = column_grid(column, rules);
        table_find(column->table, &grid, block, places);
        /* The other columns have pushed this table out of the cache. */
        if (rules->n_columns > 1)
            table_prefetch(column->table, places, block->n);
    }
    if (block->n)
        count_block(column, rules, block, tabled ? places : NULL);
}

VECTORISED static void square_weights(const double *restrict weights, double *restrict squares, size_t n) {
    for (size_t i = 0; i < n; i++)
        squares[i] = weights ? weights[i] * weights[i] : 1;
}

static void count_squared(Column *column, const Rules *rules, Block block) {
    double squares[BLOCK];
    const Rules coarse = squared_rules(rules);
    for (size_t i = 0; column->tentative && i < block.n; i++)
        column->tentative = block.weights[i] == 0;
    square_weights(block.weights, squares, block.n);
    block.weights = squares;
    find_and_count(column->squared, &coarse, &block);
}

static void keep_both_houses(Column *column, const Rules *rules, Demand demand) {
    keep_house(column, rules, demand);
    if (column->squared) {
        const Rules coarse = squared_rules(rules);
        demand.weighted = true;
        keep_house(column->squared, &coarse, demand);
    }
}

void column_count(Column *column, const Rules *rules, const Batch *batch) {
    Scratch scratch;
    for (size_t start = 0; start < batch->n; start += BLOCK) {
        Block block = input_block(batch, start, &scratch);
        block.ahead = batch->n > 4 * BLOCK ? input_ahead(batch, start) : block.ahead;
        input_leave_out_skipped(&block, &scratch);
        find_and_count(column, rules, &block);
        if (column->squared)
            count_squared(column, rules, block);
        /* Within a batch there is room to wait longer, which saves merges while the bins are few. */
        const bool overdue = !start && column->level && !column->table;
        if (overdue || start + BLOCK >= batch->n || (start + BLOCK) % (64 * BLOCK) == 0)
            keep_both_houses(column, rules, demand_of(batch));
    }
}

/* Checks the block from `start`, and finds the places of the rows that count. */
INLINE bool check_and_find(const Column *column, const Rules *rules, const Admitted *admitted,
                           const Batch *given, size_t start, Totals *totals, Scratch *scratch, Block *block,
                           uint32_t *places) {
    if (!input_check(admitted, given, start, scratch->labels, totals))
        return false;
    Batch rows = batch_part(given, start, BLOCK);
    rows.labels = (Input){(const char *)scratch->labels, 1, TYPE_UINT8};
    *block = input_block(&rows, 0, scratch);
    block->ahead = input_ahead(given, start);
    input_leave_out_skipped(block, scratch);
    const Grid grid = column_grid(column, rules);
    table_find(column->table, &grid, block, places);
    return true;
}

/* Counts each block as soon as it is checked, so that the table works while memory delivers the next rows.
 * `saved` has room for every row, if the table is weighted. `squared` is left for the caller to restore. */
static bool count_or_take_back(Column *column, const Rules *rules, const Admitted *admitted,
                               const Batch *given, double *saved) {
    const Column before = *column;
    Totals *totals = &column->totals;
    uint32_t places[BLOCK];
    Scratch scratch;
    Block block;
    size_t start = 0;
    for (; start < given->n; start += BLOCK) {
        if (!check_and_find(column, rules, admitted, given, start, totals, &scratch, &block, places))
            break;
        if (saved)
            table_save(column->table, places, block.n, saved + start);
        count_block(column, rules, &block, places);
        if (column->squared)
            count_squared(column, rules, block);
    }
    if (start >= given->n)
        return true;
    const Grid grid = column_grid(column, rules);
    while (start) {
        start -= BLOCK;
        if (check_and_find(column, rules, admitted, given, start, totals, &scratch, &block, places))
            table_uncount(column->table, &grid, places, block.n, saved ? saved + start : NULL);
    }
    *column = before;
    return false;
}

static bool count_weights_or_take_back(Column *column, const Rules *rules, const Admitted *admitted,
                                       const Batch *given) {
    Column squared = {0};
    double *saved = malloc(given->n * sizeof *saved);
    const bool room = saved && column_copy(&squared, column->squared);
    const bool counted = room && count_or_take_back(column, rules, admitted, given, saved);
    if (room && !counted) {
        const Column spoilt = *column->squared;
        *column->squared = squared;
        squared = spoilt;
    }
    column_free(&squared);
    free(saved);
    return counted;
}

static bool check_then_count(Column *column, const Rules *rules, const Admitted *admitted,
                             const Batch *given) {
    uint8_t few[2 * BLOCK], *codes = given->n <= sizeof few ? few : malloc(given->n);
    Totals totals = column->totals;
    bool fine = codes != NULL;
    for (size_t start = 0; fine && start < given->n; start += BLOCK)
        fine = input_check(admitted, given, start, codes + start, &totals);
    if (fine) {
        column->totals = totals;
        column_count(column, rules,
                     &(Batch){given->n, {(const char *)codes, 1, TYPE_UINT8}, given->scores, given->weights});
    }
    if (codes != few)
        free(codes);
    return fine;
}

static bool check_and_count(Column *column, const Rules *rules, const Admitted *admitted,
                            const Batch *batch) {
    const bool tabled = can_use_table(column, batch->n, batch->weights.data != NULL);
    bool counted;
    if (tabled && !column->table->weighted && !column->squared)
        counted = count_or_take_back(column, rules, admitted, batch, NULL);
    else if (tabled && column->table->weighted && column->squared && batch->n > 16 * BLOCK)
        counted = count_weights_or_take_back(column, rules, admitted, batch);
    else
        return check_then_count(column, rules, admitted, batch);
    if (counted)
        keep_both_houses(column, rules, demand_of(batch));
    return counted;
}

bool column_try_count(Column *column, const Rules *rules, const Admitted *admitted, const Batch *batch) {
    const bool counted =
        column_reserve(column, rules, batch) && check_and_count(column, rules, admitted, batch);
    column_trim(column, rules);
    return counted;
}

bool column_try_count_one(Column *column, const Rules *rules, const Admitted *admitted, int64_t label,
                          double score) {
    const bool positive = label == admitted->positive;
    if (!(positive | (label == admitted->negative)) || score != score)
        return false;
    if (column->squared) {
        const Batch row = {
            1, {(const char *)&label, 8, TYPE_INT64}, {(const char *)&score, 8, TYPE_FLOAT64}, {0}};
        return column_try_count(column, rules, admitted, &row);
    }
    if (!make_waiting_room(column, rules, 1))
        return false;
    column->waiting[column->n_waiting++] = (Row){ordinal_of(score), 2 * positive - 1};
    column->totals.squares[positive]++;
    column->rows++;
    if (column->n_waiting > waiting_limit(column, rules))
        keep_house(column, rules, (Demand){0});
    return true;
}
