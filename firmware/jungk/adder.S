@ Two-share Kogge-Stone addition, after Jungk, Petri and Stoettinger (TCHES 2018).
@
@              addition        -DSUBTRACT
@              Algorithm 8     Algorithm 14
@   -DFAST     Algorithm 11    Algorithm 15
@
@ It takes x in r0 and r1, y in r2 and r3, and the guard bit in the carry flag. It returns the result in r0 and r1
@ and the next guard bit in the carry flag. It changes r4 to r12, which its caller must save.
@
@ The result inherits the mask of y. That of x largely cancels: it masks the carries one place lower, and they move
@ one place up. Where the result replaces x, as in chacha20.S, a cipher is left with two words under related masks.
@
@ Registers are chosen so that no overwrite leaks: a product replaces either a masked value or a product of the
@ same share. That is why the generate bits alternate between g and h.
#include "../common/function.inc"

x0      .req    r0
x1      .req    r1
y0      .req    r2
y1      .req    r3
g0      .req    r4
g1      .req    r5
h0      .req    r6
h1      .req    r7
prop0   .req    r8
prop1   .req    r9
t0      .req    r10
t1      .req    r11
mask    .req    r12

@ Macros take a pair of registers by its name. `spare` is the one of g and h that is free.

@ z = a & (b << shift). With `and` for cross, this is Algorithm 3 or 5 and needs the refresh; with `orn`, 9 or 10.
        .macro  and_gate z, a, b, shift, spare, cross, refresh
        and     t0, \a\()0, \b\()0, lsl #\shift
        \cross  t1, \a\()0, \b\()1, lsl #\shift
        and     \spare\()0, \a\()1, \b\()0, lsl #\shift
        \cross  \spare\()1, \a\()1, \b\()1, lsl #\shift
        .if     \refresh
        rrxs    mask, \a\()0    @ each bit masks the gate below it: the guard goes in on top, and bit 0 comes out
        eor     t1, t1, mask
        eor     \spare\()0, \spare\()0, mask
        .endif
        eor     \z\()0, t0, t1
        eor     \z\()1, \spare\()0, \spare\()1
        .endm

@ new = old ^ (a & (old << shift)). Algorithm 6.
        .macro  generate new, old, a, shift
        .irp    i, 0, 1
        and     t\i, \a\()0, \old\i, lsl #\shift
        and     \new\i, \a\()1, \old\i, lsl #\shift
        eor     t\i, t\i, \old\i
        eor     \new\i, \new\i, t\i
        .endr
        .endm

#ifdef FAST
#define CROSS   orn
#define REFRESH 0
#else
#define CROSS   and
#define REFRESH 1
#endif

@ prop = a & (a << shift)
        .macro  propagate a, shift, spare
        and_gate prop, \a, \a, \shift, \spare, CROSS, REFRESH
        .endm

function masked_adder
#ifdef SUBTRACT
        mvn     y1, y1          @ x - y is x + ~y + 1
#endif
        and_gate g, x, y, 0, h, CROSS, 1
        eor     x0, x0, y0
        eor     x1, x1, y1
#ifdef SUBTRACT
        and     t0, x0, #1      @ the carry-in; the paper prints y & 1, which is wrong for half of all inputs
        and     h1, x1, #1
        eor     g0, g0, t0
        eor     g1, g1, h1
#endif
        generate  h, g, x, 1
        propagate x, 1, g
        generate  g, h, prop, 2
        propagate prop, 2, h
        generate  h, g, prop, 4
        propagate prop, 4, g
        generate  g, h, prop, 8
        propagate prop, 8, h
        generate  h, g, prop, 16
        eor     x0, x0, h0, lsl #1
        eor     x1, x1, h1, lsl #1
#ifdef SUBTRACT
        eor     x0, x0, #1
#endif
        bx      lr
end masked_adder
