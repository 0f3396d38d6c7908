/* The ChaCha20 block function of RFC 8439 on ripple-carry adders, as the thesis's design with four quarter-round
 * units: the four words of a row are added at once. */
#include "ripple.h"

#define LANES 4
#define LANE_BITS 0x11111111u

/* 128 bits. Bit k of the row's word n is bit 4k + n. */
typedef struct {
    shared part[4];
} row;

/* Moves bit k of a byte to bit 4k. */
static inline uint32_t spread(uint32_t bits) {
    bits = (bits | bits << 12) & 0x000F000F;
    bits = (bits | bits << 6) & 0x03030303;
    return (bits | bits << 3) & LANE_BITS;
}

static inline uint32_t gathered(uint32_t bits) {
    bits = (bits | bits >> 3) & 0x03030303;
    bits = (bits | bits >> 6) & 0x000F000F;
    return (bits | bits >> 12) & 0xFF;
}

static void load(row *to, const shared words[LANES]) {
    for (unsigned k = 0; k < 4; k++)
        for (unsigned i = 0; i < SHARES; i++) {
            uint32_t part = 0;
            for (unsigned n = 0; n < LANES; n++)
                part |= spread(words[n].share[i] >> 8 * k & 0xFF) << n;
            to->part[k].share[i] = part;
        }
}

static void store(shared words[LANES], const row *from) {
    for (unsigned n = 0; n < LANES; n++)
        for (unsigned i = 0; i < SHARES; i++) {
            uint32_t word = 0;
            for (unsigned k = 0; k < 4; k++)
                word |= gathered(from->part[k].share[i] >> n & LANE_BITS) << 8 * k;
            words[n].share[i] = word;
        }
}

static __attribute__((noinline)) void add(row *total, const row *addend) {
    shared carry = fresh_zero();
#pragma GCC unroll 1
    for (unsigned k = 0; k < 4; k++)
        total->part[k] = ripple(total->part[k], addend->part[k], &carry, LANES);
}

/* total += addend, then target = (target ^ total) <<< bits. */
static __attribute__((noinline)) void step(row *total, const row *addend, row *target, unsigned bits) {
    add(total, addend);
    row mixed;
    for (unsigned k = 0; k < 4; k++)
        mixed.part[k] = xor(target->part[k], total->part[k]);
    unsigned parts = bits / 8, shift = bits % 8 * LANES;
    for (unsigned k = 0; k < 4; k++) {
        const shared *high = &mixed.part[(k - parts) % 4], *low = &mixed.part[(k - parts - 1) % 4];
        FOR_EACH_SHARE(i) target->part[k].share[i] = high->share[i] << shift | low->share[i] >> 1 >> (31 - shift);
    }
}

/* Word n takes the place of word n - by, which turns diagonals into columns and back. */
static __attribute__((noinline)) void turn(row *words, unsigned by) {
    uint32_t staying = LANE_BITS * (0xF >> by);
    for (unsigned k = 0; k < 4; k++)
        FOR_EACH_SHARE(i) {
            uint32_t *part = &words->part[k].share[i];
            *part = (*part >> by & staying) | (*part << (LANES - by) & ~staying);
        }
}

void chacha20_block(shared block[16], const shared state[16]) {
    row x[4], initial;
    row *a = &x[0], *b = &x[1], *c = &x[2], *d = &x[3];
    for (unsigned r = 0; r < 4; r++)
        load(&x[r], &state[LANES * r]);
    for (unsigned round = 0; round < 20; round++) {
        step(a, b, d, 16);
        step(c, d, b, 12);
        step(a, b, d, 8);
        step(c, d, b, 7);
        for (unsigned r = 1; r < 4; r++)
            turn(&x[r], round % 2 ? LANES - r : r);
    }
    for (unsigned r = 0; r < 4; r++) {
        load(&initial, &state[LANES * r]);
        add(&x[r], &initial);
        store(&block[LANES * r], &x[r]);
    }
}
