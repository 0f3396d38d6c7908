/* The ChaCha20 block function of RFC 8439, unprotected. */
#include <stdint.h>

static inline void step(uint32_t *total, uint32_t addend, uint32_t *target, unsigned bits) {
    *total += addend;
    uint32_t mixed = *target ^ *total;
    *target = mixed << bits | mixed >> (32 - bits);
}

static inline void quarter_round(uint32_t x[16], unsigned a, unsigned b, unsigned c, unsigned d) {
    step(&x[a], x[b], &x[d], 16);
    step(&x[c], x[d], &x[b], 12);
    step(&x[a], x[b], &x[d], 8);
    step(&x[c], x[d], &x[b], 7);
}

void chacha20_block(uint32_t block[16], const uint32_t state[16]) {
    uint32_t x[16];
#pragma GCC unroll 16
    for (unsigned i = 0; i < 16; i++)
        x[i] = state[i];
    for (unsigned round = 0; round < 20; round += 2) {
#pragma GCC unroll 4
        for (unsigned q = 0; q < 4; q++)
            quarter_round(x, q, 4 + q, 8 + q, 12 + q);
#pragma GCC unroll 4
        for (unsigned q = 0; q < 4; q++)
            quarter_round(x, q, 4 + (q + 1) % 4, 8 + (q + 2) % 4, 12 + (q + 3) % 4);
    }
#pragma GCC unroll 16
    for (unsigned i = 0; i < 16; i++)
        block[i] = x[i] + state[i];
}
