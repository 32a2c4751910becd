/* Rows that name their column. They are staged in the order they came, and then dealt out all at once.
 *
 * A staged row is a *tag* and a float32 score, in 8 bytes. If the score is wide or there is a weight, the
 * tag, the score and the weight have 8 bytes each. A tag is a column and, in its low byte, a code.
 */
#include "columns.h"

static size_t row_size(Kind kind) { return kind.weighted ? 24 : kind.wide ? 16 : 8; }

/* A visit to a column costs about as much as twenty rows. */
static size_t staged_limit(const Columns *columns) {
    return MIN(MAX(128 * columns->rules.n_columns, (size_t)1 << 15), (size_t)1 << 20);
}

INLINE uint32_t tag_of(const char *row) {
    uint32_t tag;
    memcpy(&tag, row, sizeof tag);
    return tag;
}

INLINE double weight_of(const char *row) { return *(const double *)(row + 16); }

/* Dealing out */

typedef struct {
    Columns *columns;
    char *sorted;
    const size_t *ends;
    size_t width; /* the columns of a task */
} Dealing;

static Batch batch_of(const char *rows, size_t n, Kind kind) {
    const uint32_t one = 1;
    const ptrdiff_t size = (ptrdiff_t)row_size(kind);
    return (Batch){n,
                   {rows + (*(const char *)&one ? 0 : 3), size, TYPE_UINT8},
                   {rows + (size == 8 ? 4 : 8), size, kind.wide ? TYPE_FLOAT64 : TYPE_FLOAT32},
                   {kind.weighted ? rows + 16 : NULL, size, TYPE_FLOAT64}};
}

static void add_totals(Totals *totals, const char *rows, size_t n, Kind kind) {
    totals->marks |= kind.mark;
    for (size_t i = 0; kind.weighted && i < n; i++) {
        const double weight = weight_of(rows + 24 * i);
        totals->marks |= weight < 0x1p52 && (double)(int64_t)weight != weight ? MARK_FRACTIONAL : 0;
        totals->squares[tag_of(rows + 24 * i) & 1] += kind.squared ? weight * weight : 0;
    }
}

static bool count_columns(void *context, size_t index, size_t thread) {
    const Dealing *job = context;
    const Rules *rules = &job->columns->rules;
    const Kind kind = job->columns->staged.kind;
    (void)thread;
    for (size_t c = index * job->width; c < MIN((index + 1) * job->width, rules->n_columns); c++) {
        const size_t start = c ? job->ends[c - 1] : 0, n = job->ends[c] - start;
        if (!n)
            continue;
        Column *column = &job->columns->all[c];
        const char *rows = job->sorted + start * row_size(kind);
        const Batch batch = batch_of(rows, n, kind);
        add_totals(&column->totals, rows, n, kind);
        column_count(column, rules, &batch);
        column_trim(column, rules);
    }
    return true;
}

/* `places` comes as the number of rows before each column's, and leaves as the number up to its end. */
INLINE void scatter(const char *restrict rows, size_t n, size_t size, size_t *restrict places,
                    char *restrict sorted) {
    for (size_t i = 0; i < n; i++) {
        PREFETCH(sorted + size * places[tag_of(rows + size * MIN(i + 16, n - 1)) >> 8]);
        memcpy(sorted + size * places[tag_of(rows + size * i) >> 8]++, rows + size * i, size);
    }
}

static bool deal_out(Columns *columns, size_t threads) {
    Staged *staged = &columns->staged;
    const size_t n = staged->n, size = row_size(staged->kind), n_columns = columns->rules.n_columns;
    size_t *places = calloc(n_columns, sizeof *places);
    char *sorted = malloc(n * size);
    bool room = places && sorted;
    for (size_t i = 0; room && i < n; i++)
        places[tag_of(staged->rows + size * i) >> 8]++;
    for (size_t c = 0, before = 0; room && c < n_columns; c++) {
        const Batch like = batch_of(sorted, places[c], staged->kind);
        room = !like.n || column_reserve(&columns->all[c], &columns->rules, &like);
        places[c] = before;
        before += like.n;
    }
    if (room) {
        if (size == 8)
            scatter(staged->rows, n, 8, places, sorted);
        else if (size == 16)
            scatter(staged->rows, n, 16, places, sorted);
        else
            scatter(staged->rows, n, 24, places, sorted);
        Dealing job = {columns, sorted, places, 1 + n_columns / 64};
        threads_run(MIN(threads, 1 + n / THREADS_FROM), (n_columns - 1) / job.width + 1, count_columns, &job);
        staged->n = 0;
        columns_look_over(columns, columns->all, n_columns);
    }
    for (size_t c = 0; !room && c < n_columns; c++)
        column_trim(&columns->all[c], &columns->rules);
    free(places);
    free(sorted);
    return room;
}

bool columns_flush(Columns *columns, size_t threads) {
    if (columns->staged.n && !deal_out(columns, threads))
        return false;
    free(columns->staged.rows);
    columns->staged = (Staged){0};
    return true;
}

/* Staging */

size_t columns_due(const Columns *columns, size_t rows) {
    return columns->staged.n + rows > staged_limit(columns) ? columns->staged.n : 0;
}

static bool make_room(Columns *columns, size_t rows, Kind kind, size_t threads) {
    Staged *staged = &columns->staged;
    const Kind old = staged->kind;
    const bool alike = old.wide == kind.wide && old.weighted == kind.weighted &&
                       old.squared == kind.squared && old.mark == kind.mark;
    if (staged->n && (!alike || columns_due(columns, rows)) && !deal_out(columns, threads))
        return false;
    staged->kind = kind;
    const size_t needed = staged->n + rows;
    if (needed <= staged->capacity / row_size(kind))
        return true;
    const size_t capacity = MAX(needed, MIN(2 * needed, staged_limit(columns))) * row_size(kind);
    char *grown = needed <= SIZE_MAX / 32 ? realloc(staged->rows, capacity) : NULL;
    if (grown) {
        staged->rows = grown;
        staged->capacity = capacity;
    }
    return grown != NULL;
}

INLINE int64_t key_at(Input keys, size_t i) {
    const char *key = input_from(keys, i).data;
    return keys.type == TYPE_INT32 ? *(const int32_t *)key : *(const int64_t *)key;
}

/* False if a key is no column. */
VECTORISED static bool make_tags(Input keys, const Block *block, size_t n_columns, uint32_t *restrict tags) {
    const uint8_t *codes = block->labels;
    const size_t n = block->n;
    if (keys.type == TYPE_INT32 && keys.stride == sizeof(int32_t)) {
        const uint32_t *values = (const uint32_t *)keys.data;
        uint32_t highest = 0;
        for (size_t i = 0; i < n; i++) {
            highest = MAX(highest, values[i]);
            tags[i] = values[i] << 8 | codes[i];
        }
        return highest < n_columns;
    }
    uint64_t highest = 0;
    for (size_t i = 0; i < n; i++) {
        highest = MAX(highest, (uint64_t)key_at(keys, i));
        tags[i] = (uint32_t)key_at(keys, i) << 8 | codes[i];
    }
    return highest < n_columns;
}

/* Writes the rows that count, and returns where they end. */
VECTORISED static char *append(char *restrict to, const Block *block, const uint32_t *restrict tags,
                               size_t size) {
    const Block rows = *block;
    if (size == 8 && !input_has_skipped(rows.labels, rows.n)) {
        for (size_t i = 0; i < rows.n; i++) {
            memcpy(to + 8 * i, &tags[i], 4);
            memcpy(to + 8 * i + 4, &rows.narrow[i], 4);
        }
        return to + 8 * rows.n;
    }
    for (size_t i = 0; i < rows.n; i++) {
        memcpy(to, &tags[i], 4);
        if (rows.narrow)
            memcpy(to + (size == 8 ? 4 : 8), &rows.narrow[i], 4);
        else
            memcpy(to + 8, &rows.wide[i], 8);
        if (rows.weights)
            memcpy(to + 16, &rows.weights[i], 8);
        to += rows.labels[i] <= CODE_POSITIVE ? size : 0;
    }
    return to;
}

bool columns_stage(Columns *columns, const Admitted *admitted, const Batch *given, Input keys, Kind kind,
                   size_t threads) {
    Batch batch = *given;
    uint8_t *codes = admitted ? malloc(batch.n + 1) : NULL;
    Totals totals = {0};
    bool done = !admitted || codes;
    for (size_t start = 0; admitted && done && start < batch.n; start += BLOCK)
        done = input_check(admitted, given, start, codes + start, &totals);
    if (admitted)
        batch.labels = (Input){(const char *)codes, 1, TYPE_UINT8};
    done = done && make_room(columns, MAX(batch.n, 1), kind, threads);
    Staged *staged = &columns->staged;
    const size_t size = row_size(kind);
    char *end = done ? staged->rows + staged->n * size : NULL;
    for (size_t start = 0; done && start < batch.n; start += BLOCK) {
        Scratch scratch;
        uint32_t tags[BLOCK];
        const Block block = input_block(&batch, start, &scratch);
        if ((done = make_tags(input_from(keys, start), &block, columns->rules.n_columns, tags)))
            end = append(end, &block, tags, size);
    }
    if (done) {
        const size_t n = (size_t)(end - staged->rows) / size;
        for (size_t i = 0; n - staged->n < batch.n && i < batch.n; i++)
            if (*input_from(batch.labels, i).data == CODE_OMITTED)
                columns->all[key_at(keys, i)].totals.omitted++;
        staged->n = n;
    }
    free(codes);
    return done;
}
