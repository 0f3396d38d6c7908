/* The ripple-carry adder, on the gates for SHARES, which is 2 or 3. */
#if SHARES == 2
#include "low_cost.h"
#else
#include "threshold.h"
#endif

uint32_t random32(void);

/* The carry into the lowest bits. Were it (0, 0, 0), the first carry-out would not be shared uniformly. */
static inline shared fresh_zero(void) {
    shared zero = {{0}};
#ifndef UNSHARED_CARRY
    for (unsigned i = 1; i < SHARES; i++)
        zero.share[0] ^= zero.share[i] = random32();
#endif
    return zero;
}

/* Adds `lanes` numbers side by side, whose bits alternate: bit k of number n is bit k * lanes + n of the word.
 * The low `lanes` bits of *carry go in, and are replaced by the carries out.
 *
 * As in the thesis's hardware, every full adder works in every step, and each step settles one more of them. */
static inline shared ripple(shared a, shared b, shared *carry, unsigned lanes) {
    const uint32_t lowest = (1u << lanes) - 1;
    shared carries, out;
    FOR_EACH_SHARE(i) {
        carry->share[i] &= lowest;
        /* Unsettled adders need a uniformly shared input too. */
        carries.share[i] = carry->share[i] * (UINT32_MAX / lowest);
    }
    for (unsigned settled = lanes;; settled += lanes) {
        out = carry_bits(a, b, carries);
        if (settled == 32)
            break;
        FOR_EACH_SHARE(i) carries.share[i] = out.share[i] << lanes | carry->share[i];
    }
    FOR_EACH_SHARE(i) carry->share[i] = out.share[i] >> (32 - lanes);
    return sum_bits(a, b, carries);
}
