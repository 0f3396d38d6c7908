@ Steps 1 and 2 of the tutorial, on the way from jungk/adder.S to adder.S. Both still leak.
#include "levels.inc"

#if STEP == 1
        .irp    half, half_and, half_generate
        .macro  \half z, base, first, second, b, shift
        and     t, \first, \b, lsl #\shift
        eor     t, t, \base
        and     \z, \second, \b, lsl #\shift
        eor     \z, \z, t
        .endm
        .endr
#else
#include "halves.inc"
#endif

function masked_adder
        next_mask x0
        and_gate  g, x, y, 0
        eor     x1, x1, y1
        eor     x0, x0, y0
        next_mask x0
#include "tree.inc"
        eor     x0, x0, h0, lsl #1
        eor     x1, x1, h1, lsl #1
        bx      lr
end masked_adder
