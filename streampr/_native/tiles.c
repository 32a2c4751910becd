/* Counting a slab. Neighbouring columns are gathered together in a *tile*, since each alone would fetch every
 * line of the batch. */
#include "slab.h"
#include "vectors.h"

#define TILE_COLUMNS 16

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

#ifdef STREAMPR_AVX2
/* Four rows of four neighbouring columns at a time. The last of each overlap the ones before. */
static void transpose_floats(char *restrict to, Layout from, size_t n, size_t width) {
    for (size_t next = 0; next < n; next += 4) {
        const size_t i = MIN(next, n - 4);
        const float *rows[4];
        for (size_t j = 0; j < 4; j++) {
            rows[j] = (const float *)input_from(from.rows, i + j).data;
            PREFETCH(rows[j] + 2 * TILE_COLUMNS);
        }
        for (size_t column = 0; column < width; column += 4) {
            const size_t c = MIN(column, width - 4);
            __m128 four[4];
            for (size_t j = 0; j < 4; j++)
                four[j] = _mm_loadu_ps(rows[j] + c);
            _MM_TRANSPOSE4_PS(four[0], four[1], four[2], four[3]);
            for (size_t j = 0; j < 4; j++)
                _mm_storeu_ps((float *)(to + (c + j) * (BLOCK * 4 + CACHE_LINE)) + i, four[j]);
        }
    }
}
#endif

INLINE void gather_sized(char *to, size_t size, Layout from, const uint16_t *kept, size_t n, size_t width) {
    const size_t full = MIN(TILE_COLUMNS, CACHE_LINE / size);
#ifdef STREAMPR_AVX2
    if (size == 4 && from.column == 4 && !kept && width >= 4 && n >= 4) {
        transpose_floats(to, from, n, width);
        return;
    }
#endif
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
        else if (!slab->admitted || slab->admitted->omits)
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

bool slab_count(Slab *slab, size_t threads) {
    Columns *columns = slab->columns;
    const Layout scores = slab->dense->scores;
    const Batch like = {slab->n_rows, .scores = scores.rows, .weights = slab->dense->weights.rows};
    const size_t n = columns->rules.n_columns,
                 tile = MIN(TILE_COLUMNS, CACHE_LINE / type_size(scores.rows.type));
    bool room = true;
    for (size_t c = 0; room && c < n; c++)
        room = column_reserve(&columns->all[c], &columns->rules, &like);
    for (size_t c = 0; !room && c < n; c++)
        column_trim(&columns->all[c], &columns->rules);
    slab->width = is_by_row(scores) ? MIN(tile, (n - 1) / threads + 1) : 1;
    return room && threads_run(threads, (n - 1) / slab->width + 1, count_columns, slab);
}
