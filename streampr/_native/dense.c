/* A batch with a score for each row and column. A long one goes slab by slab to a copy of the columns. A
 * short one is checked and then *put off*, until there are enough rows to be worth a visit to each column. */
#include "slab.h"

#define SLAB_SCORES ((size_t)1 << 23)
#define SLAB_ROWS ((size_t)1 << 20)
#define PUT_OFF_BYTES ((size_t)2 << 20)
/* Longer batches are put off only to make work for more threads. */
#define FEW_ROWS 128

static size_t label_bytes(Labels kind, size_t n_columns) {
    return kind == LABELS_CLASSES ? sizeof(int32_t) : n_columns;
}

/* How many rows of this batch's kind may be put off. */
static size_t room_to_put_off(const Columns *columns, const Dense *dense) {
    const size_t n = columns->rules.n_columns;
    return PUT_OFF_BYTES / (n * type_size(dense->scores.rows.type) + label_bytes(dense->kind, n));
}

static bool may_put_off(const Columns *columns, const Dense *dense, size_t threads) {
    const size_t n = columns->rules.n_columns;
    return dense->parts == 1 && !dense->weights.rows.data && (dense->rows < FEW_ROWS || threads > 1) &&
           dense->rows * n < THREADS_FROM && dense->rows <= room_to_put_off(columns, dense) / 2 &&
           dense->scores.column == (ptrdiff_t)type_size(dense->scores.rows.type) &&
           is_flat(dense->scores, n) && (dense->kind == LABELS_CLASSES || is_flat(dense->labels, n));
}

static bool make_room_to_put_off(Slab *slab) {
    PutOff *put_off = &slab->columns->put_off;
    const size_t n = slab->columns->rules.n_columns, needed = put_off->n + slab->n_rows;
    if (needed <= put_off->capacity)
        return true;
    const size_t capacity =
        MIN(MAX(needed, 4 * put_off->capacity), room_to_put_off(slab->columns, slab->dense));
    char *scores = realloc(put_off->scores, capacity * n * type_size(put_off->type));
    put_off->scores = scores ? scores : put_off->scores;
    char *labels = scores ? realloc(put_off->labels, capacity * label_bytes(put_off->kind, n)) : NULL;
    if (labels) {
        put_off->labels = labels;
        put_off->capacity = capacity;
    }
    return labels != NULL;
}

static bool put_slab_off(Slab *slab) {
    Columns *columns = slab->columns;
    PutOff *put_off = &columns->put_off;
    put_off->type = slab->dense->scores.rows.type;
    put_off->kind = slab->dense->kind;
    if (!make_room_to_put_off(slab))
        return false;
    const size_t n = columns->rules.n_columns, size = n * type_size(put_off->type),
                 label = label_bytes(put_off->kind, n);
    for (const Piece *piece = slab->pieces; piece < slab->pieces + slab->n_pieces; put_off->n += piece++->n) {
        char *to = put_off->scores + put_off->n * size;
        for (size_t i = 0; piece->kept && i < piece->n; i++)
            memcpy(to + i * size, input_from(piece->scores.rows, piece->kept[i]).data, size);
        if (!piece->kept)
            memcpy(to, piece->scores.rows.data, piece->n * size);
        memcpy(put_off->labels + put_off->n * label,
               piece->classes ? (const char *)piece->classes : piece->codes.rows.data, piece->n * label);
    }
    for (size_t c = 0;
         (slab->shared.omitted || slab->shared.marks & ~columns->all[n - 1].totals.marks) && c < n; c++)
        totals_add(&columns->all[c].totals, &slab->shared);
    return true;
}

typedef enum { BY_TILES, BY_HALVES, LATER } Way;

static bool take_slab(Slab slab, size_t start, Way way, size_t threads) {
    Columns *columns = slab.columns;
    bool done = slab_check(&slab, start);
    threads = MIN(threads, 1 + slab.n_rows * columns->rules.n_columns / THREADS_FROM);
    if (way == LATER && slab.n_rows) {
        done = done && put_slab_off(&slab);
    } else {
        done = done && (way == BY_HALVES ? slab_count_halves : slab_count)(&slab, threads);
        columns->weighed = done ? slab.weighed : columns->weighed;
        columns_look_over(columns, columns->all, columns->rules.n_columns);
    }
    free(slab.room);
    return done;
}

bool columns_catch_up(Columns *columns, bool for_good, size_t threads) {
    PutOff *put_off = &columns->put_off;
    if (put_off->n) {
        const size_t n = columns->rules.n_columns, size = type_size(put_off->type);
        const Dense dense = {
            1,
            put_off->n,
            put_off->kind,
            {{put_off->labels, (ptrdiff_t)label_bytes(put_off->kind, n), TYPE_UINT8}, 0, 1},
            .scores = {{put_off->scores, (ptrdiff_t)(n * size), put_off->type}, 0, (ptrdiff_t)size}};
        if (!take_slab((Slab){columns, NULL, &dense, .n_pieces = pieces_a_part(&dense)}, 0, BY_TILES,
                       threads))
            return false;
        put_off->n = 0;
    }
    if (for_good) {
        free(put_off->scores);
        free(put_off->labels);
        *put_off = (PutOff){0};
    }
    return true;
}

size_t columns_put_off_bytes(const Columns *columns) {
    const PutOff *put_off = &columns->put_off;
    const size_t n = columns->rules.n_columns;
    return put_off->capacity * (n * type_size(put_off->type) + label_bytes(put_off->kind, n));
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
    const PutOff *put_off = &columns->put_off;
    const bool later = admitted && may_put_off(columns, &dense, threads);
    const bool alike = later && put_off->type == dense.scores.rows.type && put_off->kind == dense.kind;
    if ((!alike || put_off->n + dense.rows > room_to_put_off(columns, &dense)) &&
        !columns_catch_up(columns, !alike, threads))
        return false;
    const Way way = later ? LATER : admitted && halves_suit(columns, &dense) ? BY_HALVES : BY_TILES;
    const size_t step =
        MAX(MIN(SLAB_ROWS, SLAB_SCORES / columns->rules.n_columns) / MIN(dense.rows, BLOCK), 1);
    if (n <= step && way != BY_HALVES)
        return take_slab((Slab){columns, admitted, &dense, .n_pieces = n}, 0, way, threads);
    Columns draft;
    struct Halves *halves[MAX_THREADS] = {0};
    bool done = columns_copy(&draft, columns);
    for (size_t start = 0; done && start < n; start += step) {
        const Slab slab = {&draft, admitted, &dense, .n_pieces = MIN(step, n - start), .halves = halves};
        done = !(admitted && draft.over) && take_slab(slab, start, way, threads);
    }
    for (size_t t = 0; t < MAX_THREADS; t++)
        free(halves[t]);
    columns_free(done ? columns : &draft);
    if (done)
        *columns = draft;
    return done;
}
