#include "column.h"

/* The default budgets give many columns 2^22 bins together. At 25 bytes a bin, this much for their tables
 * and 2 bytes a bin for waiting rows, they stay within 128 MiB. */
#define TABLE_BYTES ((size_t)20 << 20)
/* Shorter streams get no table. */
#define TABLE_AFTER_ROWS 2048

static Grid grid_of(const Column *column, const Rules *rules) {
    return (Grid){column->level, rules->n_pins, rules->pins};
}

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

static bool resize_waiting(Column *column, size_t capacity) {
    Row *rows = capacity <= SIZE_MAX / 32 ? realloc(column->waiting, capacity * sizeof *rows) : NULL;
    if (rows) {
        column->waiting = rows;
        column->capacity = capacity;
    }
    return rows != NULL;
}

bool column_reserve(Column *column, const Rules *rules, size_t rows) {
    size_t needed = column->n_waiting + rows;
    return needed <= column->capacity ||
           resize_waiting(column, MAX(needed, MIN(2 * needed, room_to_keep(column, rules))));
}

void column_trim(Column *column, const Rules *rules) {
    if (column->capacity > MAX(room_to_keep(column, rules), column->n_waiting))
        resize_waiting(column, MAX(column->n_waiting, 1));
}

static void drop_table(Column *column) {
    free(column->table);
    column->table = NULL;
}

static bool sort_in_waiting(Column *column, const Rules *rules) {
    Grid grid = grid_of(column, rules);
    if (column->n_waiting && !bins_add_rows(&column->bins, &grid, column->waiting, column->n_waiting))
        return false;
    column->n_waiting = 0;
    return true;
}

static bool is_over_budget(const Column *column, const Rules *rules) {
    return rules->max_bins && column->bins.n > rules->max_bins;
}

/* The table must be drained. */
static void raise_level(Column *column, const Rules *rules, int level) {
    if (level > column->level) {
        column->level = level;
        Grid grid = grid_of(column, rules);
        bins_coarsen(&column->bins, &grid);
        drop_table(column);
    }
}

static void fit_budget(Column *column, const Rules *rules) {
    Bins *bins = &column->bins;
    if (is_over_budget(column, rules))
        raise_level(column, rules, grid_fitting_level(bins->keys, bins->n, column->level, rules->max_bins));
    bins_trim(bins);
}

bool column_settle(Column *column, const Rules *rules) {
    Grid grid = grid_of(column, rules);
    if (!sort_in_waiting(column, rules) ||
        (column->table && !table_drain(column->table, &grid, &column->bins)))
        return false;
    fit_budget(column, rules);
    return true;
}

static void plan_table(Column *column, const Rules *rules, Demand demand) {
    drop_table(column);
    column->rows_at_plan = column->rows;
    column->missed_since_plan = 0;
    if (column->rows < TABLE_AFTER_ROWS)
        return;
    size_t most = MIN(TABLE_BYTES / rules->n_columns, 96 * column->bins.n);
    demand.max_bytes = rules->max_bins && rules->max_bins < most / 48 ? 48 * rules->max_bins : most;
    Grid grid = grid_of(column, rules);
    column->table = table_plan(&column->bins, &grid, &demand);
}

/* Sorts in the waiting rows when there are enough, and plans anew when the table no longer suits. */
static void keep_house(Column *column, const Rules *rules, Demand demand) {
    const size_t waiting = column->n_waiting, before = column->bins.n;
    const Table *table = column->table;
    /* A table hides how many bins there are. A coarser level, once due, makes it smaller and faster. */
    bool outgrown = table && table->dirty && column->rows / 24 > column->rows_at_plan;
    if ((waiting <= waiting_limit(column, rules) && !outgrown) || !sort_in_waiting(column, rules))
        return;
    const size_t fresh = column->bins.n - before;
    demand.repeating = (table && table->hash_bits) || 2 * fresh < waiting;
    column->scattered = fresh >= 200 && fresh > waiting - waiting / 16;
    bool unsuited = !table || column->missed_since_plan > 32 + column->bins.n / 2;
    if (!unsuited && !outgrown && !is_over_budget(column, rules))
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
        Grid grid = grid_of(column, rules);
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

void column_count(Column *column, const Rules *rules, const Batch *batch) {
    Scratch scratch;
    uint32_t places[BLOCK];
    for (size_t start = 0; start < batch->n; start += BLOCK) {
        Block block = input_block(batch, start, &scratch);
        input_leave_out_skipped(&block, &scratch);
        bool tabled = can_use_table(column, block.n, block.weights != NULL);
        if (tabled) {
            Grid grid = grid_of(column, rules);
            table_find(column->table, &grid, &block, places);
            /* The other columns have pushed this table out of the cache. */
            if (rules->n_columns > 1)
                table_prefetch(column->table, places, block.n);
        }
        count_block(column, rules, &block, tabled ? places : NULL);
        /* Within a batch there is room to wait longer, which saves merges while the bins are few. */
        if (start + BLOCK >= batch->n || (start + BLOCK) % (64 * BLOCK) == 0)
            keep_house(column, rules, demand_of(batch));
    }
    column_trim(column, rules);
}

/* `places` has room for a place and a code for every row. */
static bool check_then_count(Column *column, const Rules *rules, const Admitted *admitted, const Batch *given,
                             uint32_t *places) {
    const size_t n = given->n;
    const Grid grid = grid_of(column, rules);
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
    }
    if (!tabled)
        column_count(column, rules, &batch);
    return true;
}

bool column_try_count(Column *column, const Rules *rules, const Admitted *admitted, const Batch *batch) {
    const size_t n = batch->n;
    uint32_t few[BLOCK + BLOCK / 4], *places = n <= BLOCK ? few : malloc(5 * n);
    bool counted = places && column_reserve(column, rules, n) &&
                   check_then_count(column, rules, admitted, batch, places);
    if (places != few)
        free(places);
    if (counted)
        keep_house(column, rules, demand_of(batch));
    column_trim(column, rules);
    return counted;
}

bool column_try_count_one(Column *column, const Rules *rules, const Admitted *admitted, int64_t label,
                          double score) {
    const bool positive = label == admitted->positive;
    if (!(positive | (label == admitted->negative)) || score != score || admitted->score_size < 8 ||
        !column_reserve(column, rules, 1))
        return false;
    column->waiting[column->n_waiting++] = (Row){ordinal_of(score), 2 * positive - 1};
    column->totals.squares[positive]++;
    column->rows++;
    if (column->n_waiting > waiting_limit(column, rules))
        keep_house(column, rules, (Demand){0});
    return true;
}

bool column_absorb(Column *column, const Rules *rules, int level, const Bins *others) {
    Bins copy = {0};
    bool room = column_settle(column, rules) && bins_copy(&copy, others) &&
                bins_reserve(&column->bins, column->bins.n + others->n);
    if (room) {
        raise_level(column, rules, level);
        Grid grid = grid_of(column, rules);
        bins_coarsen(&copy, &grid);
        bins_merge(&column->bins, &copy);
        fit_budget(column, rules);
    }
    bins_free(&copy);
    return room;
}

bool column_copy(Column *empty, const Column *source) {
    *empty = *source;
    empty->bins = (Bins){0};
    empty->waiting = NULL;
    empty->n_waiting = empty->capacity = 0;
    empty->table = source->table ? malloc(source->table->nbytes) : NULL;
    if ((source->table && !empty->table) || !bins_copy(&empty->bins, &source->bins) ||
        (source->n_waiting && !resize_waiting(empty, source->n_waiting)))
        return false;
    if (source->table)
        memcpy(empty->table, source->table, source->table->nbytes);
    if (source->n_waiting)
        memcpy(empty->waiting, source->waiting, source->n_waiting * sizeof(Row));
    empty->n_waiting = source->n_waiting;
    return true;
}

size_t column_nbytes(const Column *column) {
    size_t table = column->table ? column->table->nbytes : 0;
    return sizeof *column + 24 * column->bins.capacity + sizeof(Row) * column->capacity + table;
}

void column_free(Column *column) {
    bins_free(&column->bins);
    free(column->waiting);
    drop_table(column);
}
