/* SPECK-128/128 with its key schedule. Words are little-endian, and the second one is the specification's first. */
#define BITS 64
#include "arx.h"

typedef struct {
    secret y, x;
} block;

static inline void mix(block *state, secret key, const randomness *r) {
    state->x = secret_xor(add(rotate_left(state->x, 64 - 8), state->y, r), key);
    state->y = secret_xor(rotate_left(state->y, 3), state->x);
}

void speck_encrypt(block *ciphertext, const block *plaintext, const block *key) {
    randomness r;
    draw(&r);
    block state = *plaintext, schedule = *key;
    mix(&state, schedule.y, &r);
    for (unsigned round = 0; round < 31; round++) {
        mix(&schedule, constant(round), &r);
        mix(&state, schedule.y, &r);
    }
    *ciphertext = state;
}
