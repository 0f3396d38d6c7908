/* AES-128 in two shares, with an S-box that is recomputed under two fresh mask bytes for each block.
 * The key schedule is masked too, and runs in place. */
#include "../common/barrier.h"
#include "layers.h"

/* entry[x ^ in] is sbox[x] ^ out. */
typedef struct {
    uint8_t in, out, entry[256];
} masked_table;

/* The S-box of masked ^ mask, under the same mask. Each mask goes on before the one that it replaces comes off. */
static inline uint8_t substitute(const masked_table *table, uint8_t masked, uint8_t mask) {
    uint8_t index = opaque32(masked ^ table->in) ^ mask;
    return opaque32(table->entry[index] ^ mask) ^ table->out;
}

void aes_encrypt(uint8_t state[2][16], const uint8_t plaintext[2][16], uint8_t key[2][16], const uint8_t masks[2]) {
    uint8_t next[2][16], word[2][4], constant = 1;
    masked_table table;
    table.in = masks[0], table.out = masks[1];
    for (unsigned x = 0; x < 256; x++)
        table.entry[x ^ masks[0]] = sbox[x] ^ masks[1];

    for (unsigned share = 0; share < 2; share++)
        add_bytes(state[share], plaintext[share], key[share], 16);
    for (unsigned round = 1; round <= ROUNDS; round++, constant = doubled(constant)) {
        for (unsigned i = 0; i < 16; i++) {
            next[1][i] = state[1][shifted(i)];
            next[0][i] = substitute(&table, state[0][shifted(i)], next[1][i]);
        }
        for (unsigned i = 0; i < 4; i++) {
            word[1][i] = key[1][rotated(i)];
            word[0][i] = substitute(&table, key[0][rotated(i)], word[1][i]);
        }
        word[0][0] ^= constant;
        for (unsigned share = 0; share < 2; share++) {
            if (round < ROUNDS)
                mix_columns(next[share]);
            advance_key(key[share], word[share]);
            add_bytes(state[share], next[share], key[share], 16);
        }
    }
}
