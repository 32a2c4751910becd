/* Rows that name their column. A visit to a column costs as much as twenty rows, and thousands of columns do
 * not fit the cache. So rows are first *staged* in a tray for every 64 columns, and a full tray is dealt out.
 *
 * A staged row is a *tag* and a float32 score, in 8 bytes. If the score is wide or there is a weight, the
 * tag, the score and the weight have 8 bytes each. A tag is a column and, in its low byte, a code.
 */
#include "columns.h"

#define TRAY_COLUMNS 64
#define TRAY_ROWS (128 * TRAY_COLUMNS)

static size_t row_size(Kind kind) { return kind.weighted ? 24 : kind.wide ? 16 : 8; }

/* Among thousands of columns, fewer visits also mean fewer moves of each column's growing memory. */
static size_t rows_to_deal(const Columns *columns) {
    const size_t budget = columns->rules.max_bins ? columns->rules.max_bins : SIZE_MAX;
    return TRAY_ROWS * (columns->staged.n_trays < 16 ? 1 : MAX(MIN(budget / 128, 4), 1));
}

INLINE uint32_t tag_of(const char *row) {
    uint32_t tag;
    memcpy(&tag, row, sizeof tag);
    return tag;
}

/* Dealing out */

/* `places` comes as the number of rows before each column's, and leaves as the number up to its end. */
INLINE void scatter(const char *restrict rows, size_t n, size_t size, size_t *restrict places,
                    char *restrict to) {
    UNROLLED
    for (size_t i = 0; i < n; i++)
        memcpy(to + size * places[(tag_of(rows + size * i) >> 8) % TRAY_COLUMNS]++, rows + size * i, size);
}

/* Makes a batch with contiguous arrays, which need no more room than the rows. */
VECTORISED static Batch unpack(const char *restrict rows, size_t n, Kind kind, char *restrict to) {
    const size_t size = row_size(kind), score_size = kind.wide ? 8 : 4;
    char *scores = to + 8 * n * kind.weighted, *codes = scores + n * score_size;
    for (size_t i = 0; size == 8 && i < n; i++) {
        codes[i] = (char)((const uint32_t *)rows)[2 * i];
        ((uint32_t *)scores)[i] = ((const uint32_t *)rows)[2 * i + 1];
    }
    for (size_t i = 0; size > 8 && i < n; i++) {
        codes[i] = (char)tag_of(rows + size * i);
        if (kind.wide)
            memcpy(scores + 8 * i, rows + size * i + 8, 8);
        else
            memcpy(scores + 4 * i, rows + size * i + 8, 4);
        if (kind.weighted)
            memcpy(to + 8 * i, rows + size * i + 16, 8);
    }
    return (Batch){n,
                   {codes, 1, TYPE_UINT8},
                   {scores, (ptrdiff_t)score_size, kind.wide ? TYPE_FLOAT64 : TYPE_FLOAT32},
                   {kind.weighted ? to : NULL, 8, TYPE_FLOAT64}};
}

static void count_dealt(Column *column, const Rules *rules, const Batch *batch, Kind kind) {
    const double *weights = (const double *)batch->weights.data;
    column->totals.marks |= kind.mark;
    for (size_t i = 0; weights && i < batch->n && !(column->totals.marks & MARK_FRACTIONAL); i++)
        if (weights[i] < 0x1p52 && (double)(int64_t)weights[i] != weights[i])
            column->totals.marks |= MARK_FRACTIONAL;
    if (kind.squared)
        input_add_squares(weights, (const uint8_t *)batch->labels.data, batch->n, column->totals.squares);
    column_count(column, rules, batch);
}

typedef struct {
    Columns *columns;
    size_t least; /* trays with fewer bytes are left */
} Dealing;

static bool deal_out(void *context, size_t index, size_t thread) {
    const Dealing *job = context;
    const Rules *rules = &job->columns->rules;
    const Kind kind = job->columns->staged.kind;
    Tray *tray = &job->columns->staged.trays[index];
    Column *first = job->columns->all + index * TRAY_COLUMNS;
    const size_t size = row_size(kind), n = tray_bytes(tray) / size;
    (void)thread;
    if (tray_bytes(tray) < job->least)
        return true;
    char *sorted = malloc(n * size);
    if (!sorted)
        return false;
    size_t counts[TRAY_COLUMNS] = {0}, places[TRAY_COLUMNS];
    const char *rows = tray->rows;
    UNROLLED
    for (size_t i = 0; i < n; i++)
        counts[(tag_of(rows + size * i) >> 8) % TRAY_COLUMNS]++;
    bool done = true;
    Batch like = unpack(rows, 0, kind, sorted);
    for (size_t c = 0, before = 0; c < TRAY_COLUMNS; before += counts[c++]) {
        places[c] = before;
        done = done && (!(like.n = counts[c]) || column_reserve(first + c, rules, &like));
    }
    if (size == 8)
        scatter(rows, n, 8, places, sorted);
    else if (size == 16)
        scatter(rows, n, 16, places, sorted);
    else
        scatter(rows, n, 24, places, sorted);
    for (size_t c = 0; c < TRAY_COLUMNS; c++) {
        if (counts[c] && done) {
            const Batch own = unpack(sorted + size * (places[c] - counts[c]), counts[c], kind, tray->rows);
            count_dealt(first + c, rules, &own, kind);
        }
        if (counts[c])
            column_trim(first + c, rules);
    }
    if (done)
        tray->end = tray->rows;
    if (done && (job->least == 1 || (size_t)(tray->limit - tray->rows) > 16 * job->least)) {
        free(tray->rows);
        *tray = (Tray){0};
    }
    free(sorted);
    return done;
}

/* Deals out the trays that have this many bytes. */
static bool deal_out_all(Columns *columns, size_t least, size_t threads) {
    Staged *staged = &columns->staged;
    size_t due = 0;
    for (size_t t = 0; t < staged->n_trays; t++)
        due += tray_bytes(&staged->trays[t]) >= least ? tray_bytes(&staged->trays[t]) : 0;
    threads = MIN(threads, 1 + due / row_size(staged->kind) / THREADS_FROM);
    const bool done = threads_run(threads, staged->n_trays, deal_out, &(Dealing){columns, least});
    staged->n = 0;
    for (size_t t = 0; t < staged->n_trays; t++)
        staged->n += tray_bytes(&staged->trays[t]) / row_size(staged->kind);
    columns_look_over(columns, columns->all, columns->rules.n_columns);
    return done;
}

bool columns_flush(Columns *columns, size_t threads) {
    if (columns->staged.n && !deal_out_all(columns, 1, threads))
        return false;
    columns_drop_staged(columns);
    return true;
}

void columns_drop_staged(Columns *columns) {
    for (size_t t = 0; t < columns->staged.n_trays; t++)
        free(columns->staged.trays[t].rows);
    free(columns->staged.trays);
    columns->staged = (Staged){0};
}

/* Staging */

static bool set_out_trays(Columns *columns, Kind kind, size_t threads) {
    Staged *staged = &columns->staged;
    const Kind old = staged->kind;
    const bool alike = old.wide == kind.wide && old.weighted == kind.weighted &&
                       old.squared == kind.squared && old.mark == kind.mark;
    if (!alike && !columns_flush(columns, threads))
        return false;
    staged->kind = kind;
    const size_t n = (columns->rules.n_columns + TRAY_COLUMNS - 1) / TRAY_COLUMNS;
    Tray *trays = n > staged->n_trays ? realloc(staged->trays, n * sizeof *trays) : staged->trays;
    if (!trays)
        return false;
    for (staged->trays = trays; staged->n_trays < n; staged->n_trays++)
        trays[staged->n_trays] = (Tray){0};
    return true;
}

RARE static bool widen(Tray *tray, size_t size) {
    const size_t used = tray_bytes(tray), rows = ((uintptr_t)tray->limit - (uintptr_t)tray->rows) / size;
    const size_t wanted = rows < TRAY_ROWS ? MAX(4 * rows, 10) : 2 * rows;
    char *grown = wanted <= SIZE_MAX / 32 ? realloc(tray->rows, wanted * size) : NULL;
    if (grown)
        *tray = (Tray){grown, grown + used, grown + wanted * size};
    return grown != NULL;
}

VECTORISED static void pack(const Block *block, const uint32_t *restrict tags, size_t size,
                            char *restrict to) {
    const Block rows = *block;
    for (size_t i = 0; size == 8 && i < rows.n; i++) {
        ((uint32_t *)to)[2 * i] = tags[i];
        memcpy((uint32_t *)to + 2 * i + 1, &rows.narrow[i], 4);
    }
    for (size_t i = 0; size > 8 && i < rows.n; i++, to += size) {
        memcpy(to, &tags[i], 4);
        if (rows.narrow)
            memcpy(to + 8, &rows.narrow[i], 4);
        else
            memcpy(to + 8, &rows.wide[i], 8);
        if (rows.weights)
            memcpy(to + 16, &rows.weights[i], 8);
    }
}

/* Returns how many rows it got through, which is fewer than all if there is no memory. */
INLINE size_t append(Tray *trays, const char *restrict rows, size_t n, size_t size, bool may_skip) {
    UNROLLED
    for (size_t i = 0; i < n; i++) {
        const uint32_t tag = tag_of(rows + size * i);
        Tray *tray = &trays[(tag >> 8) / TRAY_COLUMNS];
        if (UNLIKELY(tray->end == tray->limit) && !widen(tray, size))
            return i;
        char *to = tray->end;
        tray->end = to + (may_skip && tag & CODE_SKIPPED ? 0 : size);
        PREFETCH(to + CACHE_LINE);
        memcpy(to, rows + size * i, size);
    }
    return n;
}

INLINE size_t append_to_one(Tray *tray, const Block *block, const uint32_t *tags, size_t size) {
    while ((uintptr_t)tray->limit - (uintptr_t)tray->end < block->n * size)
        if (!widen(tray, size))
            return 0;
    pack(block, tags, size, tray->end);
    tray->end += block->n * size;
    return block->n;
}

/* The values less `first`, or `beyond` for those that are not below it then. */
#define CLAMP(type)                                                                                          \
    for (size_t i = 0; i < n; i++) {                                                                         \
        const type value = values.stride == sizeof(type) ? ((const type *)values.data)[i]                    \
                                                         : *(const type *)input_from(values, i).data;        \
        tags[i] = (uint32_t)MIN((uint64_t)value - first, beyond);                                            \
    }

/* Puts each row's column above the code in its tag. False if a key has no column. */
VECTORISED static bool find_columns(const Keys *keys, size_t start, size_t n, size_t n_columns,
                                    const uint8_t *restrict codes, uint32_t *restrict tags) {
    const Input values = input_from(keys->values, start);
    const int32_t *table = keys->table;
    const uint64_t first = (uint64_t)keys->first, beyond = table ? keys->n_table - 1 : n_columns;
    if (values.type == TYPE_INT32) {
        CLAMP(int32_t)
    } else {
        CLAMP(int64_t)
    }
    if (table) {
        UNROLLED
        for (size_t i = 0; i < n; i++)
            tags[i] = (uint32_t)table[tags[i]];
    }
    uint32_t lowest = UINT32_MAX, highest = 0;
    for (size_t i = 0; i < n; i++) {
        lowest = MIN(lowest, tags[i]);
        highest = MAX(highest, tags[i]);
        tags[i] = tags[i] << 8 | codes[i];
    }
    return highest < n_columns && (lowest || !table);
}

static bool make_tags(const Columns *columns, const Admitted *admitted, const Batch *batch, const Keys *keys,
                      uint32_t *tags) {
    const size_t n_columns = columns->rules.n_columns;
    Totals totals = {0};
    for (size_t start = 0; start < batch->n; start += BLOCK) {
        const Batch rows = batch_part(batch, start, BLOCK);
        Scratch scratch;
        if ((admitted && !input_check(admitted, batch, start, scratch.labels, &totals)) ||
            !find_columns(keys, start, rows.n, n_columns,
                          admitted ? scratch.labels : input_block(&rows, 0, &scratch).labels, tags + start))
            return false;
    }
    return true;
}

static bool append_all(Staged *staged, Batch batch, const uint32_t *tags, bool may_skip) {
    const size_t size = row_size(staged->kind);
    /* The blocks' labels are not used, as the tags have the codes. */
    batch.labels = (Input){(const char *)tags, 1, TYPE_UINT8};
    for (size_t start = 0, taken; start < batch.n; start += BLOCK) {
        Scratch scratch;
        uint64_t room[3 * BLOCK];
        const Block block = input_block(&batch, start, &scratch);
        if (staged->n_trays == 1 && !may_skip) {
            taken = append_to_one(staged->trays, &block, tags + start, size);
        } else {
            pack(&block, tags + start, size, (char *)room);
            taken = size == 8 && !may_skip ? append(staged->trays, (char *)room, block.n, 8, false)
                    : size == 8            ? append(staged->trays, (char *)room, block.n, 8, true)
                    : size == 16           ? append(staged->trays, (char *)room, block.n, 16, true)
                                           : append(staged->trays, (char *)room, block.n, 24, true);
        }
        if (taken < block.n) {
            for (size_t i = 0; i < start + taken; i++)
                staged->trays[(tags[i] >> 8) / TRAY_COLUMNS].end -= tags[i] & CODE_SKIPPED ? 0 : size;
            return false;
        }
    }
    return true;
}

VECTORISED static size_t count_skipped(const uint32_t *tags, size_t n) {
    size_t skipped = 0;
    for (size_t i = 0; i < n; i++)
        skipped += tags[i] / CODE_SKIPPED % 2;
    return skipped;
}

bool columns_stage(Columns *columns, const Admitted *admitted, const Batch *batch, const Keys *keys,
                   Kind kind, size_t threads) {
    Staged *staged = &columns->staged;
    uint32_t *tags = malloc(batch->n * sizeof *tags + 1);
    bool done = tags && make_tags(columns, admitted, batch, keys, tags);
    const size_t skipped = done ? count_skipped(tags, batch->n) : 0;
    done = done && set_out_trays(columns, kind, threads) && append_all(staged, *batch, tags, skipped);
    if (done) {
        for (size_t i = 0; skipped && i < batch->n; i++)
            if ((uint8_t)tags[i] == CODE_OMITTED)
                columns->all[tags[i] >> 8].totals.omitted++;
        staged->n += batch->n - skipped;
        staged->unseen += batch->n;
    }
    free(tags);
    /* Only housekeeping: the trays can wait. */
    if (done && !columns_are_patient(columns, 0)) {
        staged->unseen = 0;
        deal_out_all(columns, rows_to_deal(columns) * row_size(kind), threads);
    }
    return done;
}

/* Looking takes a moment for every tray, and if columns are held for every column. */
bool columns_are_patient(const Columns *columns, size_t rows) {
    return columns->staged.unseen + rows < TRAY_ROWS / 4 + 4 * columns->rules.n_columns;
}
