/* A batch with a score for each row and column, read where it lies.
 *
 * The batch is cut into *pieces* of up to BLOCK rows. All pieces of a *slab* are checked, then room is
 * reserved, and then each column gets its part of each piece. A batch of several slabs goes to a copy.
 */
#include "columns.h"
#include "halves.h"

#define SLAB_SCORES ((size_t)1 << 23)
#define SLAB_ROWS ((size_t)1 << 20)
/* Neighbouring columns are gathered together, since each alone would fetch every line of the batch. */
#define TILE_COLUMNS 16
/* From this many rows, scores of 16 bits are counted in `Halves`. That can fail, and so needs a copy. */
#define HALVES_FROM ((size_t)1 << 15)

typedef struct {
    size_t n;
    Layout scores, codes; /* there are no codes if the labels are classes */
    Input weights;
    const int32_t *classes;
    const uint16_t *kept; /* which rows of the scores the n are, or NULL for all */
} Piece;

typedef struct {
    Columns *columns;
    const Admitted *admitted;
    const Dense *dense;
    Piece *pieces;
    size_t n_pieces, width; /* the columns of a task */
    Totals shared;
    Halves **halves; /* one for each thread, made when it is needed; or NULL */
    /* Room for what checking finds out, which is handed to the pieces in turn. */
    double *weights;
    int32_t *classes;
    uint16_t *kept;
    uint8_t *codes;
} Slab;

static Input column_of(Layout layout, size_t column) {
    layout.rows.data += (ptrdiff_t)column * layout.column;
    return layout.rows;
}

static Layout layout_from(Layout layout, size_t part, size_t row) {
    if (layout.rows.data)
        layout.rows.data += (ptrdiff_t)part * layout.part + (ptrdiff_t)row * layout.rows.stride;
    return layout;
}

static Input across(Layout layout, size_t row) {
    return (Input){input_from(layout.rows, row).data, layout.column, layout.rows.type};
}

/* Whether across() goes on from each row into the next. */
static bool is_flat(Layout layout, size_t n_columns) {
    return layout.rows.stride == layout.column * (ptrdiff_t)n_columns;
}

static bool is_by_row(Layout layout) { return llabs(layout.column) < llabs(layout.rows.stride); }

/* Checking */

static bool flag_nan_rows(Layout scores, size_t n, size_t n_columns, uint8_t *flags) {
    memset(flags, 0, n);
    if (is_flat(scores, n_columns) && !input_has_flaws(across(scores, 0), n * n_columns))
        return true;
    if (is_by_row(scores) && scores.rows.type != TYPE_INT64) {
        for (size_t i = 0; i < n; i++)
            flags[i] = input_has_flaws(across(scores, i), n_columns);
        return true;
    }
    for (size_t c = 0; c < n_columns; c++)
        if (input_has_flaws(column_of(scores, c), n) && !input_flag_nans(column_of(scores, c), n, flags))
            return false;
    return true;
}

/* Leaves only the rows that count. */
static bool check_classes(Slab *slab, Piece *piece, Input given, const double *weights) {
    const Admitted *admitted = slab->admitted;
    const size_t n = piece->n, n_columns = slab->columns->rules.n_columns;
    double spare[BLOCK];
    uint8_t is_nan[BLOCK];
    if (!flag_nan_rows(piece->scores, n, n_columns, is_nan))
        return false;
    const double *labels = input_doubles(given, n, spare), beyond = (double)n_columns;
    const bool ignores = admitted->ignored != admitted->positive;
    int32_t *classes = slab->classes;
    uint16_t *rows = slab->kept;
    size_t kept = 0, omitted = 0;
    bool strange = false;
    for (size_t i = 0; i < n; i++) {
        const double label = labels[i];
        const bool ignored = ignores & (label == admitted->ignored);
        const int32_t number = (int32_t)kept_if((label >= 0) & (label < beyond), label);
        strange |= !ignored & (number != label);
        omitted += (!ignored) & is_nan[i];
        classes[kept] = number;
        rows[kept] = (uint16_t)i;
        if (weights)
            slab->weights[kept] = weights[i];
        kept += !(ignored | is_nan[i]);
    }
    piece->n = kept;
    piece->classes = classes;
    piece->kept = kept < n ? rows : NULL;
    slab->classes += n;
    slab->kept += n;
    slab->shared.omitted += omitted;
    slab->shared.marks |= kept ? mark_of(piece->scores.rows.type) : 0;
    return !strange && (admitted->omits || !omitted);
}

static bool check_run(Slab *slab, Input labels, Input scores, size_t n) {
    const Batch run = {n, labels, scores, {0}};
    Totals totals = {.marks = slab->shared.marks};
    for (size_t start = 0; start < n; start += BLOCK)
        if (!input_check(slab->admitted, &run, start, slab->codes + start, &totals))
            return false;
    slab->codes += n;
    slab->shared.marks = totals.marks;
    return true;
}

static bool check_binary(Slab *slab, Piece *piece, Layout labels) {
    const size_t n = piece->n, n_columns = slab->columns->rules.n_columns;
    const bool flat = is_flat(labels, n_columns) && is_flat(piece->scores, n_columns);
    const Input codes = {(const char *)slab->codes, flat ? (ptrdiff_t)n_columns : 1, TYPE_UINT8};
    piece->codes = (Layout){codes, 0, flat ? 1 : (ptrdiff_t)n};
    if (flat)
        return check_run(slab, across(labels, 0), across(piece->scores, 0), n * n_columns);
    for (size_t c = 0; c < n_columns; c++)
        if (!check_run(slab, column_of(labels, c), column_of(piece->scores, c), n))
            return false;
    return true;
}

static bool check_piece(Slab *slab, Piece *piece, size_t part, size_t row, double *weighed) {
    const Dense *dense = slab->dense;
    const size_t n = MIN(dense->rows - row, BLOCK);
    const Layout labels = layout_from(dense->labels, part, row);
    *piece = (Piece){n, layout_from(dense->scores, part, row),
                     .weights = layout_from(dense->weights, part, row).rows};
    if (dense->kind == LABELS_CHECKED) {
        piece->codes = labels;
        return true;
    }
    double spare[BLOCK];
    const double *weights = NULL;
    if (piece->weights.data && !(weights = input_weights(slab->admitted, piece->weights, n, spare)))
        return false;
    for (size_t i = 0; weights && i < n; i++)
        *weighed += weights[i] * weights[i];
    if (dense->kind == LABELS_BINARY)
        return check_binary(slab, piece, labels);
    const bool admitted = check_classes(slab, piece, labels.rows, weights);
    if (weights) {
        piece->weights = (Input){(const char *)slab->weights, sizeof(double), TYPE_FLOAT64};
        slab->weights += n;
    }
    return admitted;
}

/* Counting */

/* The padding keeps the columns in different sets of the cache. */
typedef struct {
    uint8_t codes[TILE_COLUMNS][BLOCK + CACHE_LINE];
    union {
        uint8_t of1[TILE_COLUMNS][BLOCK + CACHE_LINE];
        uint16_t of2[TILE_COLUMNS][BLOCK + CACHE_LINE / 2];
        uint32_t of4[TILE_COLUMNS][BLOCK + CACHE_LINE / 4];
        uint64_t of8[TILE_COLUMNS / 2][BLOCK + CACHE_LINE / 8];
    } scores;
} Tile;

INLINE void gather(char *restrict to, size_t size, Layout from, const uint16_t *kept, size_t n,
                   size_t width) {
    for (size_t i = 0; i < n; i++) {
        const char *row = from.rows.data + (ptrdiff_t)(kept ? kept[i] : i) * from.rows.stride;
        for (size_t c = 0; c < width; c++)
            memcpy(to + c * (BLOCK * size + CACHE_LINE) + i * size, row + (ptrdiff_t)c * from.column, size);
    }
}

INLINE void gather_sized(char *to, size_t size, Layout from, const uint16_t *kept, size_t n, size_t width) {
    const size_t full = MIN(TILE_COLUMNS, CACHE_LINE / size);
    if (width == 1 && kept)
        gather(to, size, from, kept, n, 1);
    else if (width == full && from.column == (ptrdiff_t)size)
        gather(to, size, (Layout){from.rows, 0, (ptrdiff_t)size}, kept, n, full);
    else
        gather(to, size, from, kept, n, width);
}

/* Columns `first` on, each contiguous: in `tile` unless they were already. */
static Layout gathered(void *tile, Layout from, const uint16_t *kept, size_t n, size_t first, size_t width) {
    const size_t size = type_size(from.rows.type);
    from.rows = column_of(from, first);
    if (!kept && from.rows.stride == (ptrdiff_t)size)
        return from;
    switch (size) {
    case 1: gather_sized(tile, 1, from, kept, n, width); break;
    case 2: gather_sized(tile, 2, from, kept, n, width); break;
    case 4: gather_sized(tile, 4, from, kept, n, width); break;
    default: gather_sized(tile, 8, from, kept, n, width);
    }
    return (Layout){{tile, (ptrdiff_t)size, from.rows.type}, 0, (ptrdiff_t)(BLOCK * size + CACHE_LINE)};
}

VECTORISED static void mark_class(const int32_t *restrict classes, int32_t number, uint8_t *restrict codes,
                                  size_t n) {
    for (size_t i = 0; i < n; i++)
        codes[i] = classes[i] == number;
}

static void count_piece(const Slab *slab, const Piece *piece, size_t first, size_t width) {
    const size_t n = piece->n;
    Tile tile;
    double spare[BLOCK];
    Input weights = piece->weights;
    if (weights.data)
        weights = (Input){(const char *)input_doubles(weights, n, spare), sizeof(double), TYPE_FLOAT64};
    const Layout scores = gathered(&tile.scores, piece->scores, piece->kept, n, first, width);
    const Layout codes = piece->classes ? (Layout){{(const char *)tile.codes, 1, TYPE_UINT8}, 0, 0}
                                        : gathered(tile.codes, piece->codes, NULL, n, first, width);
    for (size_t c = 0; c < width; c++) {
        Column *column = &slab->columns->all[first + c];
        const Batch batch = {n, column_of(codes, c), column_of(scores, c), weights};
        const uint8_t *labels = (const uint8_t *)batch.labels.data;
        if (piece->classes)
            mark_class(piece->classes, (int32_t)(first + c), tile.codes[0], n);
        else if (slab->admitted && slab->admitted->omits)
            column->totals.omitted += input_count_omitted(labels, n);
        if (slab->admitted && weights.data)
            input_add_squares((const double *)weights.data, labels, n, column->totals.squares);
        if (c + 1 < width)
            PREFETCH(column[1].table);
        column_count(column, &slab->columns->rules, &batch);
    }
}

static bool count_columns(void *context, size_t index, size_t thread) {
    const Slab *slab = context;
    const Rules *rules = &slab->columns->rules;
    const size_t first = index * slab->width, width = MIN(slab->width, rules->n_columns - first);
    (void)thread;
    for (size_t p = 0; p < slab->n_pieces; p++)
        if (slab->pieces[p].n)
            count_piece(slab, &slab->pieces[p], first, width);
    for (Column *column = slab->columns->all + first, *end = column + width; column < end; column++) {
        totals_add(&column->totals, &slab->shared);
        column_trim(column, rules);
    }
    return true;
}

static void count_halves(uint32_t *restrict counts, const Piece *given, size_t c, Totals *totals) {
    const Piece piece = *given;
    const uint16_t *scores = (const uint16_t *)column_of(piece.scores, c).data;
    if (piece.classes && piece.kept) {
        UNROLLED
        for (size_t i = 0; i < piece.n; i++)
            counts[2 * (size_t)scores[piece.kept[i]] + (piece.classes[i] == (int32_t)c)]++;
    } else if (piece.classes) {
        UNROLLED
        for (size_t i = 0; i < piece.n; i++)
            counts[2 * (size_t)scores[i] + (piece.classes[i] == (int32_t)c)]++;
    } else {
        const uint8_t *codes = (const uint8_t *)column_of(piece.codes, c).data;
        totals->omitted += input_count_omitted(codes, piece.n);
        for (size_t i = 0; i < piece.n; i++)
            counts[2 * (size_t)scores[i] + (codes[i] & 1)] += codes[i] <= CODE_POSITIVE;
    }
}

static bool count_column_of_halves(void *context, size_t c, size_t thread) {
    const Slab *slab = context;
    Column *column = &slab->columns->all[c];
    Halves **halves = &slab->halves[thread];
    if (!*halves && !(*halves = calloc(1, sizeof **halves)))
        return false;
    for (size_t p = 0; p < slab->n_pieces; p++)
        count_halves((*halves)->counts, &slab->pieces[p], c, &column->totals);
    totals_add(&column->totals, &slab->shared);
    return halves_hand_over(*halves, slab->dense->scores.rows.type, column, &slab->columns->rules);
}

static bool suits_halves(const Columns *columns, const Dense *dense) {
    const Input scores = dense->scores.rows;
    bool suits = (scores.type == TYPE_FLOAT16 || scores.type == TYPE_BFLOAT16) && scores.stride == 2 &&
                 !dense->weights.rows.data && dense->kind != LABELS_CHECKED &&
                 dense->parts * dense->rows >= HALVES_FROM &&
                 !is_flat(dense->scores, columns->rules.n_columns);
    for (size_t c = 0; suits && c < columns->rules.n_columns; c++)
        suits = !columns->all[c].squared;
    return suits;
}

static bool reserve(Columns *columns, const Batch *like) {
    bool room = true;
    for (size_t c = 0; room && c < columns->rules.n_columns; c++)
        room = column_reserve(&columns->all[c], &columns->rules, like);
    for (size_t c = 0; !room && c < columns->rules.n_columns; c++)
        column_trim(&columns->all[c], &columns->rules);
    return room;
}

static size_t pieces_a_part(const Dense *dense) { return (dense->rows - 1) / BLOCK + 1; }

static bool count_slab(Columns *columns, const Admitted *admitted, const Dense *dense, size_t start, size_t n,
                       size_t threads, Halves **halves) {
    const size_t n_columns = columns->rules.n_columns, most = n * MIN(dense->rows, BLOCK);
    const size_t classes = dense->kind == LABELS_CLASSES ? most : 0;
    const size_t weights = dense->weights.rows.data ? classes : 0;
    const size_t codes = dense->kind == LABELS_BINARY ? most * n_columns : 0;
    double *room = malloc(weights * sizeof(double) + n * sizeof(Piece) + classes * 6 + codes);
    if (!room)
        return false;
    Slab slab = {columns,         admitted, dense, (Piece *)(room + weights), n, .shared.marks = dense->marks,
                 .halves = halves};
    slab.weights = room;
    slab.classes = (int32_t *)(slab.pieces + n);
    slab.kept = (uint16_t *)(slab.classes + classes);
    slab.codes = (uint8_t *)(slab.kept + classes);
    Batch like = {0, .scores = dense->scores.rows, .weights = dense->weights.rows};
    double weighed = columns->weighed;
    bool done = true;
    for (size_t p = 0; done && p < n; p++) {
        const size_t part = (start + p) / pieces_a_part(dense), block = (start + p) % pieces_a_part(dense);
        done = check_piece(&slab, &slab.pieces[p], part, block * BLOCK, &weighed);
        like.n += slab.pieces[p].n;
    }
    done = done && (!admitted || admitted->fractional || weighed < MAX_WHOLE_SQUARES);
    threads = MIN(threads, 1 + like.n * n_columns / THREADS_FROM);
    if (done && halves) {
        done = threads_run(threads, n_columns, count_column_of_halves, &slab);
    } else if ((done = done && reserve(columns, &like))) {
        const size_t tile = MIN(TILE_COLUMNS, CACHE_LINE / type_size(dense->scores.rows.type));
        slab.width = is_by_row(dense->scores) ? MIN(tile, (n_columns - 1) / threads + 1) : 1;
        threads_run(threads, (n_columns - 1) / slab.width + 1, count_columns, &slab);
        columns->weighed = weighed;
    }
    columns_look_over(columns, columns->all, n_columns);
    free(room);
    return done;
}

static void swap_axes(Layout *layout) {
    const ptrdiff_t part = layout->part;
    layout->part = layout->rows.stride;
    layout->rows.stride = part;
}

bool columns_count_dense(Columns *columns, const Admitted *admitted, Dense dense, size_t threads) {
    if (!dense.parts || !dense.rows || !columns->rules.n_columns)
        return true;
    /* Whether a dtype has come depends on which weights are 0, and the input rules know that best. */
    if (admitted && dense.weights.rows.data &&
        !(columns->all->totals.marks & mark_of(dense.scores.rows.type)))
        return false;
    /* The order of the rows is no matter, and short pieces are slow. */
    if (dense.rows < MIN(dense.parts, 64)) {
        const size_t parts = dense.parts;
        dense.parts = dense.rows;
        dense.rows = parts;
        swap_axes(&dense.labels);
        swap_axes(&dense.scores);
        swap_axes(&dense.weights);
    }
    const size_t n = dense.parts * pieces_a_part(&dense);
    const size_t step =
        MAX(MIN(SLAB_ROWS, SLAB_SCORES / columns->rules.n_columns) / MIN(dense.rows, BLOCK), 1);
    Halves *own[MAX_THREADS] = {0}, **halves = suits_halves(columns, &dense) ? own : NULL;
    if (n <= step && !halves)
        return count_slab(columns, admitted, &dense, 0, n, threads, NULL);
    Columns draft;
    bool done = columns_copy(&draft, columns);
    for (size_t start = 0; done && start < n; start += step)
        done = !(admitted && draft.over) &&
               count_slab(&draft, admitted, &dense, start, MIN(step, n - start), threads, halves);
    for (size_t t = 0; t < MAX_THREADS; t++)
        free(own[t]);
    columns_free(done ? columns : &draft);
    if (done)
        *columns = draft;
    return done;
}
