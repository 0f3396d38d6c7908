/* First-order mask conversions and additions, after Coron, Grossschaedl, Tibouchi and Vadnala (FSE 2015).
 * Define BITS as 32 or 64. Every step passes through a barrier, since their order is what makes them secure. */
#ifndef GADGETS_H
#define GADGETS_H

#include "../common/barrier.h"

#if BITS == 64
typedef uint64_t word;
#define opaque opaque64
#else
typedef uint32_t word;
#define opaque opaque32
#endif

/* The value is masked ^ mask. */
typedef struct {
    word masked, mask;
} boolean;

/* The value is masked + mask. */
typedef struct {
    word masked, mask;
} arithmetic;

uint32_t random32(void);

static inline word random_word(void) {
    word low = random32();
    return BITS == 64 ? (word)((uint64_t)random32() << 32) | low : low;
}

static inline word xor(word a, word b) {
    return opaque(a ^ b);
}

static inline word and(word a, word b) {
    return opaque(a & b);
}

/* (x & y) ^ u. Algorithm 2; the three masks must be independent. */
static inline word sec_and(boolean x, boolean y, word u) {
    word z = xor(u, and(x.masked, y.masked));
    z = xor(z, and(x.masked, y.mask));
    z = xor(z, and(x.mask, y.masked));
    return xor(z, and(x.mask, y.mask));
}

/* x ^ y, under the mask of x. Algorithm 3. */
static inline word sec_xor(word x_masked, boolean y) {
    return xor(xor(x_masked, y.masked), y.mask);
}

/* x << bits, under the mask t. Algorithm 4. */
static inline boolean sec_shift(boolean x, word t, unsigned bits) {
    return (boolean){xor(xor(t, x.masked << bits), x.mask << bits), t};
}

/* The carries of a sum, from its propagate and generate bits under the mask s. The loop of Algorithms 5 and 6. */
static inline boolean kogge_stone(word p_masked, word g_masked, word s, word t, word u) {
    boolean p = {p_masked, s}, g = {g_masked, s};
#pragma GCC unroll 6
    for (unsigned bits = 1; bits < BITS; bits *= 2) {
        g.masked = sec_xor(g.masked, (boolean){sec_and(p, sec_shift(g, t, bits), u), u});
        if (2 * bits < BITS)
            p.masked = xor(xor(sec_and(p, sec_shift(p, t, bits), u), s), u);
    }
    return (boolean){g.masked << 1, s << 1};
}

/* The carries of a sum, by Goubin's recursion. The two words of p XOR to its propagate bits and never meet, and
 * omega is gamma ^ (2 gamma & propagate bits) ^ generate bits. */
static inline boolean goubin_recursion(boolean p, word omega, word gamma) {
    word t = gamma << 1;
    for (unsigned bit = 1; bit < BITS; bit++)
        t = xor(xor(omega, and(t, p.masked)), and(t, p.mask)) << 1;
    return (boolean){t, gamma << 1};
}

/* Goubin's conversion in constant time: (masked ^ r) - r is affine in r. */
static inline arithmetic goubin_to_arithmetic(boolean x, word gamma) {
    word blind = xor(opaque(xor(x.masked, gamma) - gamma), x.masked);
    gamma = xor(gamma, x.mask);
    return (arithmetic){xor(opaque(xor(x.masked, gamma) - gamma), blind), x.mask};
}

/* Goubin's conversion in linear time. Algorithm 7. */
static inline boolean goubin_to_boolean(arithmetic x, word gamma) {
    word omega = and(gamma, xor(gamma, x.mask));
    /* 2 gamma alone would leave bit 0 bare. */
    omega = xor(omega, and(xor(xor(x.masked, gamma << 1), gamma), x.mask));
    omega = xor(omega, and(gamma << 1, x.masked));
    return (boolean){sec_xor(x.masked, goubin_recursion((boolean){x.masked, x.mask}, omega, gamma)), x.mask};
}

/* The conversion in logarithmic time. Algorithm 5. */
static inline boolean coron_to_boolean(arithmetic x, word s, word t, word u) {
    word p_masked = xor(xor(x.masked, s), x.mask);
    word g_masked = xor(xor(s, and(xor(x.masked, t), x.mask)), and(t, x.mask));
    return (boolean){sec_xor(x.masked, kogge_stone(p_masked, g_masked, s, t, u)), x.mask};
}

/* x + y on Goubin's recursion, as Karroumi, Richard and Joye proposed. Its mask is the XOR of both masks. */
static inline boolean goubin_add(boolean x, boolean y, word gamma) {
    boolean p = {xor(x.masked, y.masked), xor(x.mask, y.mask)};
    word omega = xor(xor(sec_and(x, y, gamma), and(gamma << 1, p.masked)), and(gamma << 1, p.mask));
    return (boolean){sec_xor(p.masked, goubin_recursion(p, omega, gamma)), p.mask};
}

/* x + y in logarithmic time, under the mask of y. Algorithm 6. */
static inline boolean coron_add(boolean x, boolean y, word t, word u) {
    word g_masked = xor(xor(sec_and(x, y, u), x.mask), u);
    boolean carries = kogge_stone(sec_xor(x.masked, y), g_masked, x.mask, t, u);
    return (boolean){sec_xor(sec_xor(y.masked, x), carries), y.mask};
}

#endif
