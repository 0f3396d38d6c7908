@ ChaCha20 on masked_adder, moving both shares of a word at once.
#include "../common/function.inc"

        .macro  copy_state
        .rept   4
        ldm     r1!, {r5-r12}
        stm     r0!, {r5-r12}
        .endr
        .endm

        .macro  step total, addend, target, bits
        ldrd    r0, r1, [r4, #8 * \total]
        ldrd    r2, r3, [r4, #8 * \addend]
        bl      masked_adder
        ldr     r4, [sp, #BLOCK]
        strd    r0, r1, [r4, #8 * \total]
        ldrd    r2, r3, [r4, #8 * \target]
        eor     r2, r2, r0
        eor     r3, r3, r1
        ror     r2, r2, #32 - \bits
        ror     r3, r3, #32 - \bits
        strd    r2, r3, [r4, #8 * \target]
        .endm

        .macro  add_word
        ldrd    r0, r1, [r4]
        ldrd    r2, r3, [r6]
        bl      masked_adder
        word_address
        strd    r0, r1, [r4]
        .endm

#include "chacha20.inc"
