/* Declarations only, for firmware that seeds rand() from the clock. */
#ifndef LEAKSIM_TIME_H
#define LEAKSIM_TIME_H

#include <stddef.h>

typedef long long time_t;

time_t time(time_t *now);

#endif
