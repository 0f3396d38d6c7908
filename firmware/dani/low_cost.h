/* The two-share "low cost" gates that Dani's thesis compares with, on 32 bits side by side. All of them are built
 * from one AND gate, and none takes randomness. */
#include "shared.h"

/* Equation 3. */
static inline shared and(shared x, shared y) {
    shared z;
    FOR_EACH_SHARE(i) z.share[i] = opaque32(opaque32(x.share[i] & y.share[0]) ^ opaque32(x.share[i] | ~y.share[1]));
    return z;
}

static inline shared not(shared x) {
    return (shared){{~x.share[0], x.share[1]}};
}

static inline shared or(shared x, shared y) {
    return not(and(not(x), not(y)));
}

/* The result's mask depends one-to-one on that of x, but not on that of y. So x must be the word that it replaces. */
static inline shared xor(shared x, shared y) {
    return or(and(not(x), y), and(x, not(y)));
}

static inline shared sum_bits(shared a, shared b, shared c) {
    return xor(xor(a, b), c);
}

static inline shared carry_bits(shared a, shared b, shared c) {
    return or(or(and(a, b), and(b, c)), and(c, a));
}
