/* Ascon-128 v1.2 encryption. Everything here is linear, and handles one share at a time. */
#include <stddef.h>
#include <stdint.h>

#include "config.h"

#define RATE 8
#define DATA_SHARES (LEVELLED ? 1 : SHARES)
#define RANDOM_WORD (*(volatile const uint32_t *)(GENERATOR + MASK_OFFSET))
/* Keeps the phases apart in findings and windows. */
#define PHASE __attribute__((noinline))

typedef struct {
    uint32_t even, odd;
} word;

void ascon_permute(word state[SHARES][5], unsigned rounds);
void ascon_permute_unmasked(word state[1][5], unsigned rounds);

static void add(word *to, word value) {
    to->even ^= value.even;
    to->odd ^= value.odd;
}

/* Exchanges the bits under the mask with those `distance` places above them. */
static uint32_t exchange(uint32_t bits, uint32_t mask, unsigned distance) {
    uint32_t differing = (bits ^ bits >> distance) & mask;
    return bits ^ differing ^ differing << distance;
}

/* Moves the even bits to the low half, and the odd bits to the high half. */
static uint32_t unzip(uint32_t bits) {
    bits = exchange(exchange(bits, 0x22222222, 1), 0x0c0c0c0c, 2);
    return exchange(exchange(bits, 0x00f000f0, 4), 0x0000ff00, 8);
}

static uint32_t zip(uint32_t bits) {
    bits = exchange(exchange(bits, 0x0000ff00, 8), 0x00f000f0, 4);
    return exchange(exchange(bits, 0x0c0c0c0c, 2), 0x22222222, 1);
}

/* Up to eight bytes, as the top of a big-endian word. */
static word load(const uint8_t *bytes, size_t count) {
    uint32_t parts[2] = {0, 0};
    for (size_t k = 0; k < count; k++)
        parts[k / 4] |= (uint32_t)bytes[k] << (24 - 8 * (k % 4));
    uint32_t high = unzip(parts[0]), low = unzip(parts[1]);
    return (word){high << 16 | (low & 0xffff), (high & 0xffff0000) | low >> 16};
}

static void store(uint8_t *bytes, size_t count, word value) {
    uint32_t parts[2] = {zip((value.odd & 0xffff0000) | value.even >> 16),
                         zip(value.odd << 16 | (value.even & 0xffff))};
    for (size_t k = 0; k < count; k++)
        bytes[k] = (uint8_t)(parts[k / 4] >> (24 - 8 * (k % 4)));
}

/* The bit behind `count` bytes. It is bit 63 - 8 * count, and so an odd one. */
static void pad(word *rate, size_t count) {
    rate->odd ^= 0x80000000u >> 4 * count;
}

static void add_key(word state[SHARES][5], unsigned first, const uint8_t key[SHARES][16]) {
    for (unsigned share = 0; share < SHARES; share++)
        for (unsigned k = 0; k < 2; k++)
            add(&state[share][first + k], load(key[share] + 8 * k, 8));
}

static void permute_data(word state[][5]) {
    (LEVELLED ? ascon_permute_unmasked : ascon_permute)(state, DATA_ROUNDS);
}

/* Public words need no masks of their own, since the gadgets keep the shares' indices apart. */
PHASE void ascon_initialise(word state[SHARES][5], const uint8_t key[SHARES][16], const uint8_t nonce[16]) {
    static const uint8_t parameters[] = {128, 8 * RATE, KEYED_ROUNDS, DATA_ROUNDS};
    for (unsigned share = 0; share < SHARES; share++)
        for (unsigned k = 0; k < 5; k++)
            state[share][k] = (word){0, 0};
    state[0][0] = load(parameters, sizeof parameters);
    state[0][3] = load(nonce, 8);
    state[0][4] = load(nonce + 8, 8);
    add_key(state, 1, key);
    ascon_permute(state, KEYED_ROUNDS);
    add_key(state, 3, key);
}

PHASE void ascon_absorb(word state[][5], const uint8_t *data, size_t length) {
    if (length > 0) {
        for (; length >= RATE; data += RATE, length -= RATE) {
            add(&state[0][0], load(data, RATE));
            permute_data(state);
        }
        add(&state[0][0], load(data, length));
        pad(&state[0][0], length);
        permute_data(state);
    }
    state[0][4].even ^= 1;
}

PHASE void ascon_encipher(word state[][5], uint8_t *ciphertext, const uint8_t *message, size_t length) {
    for (size_t done = 0;; done += RATE) {
        size_t count = length - done < RATE ? length - done : RATE;
        for (unsigned share = 0; share < DATA_SHARES; share++) {
            add(&state[share][0], load(message + share * length + done, count));
            store(ciphertext + share * length + done, count, state[share][0]);
        }
        if (count < RATE) {
            pad(&state[0][0], count);
            return;
        }
        permute_data(state);
    }
}

PHASE void ascon_finalise(word state[SHARES][5], uint8_t tag[SHARES][16], const uint8_t key[SHARES][16]) {
    add_key(state, 1, key);
    ascon_permute(state, KEYED_ROUNDS);
    add_key(state, 3, key);
    for (unsigned share = 0; share < SHARES; share++)
        for (unsigned k = 0; k < 2; k++)
            store(tag[share] + 8 * k, 8, state[share][3 + k]);
}

/* Leaves the clear state in share 0. */
PHASE void ascon_unmask(word state[SHARES][5]) {
    for (unsigned share = 1; share < SHARES; share++)
        for (unsigned k = 0; k < 5; k++)
            add(&state[0][k], state[share][k]);
}

PHASE void ascon_mask(word state[SHARES][5]) {
    for (unsigned share = 1; share < SHARES; share++)
        for (unsigned k = 0; k < 5; k++) {
            state[share][k].even = RANDOM_WORD;
            state[share][k].odd = RANDOM_WORD;
            add(&state[0][k], state[share][k]);
        }
}

/* Message and ciphertext are DATA_SHARES strings of `length` bytes, one after the other. */
void ascon_encrypt(uint8_t *ciphertext, uint8_t tag[SHARES][16], const uint8_t key[SHARES][16],
                   const uint8_t nonce[16], const uint8_t *data, size_t data_length, const uint8_t *message,
                   size_t length) {
    word state[SHARES][5];
    ascon_initialise(state, key, nonce);
    if (LEVELLED)
        ascon_unmask(state);
    ascon_absorb(state, data, data_length);
    ascon_encipher(state, ciphertext, message, length);
    if (LEVELLED)
        ascon_mask(state);
    ascon_finalise(state, tag, key);
}
