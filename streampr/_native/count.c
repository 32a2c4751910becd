/* The way of rows into a column. */
#include "column.h"

#include <math.h>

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
VECTORISED static size_t count_positives(const uint8_t *labels, size_t n) {
    uint64_t lanes = 0, eight;
    size_t positives = 0;
    for (size_t i = 0; i < n / 8; i++) {
        memcpy(&eight, labels + 8 * i, 8);
        lanes += eight;
    }
    for (size_t i = n / 8 * 8; i < n; i++)
        positives += labels[i];
    const uint64_t alternate = UINT64_C(0x00FF00FF00FF00FF),
                   pairs = (lanes & alternate) + (lanes >> 8 & alternate);
    return positives + (size_t)(pairs * UINT64_C(0x0001000100010001) >> 48);
}

/* A few rows after a query just wait, so that the next query need not read the whole table. */
static bool are_few(const Column *column, size_t n) {
    return column->table && !column->table->dirty && column->n_waiting + n <= column->bins.n / 32;
}

static bool can_use_table(const Column *column, size_t n, bool weighted) {
    return column->table && !are_few(column, n) && (column->table->weighted || !weighted);
}

static Tally tally_of(const Column *column, const uint32_t *places) {
    return (Tally){column->table, places, column->waiting + column->n_waiting, 0, 0};
}

static void note_tally(Column *column, const Tally *tally, size_t rows) {
    column->n_waiting += tally->n_missed;
    column->missed_since_plan += tally->n_missed;
    column->rows += rows;
}

/* With a tally, the rows go to the table, and there is room for all to wait. */
static void count_block(Column *column, const Rules *rules, const Block *block, Tally *tally) {
    const size_t positives = block->weights ? 0 : count_positives(block->labels, block->n);
    if (tally) {
        const Grid grid = column_grid(column, rules);
        table_count(tally, &grid, block);
        note_tally(column, tally, block->n);
    } else {
        const size_t before = column_pending(column);
        const bool few = are_few(column, block->n);
        if (block->narrow && !block->weights && (column->promised || !column->table) &&
            column_make_raw_room(column, rules, block->n))
            raw_add(&column->raw, block->narrow, block->labels, block->n, positives);
        else
            add_to_waiting(column, block);
        column->rows += block->n;
        column->missed_since_plan += few ? 0 : column_pending(column) - before;
    }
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
    const bool tabled = can_use_table(column, block->n, block->weights != NULL) &&
                        column_make_waiting_room(column, rules, block->n);
    Tally tally;
    if (tabled) {
        Grid grid = column_grid(column, rules);
        tally = tally_of(column, places);
        table_find(column->table, &grid, block, places);
        /* The other columns have pushed this table out of the cache. */
        if (rules->n_columns > 1)
            table_prefetch(column->table, places, block->n);
    }
    if (block->n)
        count_block(column, rules, block, tabled ? &tally : NULL);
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
        /* The raw rows of a held column are sorted for its owner to learn from, and once is enough. */
        const bool due =
            (start + BLOCK) % (64 * BLOCK) == 0 && !(column->hold && column->promised && !column->table);
        if (overdue || due || start + BLOCK >= batch->n)
            column_keep_house(column, rules, demand_of(batch));
    }
}

/* Whether the batch is of the kind whose rows table_check_and_find() may take. */
static bool is_usual(const Admitted *admitted, const Batch *batch) {
    const Input labels = batch->labels, scores = batch->scores;
    return admits_zero_and_one(admitted) && scores.type == TYPE_FLOAT32 && scores.stride == 4 &&
           (labels.type == TYPE_INT64 ? labels.stride == 8 : labels.type <= TYPE_UINT8 && labels.stride == 1);
}

/* A batch on its way through a column's table, and its current block. */
typedef struct {
    Column *column;
    const Grid grid;
    const Admitted *admitted;
    const Batch *batch;
    bool usual;
    Block block;
} Passage;

/* Checks the block from `start`, and finds the places of the rows that count. A tally may get some. */
INLINE bool check_and_find(Passage *way, size_t start, Scratch *scratch, uint32_t *places, Tally *tally) {
    Table *table = way->column->table;
    Batch rows = batch_part(way->batch, start, BLOCK);
    const Ahead ahead = input_ahead(way->batch, start);
    const double *weights = NULL;
    if (rows.weights.data &&
        !(weights = input_weights(way->admitted, rows.weights, rows.n, scratch->weights)))
        return false;
    if (way->usual) {
        const int64_t *long_labels =
            rows.labels.type == TYPE_INT64 ? (const int64_t *)rows.labels.data : NULL;
        way->block = (Block){
            rows.n, (const uint8_t *)rows.labels.data, (const float *)rows.scores.data, NULL, weights, ahead};
        way->usual =
            table_check_and_find(table, &way->grid, &way->block, long_labels, scratch->labels, places, tally);
        way->block.labels = scratch->labels;
        if (way->usual)
            return true;
    }
    rows.weights.data = NULL;
    if (!input_check(way->admitted, &rows, 0, scratch->labels, &way->column->totals))
        return false;
    rows.labels = (Input){(const char *)scratch->labels, 1, TYPE_UINT8};
    way->block = input_block(&rows, 0, scratch);
    way->block.weights = weights;
    way->block.ahead = ahead;
    input_leave_out_skipped(&way->block, scratch);
    table_find(table, &way->grid, &way->block, places);
    return true;
}

static void count_with_squares(Column *column, const Block *block, Tally *weights, double *saved) {
    Column *squared = column->squared;
    uint32_t stretches[BLOCK];
    table_find(squared->table, &(Grid){squared->level, 0, NULL}, block, stretches);
    Tally squares = tally_of(squared, stretches);
    table_count_with_squares(weights, &squares, block, saved);
    note_tally(column, weights, block->n);
    note_tally(squared, &squares, block->n);
}

/* To undo weights: the squared column and its table as they were, and a counter for each row. */
typedef struct {
    Column squared;
    Table *table;
    double *counters;
} Saved;

/* The batch's squares are what the squared column has gained, which is quicker than adding them up again.
 * False if they may not be exact. */
static bool total_squares(Column *column, const Admitted *admitted, const Saved *saved) {
    const Column *squared = column->squared;
    double *squares = column->totals.squares;
    const bool exact = table_add_gain(squared->table, saved->table, MAX_WHOLE_SQUARES, squares);
    for (size_t i = saved->squared.n_waiting; i < squared->n_waiting; i++)
        squares[squared->waiting[i].weight > 0] += fabs(squared->waiting[i].weight);
    return admitted->fractional || (exact && squares[0] + squares[1] < MAX_WHOLE_SQUARES);
}

/* Counts each block as soon as it is checked, so that the table works while memory delivers the next rows. */
static bool count_or_take_back(Column *column, const Rules *rules, const Admitted *admitted,
                               const Batch *batch, const Saved *saved) {
    const Column before = *column;
    Passage way = {column, column_grid(column, rules), admitted, batch, .usual = is_usual(admitted, batch)};
    uint32_t places[BLOCK];
    Scratch scratch;
    size_t start = 0;
    for (; start < batch->n; start += BLOCK) {
        Tally tally = tally_of(column, places);
        if (!check_and_find(&way, start, &scratch, places, saved ? NULL : &tally))
            break;
        if (saved)
            count_with_squares(column, &way.block, &tally, saved->counters + start);
        else
            count_block(column, rules, &way.block, &tally);
    }
    if (start >= batch->n && (!saved || total_squares(column, admitted, saved)))
        return true;
    while (start) {
        start -= BLOCK;
        if (check_and_find(&way, start, &scratch, places, NULL))
            table_uncount(column->table, &way.grid, places, way.block.n,
                          saved ? saved->counters + start : NULL);
    }
    *column = before;
    if (saved) {
        *column->squared = saved->squared;
        memcpy(column->squared->table, saved->table, saved->table->nbytes);
    }
    return false;
}

static bool count_weights_or_take_back(Column *column, const Rules *rules, const Admitted *admitted,
                                       const Batch *batch) {
    const Table *table = column->squared->table;
    double *counters = malloc((batch->n + SAVED_AHEAD) * sizeof *counters + table->nbytes);
    if (!counters)
        return false;
    const Saved saved = {*column->squared, memcpy(counters + batch->n + SAVED_AHEAD, table, table->nbytes),
                         counters};
    const bool counted = count_or_take_back(column, rules, admitted, batch, &saved);
    free(counters);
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
    const bool weighted = batch->weights.data != NULL;
    /* The first rows of a dtype must leave their mark. */
    const bool tabled =
        can_use_table(column, batch->n, weighted) && column->totals.marks & mark_of(batch->scores.type);
    bool counted;
    if (tabled && !column->table->weighted && !column->squared)
        counted = count_or_take_back(column, rules, admitted, batch, NULL);
    else if (tabled && weighted && batch->n > 16 * BLOCK && can_use_table(column->squared, batch->n, true))
        counted = count_weights_or_take_back(column, rules, admitted, batch);
    else
        return check_then_count(column, rules, admitted, batch);
    if (counted)
        column_keep_house(column, rules, demand_of(batch));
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
    if (!column_make_waiting_room(column, rules, 1))
        return false;
    column->waiting[column->n_waiting++] = (Row){ordinal_of(score), 2 * positive - 1};
    column->totals.squares[positive]++;
    column->rows++;
    if (column->n_waiting > column_waiting_limit(column, rules))
        column_keep_house(column, rules, (Demand){0});
    return true;
}
