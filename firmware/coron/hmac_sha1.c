/* HMAC-SHA-1 (RFC 2104) with a masked key. Secret strings are big-endian words, zero-filled to a whole word. */
#define BITS 32
#include "arx.h"

#define BLOCK_WORDS 16
#define BLOCK_BYTES 64
#define DIGEST_WORDS 5

typedef struct {
    secret state[DIGEST_WORDS], block[BLOCK_WORDS];
    unsigned words;
    randomness r;
} sha1;

static inline secret round_function(unsigned round, secret b, secret c, secret d, const randomness *r) {
    if (round < 20)
        return secret_xor(d, secret_and(b, secret_xor(c, d), r));
    if (round >= 40 && round < 60)
        return secret_xor(b, secret_and(secret_xor(b, c), secret_xor(b, d), r));
    return secret_xor(secret_xor(b, c), d);
}

static void compress(sha1 *hash) {
    static const word constants[] = {0x5A827999, 0x6ED9EBA1, 0x8F1BBCDC, 0xCA62C1D6};
    const randomness *r = &hash->r;
    secret *h = hash->state, *w = hash->block;
    /* The masks can come round after 80 rounds, and must differ from those of h in the last additions. */
    secret a = refreshed(h[0]), b = refreshed(h[1]), c = refreshed(h[2]), d = refreshed(h[3]), e = refreshed(h[4]);
    for (unsigned round = 0; round < 80; round++) {
        secret *scheduled = &w[round % 16];
        if (round >= 16) {
            secret earlier = secret_xor(secret_xor(w[(round - 3) % 16], w[(round - 8) % 16]), w[(round - 14) % 16]);
            *scheduled = rotate_left(secret_xor(*scheduled, earlier), 1);
        }
        sum total = sum_add(sum_start(e, r), rotate_left(a, 5), r);
        total = sum_add(total, round_function(round, b, c, d, r), r);
        total = sum_add_public(sum_add(total, *scheduled, r), constants[round / 20], r);
        e = d, d = c, c = rotate_left(b, 30), b = a, a = sum_end(total, r);
    }
    secret working[] = {a, b, c, d, e};
    for (unsigned i = 0; i < DIGEST_WORDS; i++)
        h[i] = add(h[i], working[i], r);
}

static void start(sha1 *hash) {
    static const word initial[] = {0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476, 0xC3D2E1F0};
    for (unsigned i = 0; i < DIGEST_WORDS; i++)
        hash->state[i] = shared(initial[i]);
    hash->words = 0;
}

/* Every word gets a fresh mask, so public words are shared too. */
static __attribute__((noinline)) void absorb(sha1 *hash, secret next) {
    hash->block[hash->words++ % BLOCK_WORDS] = refreshed(next);
    if (hash->words % BLOCK_WORDS == 0)
        compress(hash);
}

/* Absorbs a word that holds the last 0 to 3 bytes of the text, and the padding. */
static void finish(sha1 *hash, secret last, unsigned bytes) {
    word bits = 8 * (4 * hash->words + bytes);
    absorb(hash, public_xor(last, 0x80000000u >> 8 * bytes));
    while (hash->words % BLOCK_WORDS != BLOCK_WORDS - 2)
        absorb(hash, constant(0));
    absorb(hash, constant(0));
    absorb(hash, constant(bits));
}

static void finish_secret(sha1 *hash, const secret *text, unsigned bytes) {
    for (; bytes >= 4; bytes -= 4)
        absorb(hash, *text++);
    finish(hash, bytes ? *text : constant(0), bytes);
}

static void finish_public(sha1 *hash, const uint8_t *text, unsigned bytes) {
    word next = 0;
    for (unsigned i = 0; i < bytes; i++) {
        next |= (word)text[i] << (24 - 8 * (i % 4));
        if (i % 4 == 3) {
            absorb(hash, constant(next));
            next = 0;
        }
    }
    finish(hash, constant(next), bytes % 4);
}

static void start_keyed(sha1 *hash, const secret *key, unsigned bytes, word pad) {
    start(hash);
    for (unsigned i = 0; i < BLOCK_WORDS; i++)
        absorb(hash, public_xor(4 * i < bytes ? key[i] : constant(0), pad));
}

static void digest(secret out[DIGEST_WORDS], const sha1 *hash) {
    for (unsigned i = 0; i < DIGEST_WORDS; i++)
        out[i] = hash->state[i];
}

void hmac_sha1(secret mac[DIGEST_WORDS], const secret *key, unsigned key_bytes, const uint8_t *message,
               unsigned message_bytes) {
    sha1 hash;
    secret hashed_key[DIGEST_WORDS];
    draw(&hash.r);
    if (key_bytes > BLOCK_BYTES) {
        start(&hash);
        finish_secret(&hash, key, key_bytes);
        digest(hashed_key, &hash);
        key = hashed_key, key_bytes = 4 * DIGEST_WORDS;
    }
    start_keyed(&hash, key, key_bytes, 0x36363636);
    finish_public(&hash, message, message_bytes);
    digest(mac, &hash);
    start_keyed(&hash, key, key_bytes, 0x5C5C5C5C);
    finish_secret(&hash, mac, 4 * DIGEST_WORDS);
    digest(mac, &hash);
}
