@ Half gates whose operands never put two shares of one bit into a latch in succession.
@ Each product is masked before the next is made, and `base` separates `first` from `second` in the first latch.

@ For a `b` that is related to the first operands: its cross product stays out of the second latch.
        .macro  half_and z, base, first, second, b, shift
        and     t, \first, \b, lsl #\shift
        eor     t, \base, t
        and     \z, \second, \b, lsl #\shift
        eor     \z, \z, t
        .endm

@ For a `base` that is a share: t stays out of the second latch, which takes the other share next.
        .macro  half_generate z, base, first, second, b, shift
        and     t, \first, \b, lsl #\shift
        eor     t, \base, t
        and     \z, \second, \b, lsl #\shift
        eor     \z, t, \z
        .endm
