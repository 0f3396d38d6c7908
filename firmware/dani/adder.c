/* One 32-bit addition. */
#include "ripple.h"

void ripple_add(shared *z, const shared *x, const shared *y) {
    shared carry = fresh_zero();
    *z = ripple(*x, *y, &carry, 1);
}
