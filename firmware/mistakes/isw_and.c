/* The two-share AND of Ishai, Sahai and Wagner. Evaluated as written, no value depends on x or y.
 * An optimiser may regroup the XORs, and so add up the products before r masks them. */
#include "../common/barrier.h"

#ifdef BARRIERS
#define KEEP(value) opaque32(value)
#else
#define KEEP(value) (value)
#endif

void masked_and(uint32_t z[2], const uint32_t x[2], const uint32_t y[2], uint32_t r) {
    uint32_t x0 = x[0], x1 = x[1], y0 = y[0], y1 = y[1];
    uint32_t cross = KEEP(KEEP(r ^ (x0 & y1)) ^ (x1 & y0));
    z[0] = (x0 & y0) ^ r;
    z[1] = cross ^ (x1 & y1);
}
