/* Quicksort on vectors, which sort.c includes once for each width. It defines before that:
 *
 * NAMED(name), TARGET  this width's name for a function, and its attribute
 * Vector, WIDTH        a vector of integers, and their number
 * NAMED(load), (store) the first n lanes, if n is less than WIDTH; the others load as INT32_MAX
 * NAMED(order)         the lesser and the greater, lane by lane
 * NAMED(swapped)       lane i comes from lane i ^ bits
 * NAMED(chosen)        lane i comes from the second vector if it has the bit
 * NAMED(zip)           the lanes of two vectors in turns
 * NAMED(split)         appends the lanes below the pivot at `low`, and puts the others before `high`
 */

/* Batcher's bitonic network on 2^depth vectors. Neighbours in the result lie in one lane of neighbouring
 * vectors until the end, so that most steps need no shuffle. */
TARGET INLINE void NAMED(sort_network)(int32_t *values, size_t n, const int depth) {
    const int count = 1 << depth, stages = depth + (WIDTH == 16 ? 4 : 3);
    Vector v[16], zipped[16], low, high;
    EACH(r, count) v[r] = NAMED(load)(values, r * WIDTH, (int)n - r * WIDTH);
    EACH(stage, stages) {
        /* Two sorted runs meet end to end. */
        const int mirror = (2 << stage) - 1, lanes = mirror >> depth, upper = (1 << stage) >> depth;
        EACH(r, count) {
            const int other = r ^ (mirror & (count - 1));
            if (r < other) {
                const Vector partner = lanes ? NAMED(swapped)(v[other], lanes) : v[other];
                NAMED(order)(v[r], partner, &low, &high);
                v[r] = lanes ? NAMED(chosen)(low, high, upper) : low;
                v[other] = lanes ? NAMED(swapped)(NAMED(chosen)(high, low, upper), lanes) : high;
            }
        }
        EACH(step, stage) {
            const int distance = 1 << (stage - 1 - step), apart = distance >> depth;
            EACH(r, count) {
                if (apart) {
                    NAMED(order)(v[r], NAMED(swapped)(v[r], apart), &low, &high);
                    v[r] = NAMED(chosen)(low, high, apart);
                } else if (!(r & distance)) {
                    NAMED(order)(v[r], v[r | distance], &v[r], &v[r | distance]);
                }
            }
        }
    }
    EACH(turn, depth) {
        EACH(r, count / 2) NAMED(zip)(v[r], v[r + count / 2], zipped + 2 * r);
        EACH(r, count) v[r] = zipped[r];
    }
    EACH(r, count) NAMED(store)(values, r * WIDTH, (int)n - r * WIDTH, v[r]);
}

TARGET static void NAMED(sort_few)(int32_t *values, size_t n) {
    if (n <= 2 * WIDTH)
        NAMED(sort_network)(values, n, 1);
    else if (n <= 8 * WIDTH)
        NAMED(sort_network)(values, n, 3);
    else
        NAMED(sort_network)(values, n, 4);
}

/* Puts the values below the pivot first, and returns their number. Both ends are set aside, which leaves room
 * to store whole vectors at either; the next ones are read from the end that has less. */
TARGET static size_t NAMED(partition)(int32_t *values, size_t n, int32_t pivot) {
    enum { STEP = 4 * WIDTH };
    int32_t aside[3 * STEP], *low = values, *high = values + n, *left = low + STEP, *right = high - STEP;
    EACH(r, 4) {
        memcpy(aside + r * WIDTH, low + r * WIDTH, sizeof(Vector));
        memcpy(aside + STEP + r * WIDTH, right + r * WIDTH, sizeof(Vector));
    }
    Vector v[4];
    while (right - left >= STEP) {
        const bool from_left = left - low <= high - right;
        const int32_t *next = from_left ? (left += STEP) - STEP : (right -= STEP);
        EACH(r, 4) memcpy(&v[r], next + r * WIDTH, sizeof(Vector));
        EACH(r, 4) NAMED(split)(v[r], pivot, &low, &high);
    }
    EACH(r, 4) memcpy(aside + 2 * STEP + r * WIDTH, left + r * WIDTH, sizeof(Vector));
    const int32_t *next = aside;
    for (; high - low >= 2 * WIDTH; next += WIDTH) {
        memcpy(v, next, sizeof(Vector));
        NAMED(split)(v[0], pivot, &low, &high);
    }
    for (ptrdiff_t rest = high - low; rest; rest--, next++) {
        *low = low[rest - 1] = *next;
        low += *next < pivot;
    }
    return (size_t)(low - values);
}

/* After `patience` splits the pivots have been so bad that the radix sort takes over. */
TARGET static void NAMED(quicksort)(int32_t *values, size_t n, int32_t *spare, int patience) {
    for (; n > 16 * WIDTH && patience; patience--) {
        int32_t sample[2 * WIDTH];
        for (size_t i = 0; i < 2 * WIDTH; i++)
            sample[i] = values[(2 * i + 1) * n / (4 * WIDTH)];
        NAMED(sort_few)(sample, 2 * WIDTH);
        const int32_t pivot = sample[WIDTH];
        size_t low = NAMED(partition)(values, n, pivot);
        if (low)
            NAMED(quicksort)(values, low, spare, patience - 1);
        else /* The pivot is the least value, so its ties are done once they come first. */
            low = pivot == INT32_MAX ? n : NAMED(partition)(values, n, pivot + 1);
        values += low;
        n -= low;
    }
    if (n > 16 * WIDTH)
        radix_sort(values, n, spare);
    else if (n > 1)
        NAMED(sort_few)(values, n);
}

#undef NAMED
#undef TARGET
#undef Vector
#undef WIDTH
