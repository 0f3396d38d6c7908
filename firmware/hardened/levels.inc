@ Jungk's Algorithm 8, as pairs of half gates. Each half is z = base ^ (first & b << shift) ^ (second & b << shift).
@ Macros take a pair of registers by its name.
#include "../common/function.inc"

x0      .req    r0
x1      .req    r1
y0      .req    r2              @ later the propagate bits, in turn with w
y1      .req    r3
w0      .req    r4
w1      .req    r5
g0      .req    r6              @ the generate bits, in turn with h
g1      .req    r7
h0      .req    r8
h1      .req    r9
t       .req    r10
mask    .req    r11

@ The guard bit goes in on top from the carry flag, and bit 0 comes out as the next.
        .macro  next_mask share
        rrxs    mask, \share
        .endm

@ z = a & (b << shift). Each half starts with the share of a on which the one before it ends. Share 0 comes last,
@ because what it leaves in t and in the second latch is safe only beside z0, which the next level reads first.
        .macro  and_gate z, a, b, shift
        half_and \z\()1, mask, \a\()1, \a\()0, \b\()1, \shift
        half_and \z\()0, mask, \a\()0, \a\()1, \b\()0, \shift
        .endm

@ new = old ^ (a & (old << shift))
        .macro  generate new, old, a, shift
        half_generate \new\()0, \old\()0, \a\()0, \a\()1, \old\()0, \shift
        half_generate \new\()1, \old\()1, \a\()0, \a\()1, \old\()1, \shift
        .endm
