@ The ChaCha20 block function of RFC 8439 in two shares, around three macros that move the data:
@
@   copy_state                          from r1 to r0; r4 must keep its value
@   step total, addend, target, bits    words total += addend, then target = (target ^ total) <<< bits
@   add_word                            the word at r4 += the word at r6; uses word_address after the addition
@
@ void chacha20_block(uint32_t block[16][2], const uint32_t state[16][2], uint32_t guard);
@
@ Bit 0 of `guard` is the only randomness besides the shares. It stays in the carry flag from the first addition to
@ the last, so nothing in between may change that flag. The adder changes r4, so each step reloads it from BLOCK.
        .set    BLOCK, 0        @ the stack frame
        .set    STATE, 4
        .set    COUNTER, 8

        .macro  quarter_round a, b, c, d
        step    \a, \b, \d, 16
        step    \c, \d, \b, 12
        step    \a, \b, \d, 8
        step    \c, \d, \b, 7
        .endm

@ In the last loop: its offset in r5, and the address of its word of the block in r4.
        .macro  word_address
        ldr     r4, [sp, #BLOCK]
        ldr     r5, [sp, #COUNTER]
        add     r4, r4, r5
        .endm

function chacha20_block
        push    {r0-r2, r4-r11, lr}
        mov     r4, r0
        copy_state
        lsrs    r2, r2, #1

        mov     r5, #10
.Ldouble_round:
        str     r5, [sp, #COUNTER]
        quarter_round 0, 4, 8, 12
        quarter_round 1, 5, 9, 13
        quarter_round 2, 6, 10, 14
        quarter_round 3, 7, 11, 15
        quarter_round 0, 5, 10, 15
        quarter_round 1, 6, 11, 12
        quarter_round 2, 7, 8, 13
        quarter_round 3, 4, 9, 14
        ldr     r5, [sp, #COUNTER]
        sub     r5, r5, #1
        teq     r5, #0
        bne     .Ldouble_round

.Ladd_state:
        str     r5, [sp, #COUNTER]
        ldr     r6, [sp, #STATE]
        add     r6, r6, r5
        add_word
        add     r4, r4, #8
        add     r5, r5, #8
        teq     r5, #128
        bne     .Ladd_state
        add     sp, sp, #12
        pop     {r4-r11, pc}
end chacha20_block
