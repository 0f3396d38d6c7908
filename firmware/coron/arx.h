/* The operations of an ARX cipher on a `secret` word, so that one source serves every variant:
 *
 *   -DMASKED=0  no masking
 *   -DMASKED=1  additions on Boolean shares
 *   -DCONVERT   with masking, sums go through arithmetic shares and back
 *   -DGOUBIN    the linear-time gadgets in place of the logarithmic ones
 *
 * A sum is sum_start(a), any number of sum_add, and sum_end. Its result depends one-to-one on the mask of a, so if
 * it replaces a, the masks of the cipher's state stay uniform. The masks of all terms must be independent. */
#ifndef ARX_H
#define ARX_H

#include "gadgets.h"

static inline word rotated(word x, unsigned bits) {
    return x << bits | x >> (BITS - bits);
}

#if !MASKED

typedef word secret, sum;
typedef struct {
    char unused;
} randomness;

static inline void draw(randomness *r) {}
static inline secret shared(word value) { return value; }
static inline secret refreshed(secret x) { return x; }
static inline secret secret_xor(secret x, secret y) { return x ^ y; }
static inline secret public_xor(secret x, word value) { return x ^ value; }
static inline secret secret_and(secret x, secret y, const randomness *r) { return x & y; }
static inline secret rotate_left(secret x, unsigned bits) { return rotated(x, bits); }
static inline sum sum_start(secret x, const randomness *r) { return x; }
static inline sum sum_add(sum total, secret x, const randomness *r) { return total + x; }
static inline sum sum_add_public(sum total, word value, const randomness *r) { return total + value; }
static inline secret sum_end(sum total, const randomness *r) { return total; }

#else

typedef boolean secret;

/* Drawn once for a whole computation, which is enough at first order. */
typedef struct {
    word s, t, u;
} randomness;

static inline void draw(randomness *r) {
    r->s = random_word();
    r->t = random_word();
    r->u = random_word();
}

static inline secret shared(word value) {
    word mask = random_word();
    return (secret){xor(value, mask), mask};
}

static inline secret secret_xor(secret x, secret y) {
    return (secret){xor(x.masked, y.masked), xor(x.mask, y.mask)};
}

static inline secret refreshed(secret x) {
    return secret_xor(x, shared(0));
}

static inline secret public_xor(secret x, word value) {
    return (secret){x.masked ^ value, x.mask};
}

/* Under the mask s, which the additions do not use and the conversions use only inside. */
static inline secret secret_and(secret x, secret y, const randomness *r) {
    return (secret){sec_and(x, y, r->s), r->s};
}

static inline secret rotate_left(secret x, unsigned bits) {
    return (secret){rotated(x.masked, bits), rotated(x.mask, bits)};
}

#ifdef CONVERT

typedef arithmetic sum;

static inline sum sum_start(secret x, const randomness *r) {
    return goubin_to_arithmetic(x, r->t);
}

static inline sum sum_add(sum total, secret x, const randomness *r) {
    sum term = sum_start(x, r);
    return (sum){opaque(total.masked + term.masked), opaque(total.mask + term.mask)};
}

static inline sum sum_add_public(sum total, word value, const randomness *r) {
    return (sum){total.masked + value, total.mask};
}

static __attribute__((noinline)) secret sum_end(sum total, const randomness *r) {
#ifdef GOUBIN
    return goubin_to_boolean(total, r->u);
#else
    return coron_to_boolean(total, r->s, r->t, r->u);
#endif
}

#else

typedef boolean sum;

static inline sum sum_start(secret x, const randomness *r) {
    return x;
}

static __attribute__((noinline)) sum sum_add(sum total, secret x, const randomness *r) {
#ifdef GOUBIN
    return goubin_add(x, total, r->u);
#else
    return coron_add(x, total, r->t, r->u);
#endif
}

static inline sum sum_add_public(sum total, word value, const randomness *r) {
    return sum_add(total, (secret){value ^ r->s, r->s}, r);
}

static inline secret sum_end(sum total, const randomness *r) {
    return total;
}

#endif
#endif

/* A public value with no mask, which is only fit to be XORed or refreshed. */
static inline secret constant(word value) {
    return public_xor((secret){0}, value);
}

/* x + y, to replace x. */
static inline secret add(secret x, secret y, const randomness *r) {
    return sum_end(sum_add(sum_start(x, r), y, r), r);
}

#endif
