#include "splits.h"

#include "notches.h"
#include "vectors.h"

#define MAX_ROUNDS 4
/* A round costs every row about as much as the slow way costs this share of them. */
#define WORTH_A_ROUND 0.04
#define SHIFT_BITS 6
#define PART_MASK ((UINT32_C(1) << (32 - SHIFT_BITS)) - 1)

/* A round of a narrow table works on narrow ordinals. Three arrays follow it:
 *
 * - The pin of each part. Parts count from 1.
 * - Its *cut*, as wide as the ordinals: the low bits of four times the pin, plus 2 if it lies between two
 *   narrow ordinals. For several pins it is odd, and above the part.
 * - A *recipe* for each slot in the range, and one for all others. It is 0 unless the slot is split, and then
 *   holds the shift, plus 1, and the offset that make a part of an ordinal.
 */
typedef struct {
    size_t nbytes;
    uint32_t first_slot, range, first_part_slot, n_parts;
    bool narrow;
} Round;

typedef struct {
    const Bins *bins;
    double total;
    int least_shift;
} Mass;

/* The 2^bits ordinals of one slot, which hold `n` pins and this share of the weight. */
typedef struct {
    const int64_t *pins;
    size_t n, slot;
    int bits, shift;
    double share;
} Split;

static int64_t *pins_of(const Round *round) { return (int64_t *)(round + 1); }

static void *cuts_of(const Round *round) { return pins_of(round) + round->n_parts + 1; }

static uint32_t *recipes_of(const Round *round) {
    return (uint32_t *)cuts_of(round) + (round->narrow ? 1 : 2) * (round->n_parts + 1);
}

/* The ordinal in the round's width, rounded down. */
static int64_t in_width(const Round *round, int64_t ordinal) {
    return round->narrow ? (ordinal + (ordinal < 0 ? NARROW_BIAS : -NARROW_BIAS)) >> NARROW_LEVEL : ordinal;
}

static const Round *round_after(const Round *round) {
    return (const Round *)((const char *)round + round->nbytes);
}

static int64_t start_of(int64_t ordinal, int bits) { return ordinal & -(INT64_C(1) << bits); }

/* The split of the pins from `first` on that share 2^bits ordinals with it. Unless that is a whole notch, the
 * bins beyond the outer pins reach far outside, and are not weighed. */
static Split split_from(const int64_t *first, const int64_t *end, int bits, bool is_notch, const Mass *mass) {
    const Bins *bins = mass->bins;
    const int64_t start = start_of(*first, bits), stop = start + (INT64_C(1) << bits);
    Split split = {first, 0, NO_SLOT, bits, bits, 0};
    while (first + split.n < end && first[split.n] < stop)
        split.n++;
    const int64_t least = is_notch ? start + 1 : *first, most = is_notch ? stop - 1 : first[split.n - 1];
    for (size_t i = lower_bound(bins->keys, bins->n, least); i < bins->n && bins->keys[i] <= most; i++)
        split.share += (bins->positive[i] + bins->negative[i]) / mass->total;
    const double most_parts = 8 * (double)split.n + 4096 * split.share;
    for (size_t i = 1; i < split.n; i++)
        while (first[i - 1] >> split.shift == first[i] >> split.shift && split.shift > mass->least_shift &&
               (double)(INT64_C(1) << (bits - split.shift)) < most_parts)
            split.shift--;
    return split;
}

static size_t splits_of_notches(const Spans *spans, const Grid *grid, const Mass *mass, Split *splits) {
    size_t n = 0;
    for (size_t i = 0; i < grid->n_pins;) {
        const int64_t pin = grid->pins[i];
        const size_t slot = pinned_slot(spans, grid, i);
        if (slot < FIRST_SLOT) {
            i++;
            continue;
        }
        /* Towards 1 a notch has ever fewer ordinals. */
        const int fewer = pin >= HALF && pin < ONE ? (int)((HALF >> 52) - (mirrored(pin) >> 52)) : 0;
        splits[n] = split_from(grid->pins + i, grid->pins + grid->n_pins, grid->level - fewer, true, mass);
        splits[n].slot = slot;
        i += splits[n++].n;
    }
    return n;
}

/* Its size and extent. `nbytes` is 0 if it is not worth making, or has no room. */
static Round outline_round(const Split *splits, size_t n, size_t n_slots, size_t room, bool weighted,
                           bool narrow) {
    size_t first = SIZE_MAX, last = 0, parts = 0;
    double share = 0;
    for (size_t i = 0; i < n; i++) {
        first = MIN(first, splits[i].slot);
        last = MAX(last, splits[i].slot);
        parts += (size_t)1 << (splits[i].bits - splits[i].shift);
        share += splits[i].share;
    }
    const size_t range = last - first + 1,
                 nbytes = (sizeof(Round) + (narrow ? 12 : 16) * (parts + 1) + 4 * (range + 1) + 7) / 8 * 8;
    if (!(share > WORTH_A_ROUND) || nbytes + 3 * parts * slot_bytes(weighted) > room)
        return (Round){0};
    return (Round){nbytes, (uint32_t)first, (uint32_t)range, (uint32_t)n_slots - 3, (uint32_t)parts, narrow};
}

static void set_pin(Round *round, size_t part, int64_t pin, bool several) {
    const bool between = round->narrow && start_of(pin, NARROW_LEVEL) != pin;
    const uint64_t cut = 4 * (uint64_t)in_width(round, pin) + 2 * between + several;
    pins_of(round)[part] = pin;
    if (round->narrow)
        ((uint32_t *)cuts_of(round))[part] = (uint32_t)cut;
    else
        ((uint64_t *)cuts_of(round))[part] = cut;
}

/* Returns the number of splits for the next round. */
static size_t fill_round(Round *round, const Split *splits, size_t n, const Mass *mass, Split *next) {
    uint32_t *recipes = recipes_of(round), part = 1;
    size_t n_next = 0;
    memset(round + 1, 0, round->nbytes - sizeof *round);
    for (const Split *split = splits; split < splits + n; split++) {
        const int64_t *pin = split->pins, *end = pin + split->n, size = INT64_C(1) << split->shift;
        const int64_t start = start_of(*pin, split->bits);
        /* No float32 falls into a slot of fewer bits than that. */
        const int shift = MAX(split->shift - mass->least_shift, 0);
        const uint32_t offset = part - (uint32_t)(in_width(round, start) >> shift);
        recipes[split->slot - round->first_slot] = offset << SHIFT_BITS | (uint32_t)(shift + 1);
        /* `stop` goes no further than the split's end: beyond the largest scores it would overflow. */
        for (int64_t stop = start; stop < start + (INT64_C(1) << split->bits); part++) {
            stop += size;
            const bool several = pin + 1 < end && pin[1] < stop;
            /* Where there is no pin, any of its ordinals will do. */
            set_pin(round, part, !several && pin < end && *pin < stop ? *pin++ : stop - 1, several);
            if (several) {
                next[n_next] = split_from(pin, end, split->shift, false, mass);
                next[n_next].slot = round->first_part_slot + 3 * part;
                pin += next[n_next++].n;
            }
        }
    }
    return n_next;
}

Table *splits_new_table(const Spans *spans, size_t n_slots, const Bins *bins, const Grid *grid,
                        const Demand *demand) {
    Split *lists = grid->n_pins ? malloc(2 * grid->n_pins * sizeof *lists) : NULL;
    char *rounds = NULL;
    size_t nbytes = 0, room = demand->split_bytes;
    int n_rounds = 0;
    if (lists) {
        Mass mass = {bins, 1e-300, spans->narrow ? NARROW_LEVEL : 0};
        for (size_t i = 0; i < bins->n; i++)
            mass.total += bins->positive[i] + bins->negative[i];
        for (size_t n = splits_of_notches(spans, grid, &mass, lists); n_rounds < MAX_ROUNDS; n_rounds++) {
            Split *splits = lists + n_rounds % 2 * grid->n_pins,
                  *next = lists + (n_rounds + 1) % 2 * grid->n_pins;
            const Round outline = outline_round(splits, n, n_slots, room, demand->weighted, spans->narrow);
            char *longer = outline.nbytes ? realloc(rounds, nbytes + outline.nbytes) : NULL;
            if (!longer)
                break;
            rounds = longer;
            n = fill_round(memcpy(rounds + nbytes, &outline, sizeof outline), splits, n, &mass, next);
            nbytes += outline.nbytes;
            n_slots += 3 * outline.n_parts;
            room -= outline.nbytes + 3 * outline.n_parts * slot_bytes(demand->weighted);
        }
    }
    Table *table = table_new(n_slots, demand->weighted, nbytes);
    if (table && n_rounds) {
        table->n_rounds = n_rounds;
        memcpy(table_extra(table), rounds, nbytes);
    }
    free(rounds);
    free(lists);
    return table;
}

/* The look-ups have loops of their own, and `volatile` keeps them plain, so that the others are vectorised.
 */
#define DEFINE_FIND_PARTS(name, type)                                                                        \
    VECTORISED static void name(const Round *given, bool last, const type *restrict ordinals, size_t n,      \
                                uint32_t *restrict places) {                                                 \
        const Round round = *given;                                                                          \
        const volatile uint32_t *recipes = recipes_of(given);                                                \
        const volatile type *known = cuts_of(given);                                                         \
        uint32_t parts[BLOCK];                                                                               \
        type cuts[BLOCK];                                                                                    \
        for (size_t i = 0; i < n; i++)                                                                       \
            parts[i] = MIN(places[i] / 2 - round.first_slot, round.range);                                   \
        UNROLLED                                                                                             \
        for (size_t i = 0; i < n; i++)                                                                       \
            parts[i] = recipes[parts[i]];                                                                    \
        for (size_t i = 0; i < n; i++) {                                                                     \
            const uint32_t recipe = parts[i],                                                                \
                           high =                                                                            \
                               (uint32_t)(ordinals[i] >> ((recipe - 1) & (uint32_t)(8 * sizeof(type) - 1))); \
            parts[i] = recipe ? MIN((high + (recipe >> SHIFT_BITS)) & PART_MASK, round.n_parts) : 0;         \
        }                                                                                                    \
        UNROLLED                                                                                             \
        for (size_t i = 0; i < n; i++)                                                                       \
            cuts[i] = known[parts[i]];                                                                       \
        const type refused = last;                                                                           \
        for (size_t i = 0; i < n; i++) {                                                                     \
            const type above = (type)(4 * (u##type)ordinals[i] - (u##type)cuts[i]);                          \
            const uint32_t slot = round.first_part_slot + 3 * parts[i] + (above >= 0) + (above > 0);         \
            const uint32_t place = 2 * (cuts[i] & refused ? NO_SLOT : slot) + places[i] % 2;                 \
            places[i] = parts[i] ? place : places[i];                                                        \
        }                                                                                                    \
    }

DEFINE_FIND_PARTS(find_narrow_parts, int32_t)
DEFINE_FIND_PARTS(find_wide_parts, int64_t)

#ifdef STREAMPR_AVX2
/* The same on sixteen rows at a time, where a gather costs half as much as the loads. Returns the rows done.
 */
AVX512 static size_t find_parts_512(const Round *round, bool last, const int32_t *ordinals, size_t n,
                                    uint32_t *places) {
    const uint32_t *recipes = recipes_of(round), *cuts = cuts_of(round);
    const __m512i zero = _mm512_setzero_si512(), one = _mm512_set1_epi32(1), two = _mm512_set1_epi32(2);
    const __m512i first = _mm512_set1_epi32((int)round->first_slot),
                  range = _mm512_set1_epi32((int)round->range);
    const __m512i first_place = _mm512_set1_epi32(2 * (int)round->first_part_slot);
    const __m512i n_parts = _mm512_set1_epi32((int)round->n_parts), refused = _mm512_set1_epi32(last);
    uint32_t parts[BLOCK];
    n -= n % 16;
    /* In one loop, the second gather would wait for the first. */
    for (size_t i = 0; i < n; i += 16) {
        const __m512i index = _mm512_sub_epi32(_mm512_srli_epi32(_mm512_loadu_si512(places + i), 1), first);
        const __m512i recipe =
            _mm512_mask_i32gather_epi32(zero, _mm512_cmplt_epu32_mask(index, range), index, recipes, 4);
        const __m512i shift = _mm512_and_si512(_mm512_sub_epi32(recipe, one), _mm512_set1_epi32(31));
        __m512i part = _mm512_srav_epi32(_mm512_loadu_si512(ordinals + i), shift);
        part = _mm512_and_si512(_mm512_add_epi32(part, _mm512_srli_epi32(recipe, SHIFT_BITS)),
                                _mm512_set1_epi32(PART_MASK));
        _mm512_storeu_si512(parts + i,
                            _mm512_maskz_min_epu32(_mm512_test_epi32_mask(recipe, recipe), part, n_parts));
    }
    for (size_t i = 0; i < n; i += 16) {
        const __m512i part = _mm512_loadu_si512(parts + i), old = _mm512_loadu_si512(places + i);
        const __mmask16 split = _mm512_test_epi32_mask(part, part);
        const __m512i cut = _mm512_mask_i32gather_epi32(zero, split, part, cuts, 4);
        const __m512i above = _mm512_sub_epi32(_mm512_slli_epi32(_mm512_loadu_si512(ordinals + i), 2), cut);
        __m512i place = _mm512_add_epi32(_mm512_add_epi32(part, part), _mm512_slli_epi32(part, 2));
        place = _mm512_mask_add_epi32(place, _mm512_cmpge_epi32_mask(above, zero), place, two);
        place = _mm512_mask_add_epi32(place, _mm512_cmpgt_epi32_mask(above, zero), place, two);
        place = _mm512_maskz_add_epi32(_mm512_testn_epi32_mask(cut, refused), place, first_place);
        _mm512_storeu_si512(places + i, _mm512_mask_or_epi32(old, split, place, _mm512_and_si512(old, one)));
    }
    return n;
}
#endif

static void find_narrow_round(const Round *round, bool last, const int32_t *ordinals, size_t n,
                              uint32_t *places) {
    size_t done = 0;
#ifdef STREAMPR_AVX2
    if (STREAMPR_VECTOR_BITS >= 512 && __builtin_cpu_supports("avx512f"))
        done = find_parts_512(round, last, ordinals, n, places);
#endif
    if (done < n)
        find_narrow_parts(round, last, ordinals + done, n - done, places + done);
}

void splits_find(const Table *table, const Block *block, uint32_t *restrict places) {
    const Round *round = table_extra(table);
    int32_t narrow[BLOCK];
    int64_t wide[BLOCK];
    if (!round->narrow)
        block_ordinals(block, wide);
    else if (block->narrow)
        grid_narrow_ordinals(block->narrow, narrow, block->n);
    else
        return; /* Split slots are blocked, so these rows wait. */
    for (int left = table->n_rounds; left; left--, round = round_after(round)) {
        if (round->narrow)
            find_narrow_round(round, left == 1, narrow, block->n, places);
        else
            find_wide_parts(round, left == 1, wide, block->n, places);
    }
}

void splits_read(const Table *table, const Grid *grid, Bins *spare, Bins *bins) {
    const Round *round = table_extra(table);
    for (int left = table->n_rounds; left; left--, round = round_after(round)) {
        spare->n = 0;
        for (size_t part = 1; part <= round->n_parts; part++) {
            for (int side = 0; side < 3; side++) {
                const size_t slot = round->first_part_slot + 3 * part + (size_t)side;
                if (table_is_used(table, slot))
                    table_read(table, slot, pins_of(round)[part] + side - 1, spare);
            }
        }
        bins_coarsen(spare, grid);
        bins_merge(bins, spare);
    }
}
