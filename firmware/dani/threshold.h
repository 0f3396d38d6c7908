/* The three-share threshold gates of Dani's thesis (Politecnico di Milano, 2024), on 32 bits side by side.
 * Share i of a result never depends on share i of an operand, so with uniformly shared operands any order of
 * evaluation is safe. */
#include "shared.h"

/* Equation 6. */
static inline shared xor(shared a, shared b) {
    shared r;
    FOR_EACH_SHARE(i) r.share[i] = opaque32(a.share[(i + 1) % 3] ^ b.share[(i + 2) % 3]);
    return r;
}

static inline shared sum_bits(shared a, shared b, shared c) {
    shared r = xor(a, b);
    FOR_EACH_SHARE(i) r.share[i] = opaque32(r.share[i] ^ c.share[(i + 1) % 3]);
    return r;
}

/* Equation 9, with its terms gathered by the shares of c. */
static inline shared carry_bits(shared a, shared b, shared c) {
    shared r;
    FOR_EACH_SHARE(i) {
        unsigned j = (i + 1) % 3, k = (i + 2) % 3;
        uint32_t aj = a.share[j], ak = a.share[k], bj = b.share[j], bk = b.share[k];
        uint32_t generate = (aj & (bj ^ bk)) ^ (ak & bj);
        uint32_t propagate = opaque32((c.share[j] & (aj ^ ak ^ bk)) ^ (c.share[k] & (aj ^ bj ^ bk)));
        r.share[i] = opaque32(generate ^ propagate);
    }
    return r;
}
