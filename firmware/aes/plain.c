/* AES-128, unprotected. The key schedule runs in place. */
#include "layers.h"

void aes_encrypt(uint8_t state[16], const uint8_t plaintext[16], uint8_t key[16]) {
    uint8_t next[16], word[4], constant = 1;
    add_bytes(state, plaintext, key, 16);
    for (unsigned round = 1; round <= ROUNDS; round++, constant = doubled(constant)) {
        for (unsigned i = 0; i < 16; i++)
            next[i] = sbox[state[shifted(i)]];
        for (unsigned i = 0; i < 4; i++)
            word[i] = sbox[key[rotated(i)]];
        word[0] ^= constant;
        if (round < ROUNDS)
            mix_columns(next);
        advance_key(key, word);
        add_bytes(state, next, key, 16);
    }
}
