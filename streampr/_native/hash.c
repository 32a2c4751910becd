/* The table layout for scattered scores: a cuckoo hash of the keys that the bins already have.
 *
 * If all of them are float32 scores it holds their 32 bits instead, and such rows are looked up as they come.
 */
#include "table.h"

/* Neither is a key, and their lower halves are NaN as a float32. */
#define EMPTY (INT64_MIN + 0x7FFFFFFF)
#define NOT_NARROW (EMPTY - 1)
#define MAX_KICKS 32

typedef struct {
    uint32_t first, second;
} Choices;

INLINE Choices choices_of(int64_t key, int bits) {
    /* Short floats end in zeros, so the upper bits are brought down before multiplying. */
    uint64_t wide = (uint64_t)key;
    uint32_t mixed =
        (uint32_t)(wide >> 29) + (uint32_t)wide * 0x2C1B3C6Du + (uint32_t)(wide >> 47) + 0x68E31DA4u;
    return (Choices){mixed * 0x9E3779B1u >> (32 - bits), (mixed ^ mixed >> 15) * 0x85EBCA6Bu >> (32 - bits)};
}

/* The float32 bits of a score of level 0, if it is zero or a normal float32. */
INLINE int64_t narrowed(int64_t key) {
    const int64_t magnitude = key < 0 ? -key : key;
    const int64_t bits = (magnitude >> NARROW_LEVEL) - (NARROW_BIAS >> NARROW_LEVEL);
    const bool fits = (magnitude >= FLOAT32_LEAST) & (magnitude < FLOAT32_BEYOND) &
                      ((magnitude & ((1 << NARROW_LEVEL) - 1)) == 0);
    return fits ? bits | (int64_t)(key < 0) << 31 : key ? NOT_NARROW : 0;
}

INLINE int64_t as_stored(const Table *table, int64_t key) { return table->narrow_keys ? narrowed(key) : key; }

Table *hash_plan(const Bins *bins, const Grid *grid, const Demand *demand) {
    const size_t each = slot_bytes(demand->weighted) + sizeof(int64_t);
    int bits = 2;
    while (((size_t)1 << bits) < 5 * bins->n / 2 && (each << (bits + 1)) <= demand->max_bytes)
        bits++;
    const size_t n_slots = (size_t)1 << bits;
    Table *table = n_slots > bins->n ? table_new(n_slots, demand->weighted, n_slots * sizeof(int64_t)) : NULL;
    if (!table)
        return NULL;
    table->hash_bits = bits;
    table->narrow_keys = demand->narrow && grid->level == 0;
    for (size_t i = 0; table->narrow_keys && i < bins->n; i++)
        table->narrow_keys = narrowed(bins->keys[i]) != NOT_NARROW;
    int64_t *keys = table_extra(table);
    for (size_t slot = 0; slot < n_slots; slot++)
        keys[slot] = EMPTY;
    for (size_t i = 0; i < bins->n; i++) {
        /* A key that is still homeless after these moves is left out, and its rows take the slow way. */
        int64_t key = as_stored(table, bins->keys[i]);
        uint32_t slot = NO_SLOT;
        for (int kick = 0; kick < MAX_KICKS && key != EMPTY; kick++) {
            Choices choices = choices_of(key, bits);
            slot = choices.first == slot || choices.first == NO_SLOT ? choices.second : choices.first;
            if (slot != NO_SLOT) {
                int64_t evicted = keys[slot];
                keys[slot] = key;
                key = evicted;
            }
        }
    }
    return table;
}

/* Plain loads are faster than a vector gather, which `volatile` keeps the compiler from trying. */
#define DEFINE_FIND(name, type)                                                                              \
    VECTORISED static void name(const Table *table, const type *restrict keys, const Block *block,           \
                                uint32_t *restrict places) {                                                 \
        const volatile int64_t *known = table_extra(table);                                                  \
        const int bits = table->hash_bits;                                                                   \
        const Block rows = *block;                                                                           \
        uint32_t first[BLOCK], second[BLOCK];                                                                \
        for (size_t i = 0; i < rows.n; i++) {                                                                \
            Choices choices = choices_of(keys[i], bits);                                                     \
            first[i] = choices.first;                                                                        \
            second[i] = choices.second;                                                                      \
        }                                                                                                    \
        type at_first[BLOCK], at_second[BLOCK];                                                              \
        UNROLLED                                                                                             \
        for (size_t i = 0; i < rows.n; i++) {                                                                \
            at_first[i] = (type)known[first[i]];                                                             \
            at_second[i] = (type)known[second[i]];                                                           \
        }                                                                                                    \
        for (size_t i = 0; i < rows.n; i++) {                                                                \
            /* A key stands in one slot at most, and NO_SLOT is 0. */                                        \
            uint32_t one = at_first[i] == keys[i] ? first[i] : 0,                                            \
                     other = at_second[i] == keys[i] ? second[i] : 0;                                        \
            places[i] = 2 * (one | other) + rows.labels[i];                                                  \
        }                                                                                                    \
    }

DEFINE_FIND(find_wide_keys, int64_t)
DEFINE_FIND(find_narrow_keys, uint32_t)

VECTORISED static void narrow_keys_of(const Block *block, uint32_t *restrict keys) {
    const Block rows = *block;
    if (rows.narrow)
        for (size_t i = 0; i < rows.n; i++) {
            const uint32_t bits = (uint32_t)narrow_bits_of(rows.narrow[i]);
            keys[i] = bits << 1 ? bits : 0;
        }
    else
        for (size_t i = 0; i < rows.n; i++)
            keys[i] = (uint32_t)narrowed(ordinal_of(rows.wide[i]));
}

void hash_find(const Table *table, const Grid *grid, const Block *block, uint32_t *restrict places) {
    if (table->narrow_keys) {
        uint32_t keys[BLOCK];
        narrow_keys_of(block, keys);
        find_narrow_keys(table, keys, block, places);
        return;
    }
    int64_t ordinals[BLOCK], keys[BLOCK];
    block_ordinals(block, ordinals);
    if (grid->level)
        grid_keys(grid, ordinals, keys, block->n);
    find_wide_keys(table, grid->level ? keys : ordinals, block, places);
}
