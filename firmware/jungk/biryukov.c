/* The two-share Kogge-Stone adder of Biryukov, Dinu, Le Corre and Udovenko, which needs no randomness, as Jungk,
 * Petri and Stoettinger give it in their Algorithms 12 and 13. With AS_PRINTED it keeps their leak. */
#include "../common/barrier.h"

typedef struct {
    uint32_t share0, share1;
} shared;

static shared xor(shared a, shared b) {
    return (shared){opaque32(a.share0 ^ b.share0), opaque32(a.share1 ^ b.share1)};
}

static shared shifted(shared a, unsigned bits) {
    return (shared){a.share0 << bits, a.share1 << bits};
}

static shared and(shared a, shared b) {
    return (shared){
        opaque32(opaque32(a.share0 & b.share0) ^ opaque32(a.share0 | ~b.share1)),
        opaque32(opaque32(a.share1 & b.share0) ^ opaque32(a.share1 | ~b.share1)),
    };
}

/* The same value, with `mask` as its second share. */
static shared remasked(shared a, uint32_t mask) {
    return (shared){opaque32(opaque32(a.share0 ^ mask) ^ a.share1), mask};
}

static inline __attribute__((always_inline)) shared add(shared x, shared y, uint32_t carry_in) {
    shared p = xor(x, y);
    shared g = remasked(and(x, y), x.share1);
    /* Algorithm 13 prints y & 1 here, which gives a wrong difference for half of all inputs. */
    g.share0 = opaque32(opaque32(g.share0 ^ (p.share0 & carry_in)) ^ (p.share1 & carry_in));
#ifndef AS_PRINTED
    /* While p is masked by x1 ^ y1, the loop's first remasking of p & h cancels both and bares p. */
    p = remasked(p, y.share1);
#endif
#pragma GCC unroll 4
    for (unsigned bits = 1; bits < 16; bits *= 2) {
        g = xor(g, and(p, shifted(g, bits)));
        shared h = remasked(shifted(p, bits), x.share1);
        p = remasked(and(p, h), y.share1);
    }
    g = shifted(xor(g, and(p, shifted(g, 16))), 1);
    shared z = xor(x, y);
    z.share0 = opaque32(z.share0 ^ g.share0) ^ g.share1 ^ carry_in;
    return z;
}

void biryukov_add(shared *z, const shared *x, const shared *y) {
    *z = add(*x, *y, 0);
}

void biryukov_sub(shared *z, const shared *x, const shared *y) {
    *z = add(*x, (shared){y->share0, opaque32(~y->share1)}, 1);
}
