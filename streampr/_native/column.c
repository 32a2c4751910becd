/* A column as a whole: settling, combining and copying. */
#include "column.h"

bool column_resize_waiting(Column *column, size_t capacity) {
    Row *rows = capacity <= SIZE_MAX / 32 ? realloc(column->waiting, capacity * sizeof *rows) : NULL;
    if (rows) {
        column->waiting = rows;
        column->capacity = capacity;
    }
    return rows != NULL;
}

void column_drop_table(Column *column) {
    free(column->table);
    column->table = NULL;
}

/* The table must be drained. */
static void raise_level(Column *column, const Rules *rules, int level) {
    if (level > column->level) {
        column->level = level;
        Grid grid = column_grid(column, rules);
        bins_coarsen(&column->bins, &grid);
        column_drop_table(column);
    }
}

/* 0 for none. */
static size_t budget_of(const Column *column, const Rules *rules) {
    return column->hold && column->level == 0 ? 0 : rules->max_bins;
}

static bool sort_in_raw(Column *column, const Rules *rules) {
    Grid grid = column_grid(column, rules);
    Bins sorted = {0};
    bool done = raw_to_bins(&column->raw, &grid, column->table ? 0 : budget_of(column, rules), &sorted);
    raise_level(column, rules, grid.level);
    if (done && column->bins.n) {
        done = bins_merge(&column->bins, &sorted);
    } else if (done) {
        bins_free(&column->bins);
        column->bins = sorted;
        sorted = (Bins){0};
    }
    bins_free(&sorted);
    if (done) {
        column->raw.n = column->raw.n_positive = 0;
        column->probed = column->teeming = false;
        raw_resize(&column->raw, raw_needed(&column->raw, column->promised));
    }
    return done;
}

bool column_sort_in(Column *column, const Rules *rules) {
    if (column->raw.n && !sort_in_raw(column, rules))
        return false;
    Grid grid = column_grid(column, rules);
    if (column->n_waiting && !bins_add_rows(&column->bins, &grid, column->waiting, column->n_waiting))
        return false;
    column->n_waiting = 0;
    return true;
}

/* The table must be drained. */
static bool fit_budget(Column *column, const Rules *rules) {
    const size_t n = column->bins.n, budget = budget_of(column, rules);
    if (budget && n > budget) {
        uint8_t *gaps = malloc(n);
        if (!gaps)
            return false;
        for (size_t start = 0; start + 1 < n; start += BLOCK)
            grid_gaps(column->bins.keys + start, MIN(n - start, BLOCK + 1), gaps + start);
        raise_level(column, rules, grid_fitting_level(gaps, n - 1, column->level, budget));
        free(gaps);
    }
    bins_trim(&column->bins);
    return true;
}

bool column_settle(Column *column, const Rules *rules) {
    if (!column_sort_in(column, rules))
        return false;
    Grid grid = column_grid(column, rules);
    return (!column->table || table_drain(column->table, &grid, &column->bins)) && fit_budget(column, rules);
}

/* Whether the raw rows are all there is, and need not become bins for a query. */
static bool may_stay_raw(const Column *column, const Rules *rules) {
    const Raw *raw = &column->raw;
    const bool plain_grid = !column->hold && !column_grid(column, rules).n_pins;
    /* Many rows are not sorted again for every few that follow. */
    return column_is_all_raw(column) && (plain_grid || !rules->max_bins || raw->n <= rules->max_bins) &&
           (raw->sorted || !column->measured || raw->n <= 2 * BLOCK);
}

bool column_measure(Column *column, const Rules *rules, Measured *measured) {
    if (may_stay_raw(column, rules) && raw_measure(&column->raw, rules->max_bins, measured))
        return column->measured = true;
    if (!column_settle(column, rules))
        return false;
    const Grid grid = column_grid(column, rules);
    return step_ap_measure(&column->bins, &grid, measured);
}

static bool prepare_to_take(Column *column, const Rules *rules, const Bins *others) {
    return column_settle(column, rules) && bins_reserve(&column->bins, column->bins.n + others->n);
}

/* It cannot fail once prepared, and spoils `others`. */
static void take_bins(Column *column, const Rules *rules, int level, Bins *others) {
    raise_level(column, rules, level);
    Grid grid = column_grid(column, rules);
    bins_coarsen(others, &grid);
    bins_merge(&column->bins, others);
    /* If this finds no memory, settling tries again. */
    fit_budget(column, rules);
}

bool column_absorb(Column *column, const Rules *rules, int level, const Bins *others) {
    Bins copy = {0};
    bool room = bins_copy(&copy, others) && prepare_to_take(column, rules, others);
    if (room)
        take_bins(column, rules, level, &copy);
    bins_free(&copy);
    return room;
}

void column_drop_squared(Column *column) {
    if (column->squared)
        column_free(column->squared);
    free(column->squared);
    column->squared = NULL;
    column->tentative = false;
}

bool column_absorb_squared(Column *column, const Rules *rules, int level, const Bins *others) {
    const Rules coarse = squared_rules(rules);
    const bool fresh = !column->squared;
    if (fresh)
        column->squared = calloc(1, sizeof(Column));
    bool done = column->squared && column_absorb(column->squared, &coarse, level, others);
    if (fresh && !done)
        column_drop_squared(column);
    return done;
}

bool column_start_squared(Column *column, const Rules *rules) {
    return column_settle(column, rules) && column_absorb_squared(column, rules, column->level, &column->bins);
}

static size_t own_bytes(size_t ordinals) { return sizeof(OwnPoints) + ordinals * sizeof(int64_t); }

bool column_release(Column *column, const Rules *rules, const int64_t *ordinals, size_t n) {
    OwnPoints *own = n ? malloc(own_bytes(2 * n + rules->n_pins)) : NULL;
    if (n && !own)
        return false;
    if (own) {
        *own = (OwnPoints){.n_own = n};
        memcpy(own->ordinals, ordinals, n * sizeof *ordinals);
        for (size_t i = 0, j = 0; i < n || j < rules->n_pins;) {
            const bool mine = j == rules->n_pins || (i < n && ordinals[i] <= rules->pins[j]);
            const int64_t next = own->ordinals[n + own->n_all++] = mine ? ordinals[i++] : rules->pins[j];
            j += j < rules->n_pins && rules->pins[j] == next;
        }
    }
    free(column->own);
    column->own = own;
    column->hold = false;
    /* Only housekeeping: the next query would coarsen it too. No table was planned while it was over. */
    if (column_settle(column, rules))
        column_plan_table(column, rules,
                          (Demand){.weighted = column->squared,
                                   .narrow = !(column->totals.marks & MARK_FLOAT64),
                                   .repeating = column->repeating});
    return true;
}

/* NULL for no memory, and for nothing to copy. */
static void *duplicate(const void *source, size_t nbytes) {
    void *twin = nbytes ? malloc(nbytes) : NULL;
    return twin ? memcpy(twin, source, nbytes) : NULL;
}

/* A source whose counts are not wanted must be settled. */
static bool replicate(Column *empty, const Column *source, bool with_counts) {
    const OwnPoints *own = source->own;
    *empty = *source;
    empty->bins = (Bins){0};
    empty->raw = (Raw){0};
    empty->capacity = empty->n_waiting = source->n_waiting;
    empty->waiting = duplicate(source->waiting, empty->n_waiting * sizeof(Row));
    empty->table = duplicate(source->table, source->table ? source->table->nbytes : 0);
    empty->own = duplicate(own, own ? own_bytes(own->n_own + own->n_all) : 0);
    empty->squared = source->squared ? calloc(1, sizeof(Column)) : NULL;
    if ((empty->n_waiting && !empty->waiting) || (source->table && !empty->table) || (own && !empty->own) ||
        !bins_copy(&empty->bins, &source->bins) || !raw_copy(&empty->raw, &source->raw))
        return false;
    if (!with_counts) {
        /* The keys stay, as the table is drained into them. The source has them all, so no bin ends empty. */
        for (size_t i = 0; i < empty->bins.n; i++)
            empty->bins.positive[i] = empty->bins.negative[i] = 0;
        memset(&empty->totals, 0, sizeof empty->totals);
    }
    return !source->squared || (empty->squared && replicate(empty->squared, source->squared, with_counts));
}

bool column_copy(Column *empty, const Column *source) { return replicate(empty, source, true); }

bool column_fork(Column *empty, Column *source, const Rules *rules) {
    const Rules coarse = squared_rules(rules);
    return column_settle(source, rules) && (!source->squared || column_settle(source->squared, &coarse)) &&
           replicate(empty, source, false);
}

bool column_join(Column *column, const Rules *rules, Column *fork) {
    const Rules coarse = squared_rules(rules);
    const bool squared = column->squared || fork->squared, fresh = !column->squared;
    bool room = column_settle(fork, rules);
    if (squared)
        room = room && (fork->squared || column_start_squared(fork, rules)) &&
               (!fresh || column_start_squared(column, rules)) && column_settle(fork->squared, &coarse) &&
               prepare_to_take(column->squared, &coarse, &fork->squared->bins);
    if (!room || !prepare_to_take(column, rules, &fork->bins)) {
        if (fresh)
            column_drop_squared(column);
        return false;
    }
    take_bins(column, rules, fork->level, &fork->bins);
    if (squared)
        take_bins(column->squared, &coarse, fork->squared->level, &fork->squared->bins);
    return true;
}

size_t column_nbytes(const Column *column) {
    size_t nbytes = sizeof *column + 24 * column->bins.capacity + sizeof(Row) * column->capacity;
    nbytes += sizeof(int32_t) * column->raw.capacity;
    nbytes += column->table ? column->table->nbytes : 0;
    nbytes += column->own ? own_bytes(column->own->n_own + column->own->n_all) : 0;
    return nbytes + (column->squared ? column_nbytes(column->squared) : 0);
}

void column_free(Column *column) {
    bins_free(&column->bins);
    free(column->raw.scores);
    free(column->waiting);
    free(column->own);
    column_drop_table(column);
    column_drop_squared(column);
}
