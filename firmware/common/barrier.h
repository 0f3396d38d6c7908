/* Value barriers. To a compiler, masks are redundant work that cancels out, and it will remove them. */
#ifndef BARRIER_H
#define BARRIER_H

#include <stdint.h>

/* Returns its argument, but the compiler cannot know that, and so cannot regroup operations across it. */
static inline uint32_t opaque32(uint32_t value) {
    __asm__("" : "+r"(value));
    return value;
}

/* By halves, since one constraint for both would tie them to neighbouring registers. */
static inline uint64_t opaque64(uint64_t value) {
    return (uint64_t)opaque32((uint32_t)(value >> 32)) << 32 | opaque32((uint32_t)value);
}

#endif
