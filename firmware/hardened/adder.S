@ Jungk's Algorithm 8, ordered so that no register, operand latch or result bus of a Cortex-M3 or M4 sees two shares
@ of one bit in succession. It is called as jungk/adder.S is, and changes r2 to r11.
#include "levels.inc"
#include "halves.inc"

@ Puts a public value, the return address, into both operand latches and on the result bus.
        .macro  separate
        orr     t, lr, lr
        .endm

function masked_adder
        next_mask x0
        and_gate  g, x, y, 0
        eor     x1, x1, y1
        separate
        eor     x0, x0, y0
        next_mask x0
#include "tree.inc"
        eor     x0, x0, h0, lsl #1
        separate
        eor     x1, x1, h1, lsl #1
        bx      lr
end masked_adder
