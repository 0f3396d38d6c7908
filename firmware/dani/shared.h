/* A word in SHARES Boolean shares. */
#include "../common/barrier.h"

typedef struct {
    uint32_t share[SHARES];
} shared;

#define FOR_EACH_SHARE(i) _Pragma("GCC unroll 3") for (unsigned i = 0; i < SHARES; i++)
