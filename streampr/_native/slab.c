/* Checking a slab: the input rules of _input/portion.py, as far as they admit rows. */
#include "slab.h"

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

static bool check_piece(Slab *slab, Piece *piece, size_t part, size_t row) {
    const Dense *dense = slab->dense;
    const size_t n = MIN(dense->rows - row, BLOCK);
    const Layout labels = layout_from(dense->labels, part, row);
    *piece = (Piece){n, layout_from(dense->scores, part, row),
                     .weights = layout_from(dense->weights, part, row).rows};
    if (!slab->admitted) {
        piece->codes = labels;
        piece->classes = dense->kind == LABELS_CLASSES ? (const int32_t *)labels.rows.data : NULL;
        return true;
    }
    double spare[BLOCK];
    const double *weights = NULL;
    if (piece->weights.data && !(weights = input_weights(slab->admitted, piece->weights, n, spare)))
        return false;
    for (size_t i = 0; weights && i < n; i++)
        slab->weighed += weights[i] * weights[i];
    if (dense->kind == LABELS_BINARY)
        return check_binary(slab, piece, labels);
    const bool admitted = check_classes(slab, piece, labels.rows, weights);
    if (weights) {
        piece->weights = (Input){(const char *)slab->weights, sizeof(double), TYPE_FLOAT64};
        slab->weights += n;
    }
    return admitted;
}

bool slab_check(Slab *slab, size_t start) {
    const Dense *dense = slab->dense;
    const size_t n = slab->n_pieces, most = slab->admitted ? n * MIN(dense->rows, BLOCK) : 0;
    const size_t classes = dense->kind == LABELS_CLASSES ? most : 0;
    const size_t weights = dense->weights.rows.data ? classes : 0;
    const size_t codes = dense->kind == LABELS_BINARY ? most * slab->columns->rules.n_columns : 0;
    slab->room = slab->weights = malloc(weights * sizeof(double) + n * sizeof(Piece) + classes * 6 + codes);
    if (!slab->room)
        return false;
    slab->pieces = (Piece *)(slab->weights + weights);
    slab->classes = (int32_t *)(slab->pieces + n);
    slab->kept = (uint16_t *)(slab->classes + classes);
    slab->codes = (uint8_t *)(slab->kept + classes);
    slab->weighed = slab->columns->weighed;
    slab->shared.marks = dense->marks;
    for (size_t p = 0; p < n; p++) {
        const size_t part = (start + p) / pieces_a_part(dense), block = (start + p) % pieces_a_part(dense);
        if (!check_piece(slab, &slab->pieces[p], part, block * BLOCK))
            return false;
        slab->n_rows += slab->pieces[p].n;
    }
    return !slab->admitted || slab->admitted->fractional || slab->weighed < MAX_WHOLE_SQUARES;
}
