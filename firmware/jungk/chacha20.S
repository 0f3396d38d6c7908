@ The ChaCha20 block function of RFC 8439 in two shares, on the adder in adder.S.
@
@ void chacha20_block(uint32_t block[16][2], const uint32_t state[16][2], uint32_t guard);
@
@ Bit 0 of `guard` is the only randomness besides the shares. It stays in the carry flag from the first addition to
@ the last, so nothing in between may change that flag.
#include "../common/function.inc"

#define BLOCK   0 /* the stack frame */
#define STATE   4
#define COUNTER 8

@ Words total += addend, then target = (target ^ total) <<< bits.
        .macro  step total, addend, target, bits
        ldrd    r0, r1, [r4, #8 * \total]
        ldrd    r2, r3, [r4, #8 * \addend]
        bl      jungk_adder
        ldr     r4, [sp, #BLOCK]
        strd    r0, r1, [r4, #8 * \total]
        ldrd    r2, r3, [r4, #8 * \target]
        eor     r2, r2, r0
        eor     r3, r3, r1
        ror     r2, r2, #32 - \bits
        ror     r3, r3, #32 - \bits
        strd    r2, r3, [r4, #8 * \target]
        .endm

        .macro  quarter_round a, b, c, d
        step    \a, \b, \d, 16
        step    \c, \d, \b, 12
        step    \a, \b, \d, 8
        step    \c, \d, \b, 7
        .endm

function chacha20_block
        push    {r0-r2, r4-r11, lr}
        mov     r4, r0
        .rept   4
        ldm     r1!, {r5-r12}
        stm     r0!, {r5-r12}
        .endr
        lsrs    r2, r2, #1

        mov     r5, #10
.Ldouble_round:
        str     r5, [sp, #COUNTER]
        .irp    q, 0, 1, 2, 3
        quarter_round \q, (4 + \q), (8 + \q), (12 + \q)
        .endr
        .irp    q, 0, 1, 2, 3
        quarter_round \q, (4 + (\q + 1) % 4), (8 + (\q + 2) % 4), (12 + (\q + 3) % 4)
        .endr
        ldr     r5, [sp, #COUNTER]
        sub     r5, r5, #1
        teq     r5, #0
        bne     .Ldouble_round

.Ladd_state:                            @ r4 walks through the block, and r5 is its offset
        str     r5, [sp, #COUNTER]
        ldr     r6, [sp, #STATE]
        add     r6, r6, r5
        ldrd    r0, r1, [r4]
        ldrd    r2, r3, [r6]
        bl      jungk_adder
        ldr     r4, [sp, #BLOCK]
        ldr     r5, [sp, #COUNTER]
        add     r4, r4, r5
        strd    r0, r1, [r4], #8
        add     r5, r5, #8
        teq     r5, #128
        bne     .Ladd_state
        add     sp, sp, #12
        pop     {r4-r11, pc}
end chacha20_block
