/* The way of rows into a column, and the housekeeping that keeps that way short. */
#include "column.h"

/* The default budgets give many columns 2^22 bins together. At 25 bytes a bin, this much for their tables
 * and 2 bytes a bin for waiting rows, they stay within 128 MiB. */
#define TABLE_BYTES ((size_t)20 << 20)
/* Shorter streams get no table. */
#define TABLE_AFTER_ROWS 2048

/* Rows wait until sorting them in is cheap for each: a merge takes time for every bin. */
static size_t waiting_limit(const Column *column, const Rules *rules) {
    const size_t n = column->bins.n;
    if (column->table)
        return 32 + n / (rules->n_columns == 1 ? 4 : 16);
    size_t limit = 32 + (rules->n_columns == 1 ? n : n / 3);
    /* If scores hardly repeat, the bins will fill their budget anyway. Until then the rows may use it. */
    size_t budget = 30 * MIN(rules->max_bins, 65536);
    if (column->scattered && budget > 25 * n)
        limit = MAX(limit, MIN(64 * n, (budget - 25 * n) / sizeof(Row)));
    return limit;
}

static size_t room_to_keep(const Column *column, const Rules *rules) {
    const size_t n = column->bins.n, limit = waiting_limit(column, rules);
    return rules->n_columns == 1 ? MAX(limit + 64, 2 * n) : limit + MIN(n, 256);
}

static bool make_room(Column *column, const Rules *rules, size_t rows) {
    size_t needed = column->n_waiting + rows;
    return needed <= column->capacity ||
           column_resize_waiting(column, MAX(needed, MIN(2 * needed, room_to_keep(column, rules))));
}

bool column_reserve(Column *column, const Rules *rules, const Batch *batch) {
    if (batch->weights.data && !column->squared && !(column->tentative = column_start_squared(column, rules)))
        return false;
    const Rules coarse = squared_rules(rules);
    return make_room(column, rules, batch->n) &&
           (!column->squared || make_room(column->squared, &coarse, batch->n));
}

void column_trim(Column *column, const Rules *rules) {
    if (column->capacity > MAX(room_to_keep(column, rules), column->n_waiting))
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
    if (column->rows < TABLE_AFTER_ROWS)
        return;
    size_t most = MIN(TABLE_BYTES / rules->n_columns, 96 * column->bins.n);
    demand.max_bytes = rules->max_bins && rules->max_bins < most / 48 ? 48 * rules->max_bins : most;
    Grid grid = column_grid(column, rules);
    column->table = table_plan(&column->bins, &grid, &demand);
}

/* Sorts in the waiting rows when there are enough, and plans anew when the table no longer suits. */
static void keep_house(Column *column, const Rules *rules, Demand demand) {
    const size_t waiting = column->n_waiting, before = column->bins.n;
    const Table *table = column->table;
    /* A table hides how many bins there are. A coarser level, once due, makes it smaller and faster. */
    bool outgrown = table && table->dirty && column->rows / 24 > column->rows_at_plan;
    if ((waiting <= waiting_limit(column, rules) && !outgrown) || !column_sort_in(column, rules))
        return;
    const size_t fresh = column->bins.n - before;
    demand.repeating = (table && table->hash_bits) || 2 * fresh < waiting;
    column->scattered = fresh >= 200 && fresh > waiting - waiting / 16;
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

/* With `places`, the rows go to the table. */
static void count_block(Column *column, const Rules *rules, const Block *block, const uint32_t *places) {
    const size_t before = column->n_waiting;
    const bool few = !places && are_few(column, block->n);
    if (places) {
        Grid grid = column_grid(column, rules);
        column->n_waiting += table_count(column->table, &grid, block, places, column->waiting + before);
    } else {
        add_to_waiting(column, block);
    }
    column->rows += block->n;
    column->missed_since_plan += few ? 0 : column->n_waiting - before;
    if (!block->weights) {
        size_t positives = count_positives(block->labels, block->n);
        column->totals.squares[1] += (double)positives;
        column->totals.squares[0] += (double)(block->n - positives);
    }
}

static Demand demand_of(const Batch *batch) {
    return (Demand){.weighted = batch->weights.data != NULL, .narrow = input_is_narrow(batch)};
}

static void find_and_count(Column *column, const Rules *rules, const Block *block) {
    uint32_t places[BLOCK];
    const bool tabled = can_use_table(column, block->n, block->weights != NULL);
    if (tabled) {
        Grid grid = column_grid(column, rules);
        table_find(column->table, &grid, block, places);
        /* The other columns have pushed this table out of the cache. */
        if (rules->n_columns > 1)
            table_prefetch(column->table, places, block->n);
    }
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
        input_leave_out_skipped(&block, &scratch);
        find_and_count(column, rules, &block);
        if (column->squared)
            count_squared(column, rules, block);
        /* Within a batch there is room to wait longer, which saves merges while the bins are few. */
        if (start + BLOCK >= batch->n || (start + BLOCK) % (64 * BLOCK) == 0)
            keep_both_houses(column, rules, demand_of(batch));
    }
}

/* `places` has room for a place and a code for every row. */
static bool check_then_count(Column *column, const Rules *rules, const Admitted *admitted, const Batch *given,
                             uint32_t *places) {
    const size_t n = given->n;
    const Grid grid = column_grid(column, rules);
    uint8_t *codes = (uint8_t *)(places + n);
    const Batch batch = {n, {(const char *)codes, 1, TYPE_UINT8}, given->scores, given->weights};
    Totals totals = column->totals;
    bool tabled = can_use_table(column, n, given->weights.data != NULL);
    Scratch scratch;
    for (size_t start = 0; start < n; start += BLOCK) {
        if (!input_check(admitted, given, start, codes + start, &totals))
            return false;
        if ((tabled = tabled && !input_has_skipped(codes + start, MIN(n - start, BLOCK)))) {
            Block block = input_block(&batch, start, &scratch);
            block.ahead = input_ahead(given, start);
            table_find(column->table, &grid, &block, places + start);
        }
    }
    column->totals = totals;
    for (size_t start = 0; tabled && start < n; start += BLOCK) {
        Block block = input_block(&batch, start, &scratch);
        count_block(column, rules, &block, places + start);
        if (column->squared)
            count_squared(column, rules, block);
    }
    if (!tabled)
        column_count(column, rules, &batch);
    return true;
}

bool column_try_count(Column *column, const Rules *rules, const Admitted *admitted, const Batch *batch) {
    const size_t n = batch->n;
    uint32_t few[BLOCK + BLOCK / 4], *places = n <= BLOCK ? few : malloc(5 * n);
    bool counted = places && column_reserve(column, rules, batch) &&
                   check_then_count(column, rules, admitted, batch, places);
    if (places != few)
        free(places);
    if (counted)
        keep_both_houses(column, rules, demand_of(batch));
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
    if (!make_room(column, rules, 1))
        return false;
    column->waiting[column->n_waiting++] = (Row){ordinal_of(score), 2 * positive - 1};
    column->totals.squares[positive]++;
    column->rows++;
    if (column->n_waiting > waiting_limit(column, rules))
        keep_house(column, rules, (Demand){0});
    return true;
}
