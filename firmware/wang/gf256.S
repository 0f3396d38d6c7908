/* Masked arithmetic in GF(2^8), and the S-box as the power x^254 (section 3 of the paper). */
#include "vectors.inc"
#include "field.inc"

        .macro  multiply product, a, b
        multiply_gf256 \product, \a, \b
        .endm

        .macro  map result, value
        map_bytes \result, \value
        .endm

        .macro  draw vector
        vld1.8  {\vector}, [pool]!
        .endm

#include "sharings.inc"

        function load_constants
        constants_gf256
        bx      lr
        end     load_constants

/* SecH, algorithm 2: r0 = r1 * g(r1), where r2 holds the shares of g(r1) and g is the loaded linear map. */
        function sech
        multiply_like_shares
#if SHARES > 1
        for_each_pair
        draw    blind
        map     mapped, blind
        add_product xi, mapped
        add_product blind, yi
        veor    xj, xj, blind
        veor    yj, yj, mapped
        add_product xi, yj
        add_product xj, yi
        next_pair
#endif
        bx      lr
        end     sech

/* The S-box of the sharing at r9, in place, but for the constant of its affine map. */
#define SQUARE 0
#define CUBE 1
#define TWELFTH 2
#define POWER 3
#define FRAME (4 * SHARING)

        function substitute
        push    {r12, lr}
        sub     sp, sp, #FRAME
        load_tables second_power
        add     r0, sp, #SQUARE * SHARING
        mov     r1, r9
        bl      map_shares                              @ x^2
        add     r0, sp, #CUBE * SHARING
        mov     r1, r9
        add     r2, sp, #SQUARE * SHARING
        bl      sech                                    @ x^3
        load_tables fourth_power
        on_frame map_shares, TWELFTH, CUBE              @ x^12
        on_frame sech, POWER, CUBE, TWELFTH             @ x^15
        load_tables sixteenth_power
        on_frame map_shares, CUBE, POWER                @ x^240
        on_frame secmult, POWER, CUBE, TWELFTH          @ x^252
        on_frame secmult, CUBE, POWER, SQUARE           @ x^254
        load_tables affine_matrix
        mov     r0, r9
        add     r1, sp, #CUBE * SHARING
        bl      map_shares
        add     sp, sp, #FRAME
        pop     {r12, pc}
        end     substitute

        .section .rodata
        .global second_power
second_power:
        linear_table 0x01, 0x04, 0x10, 0x40
        linear_table 0x1b, 0x6c, 0xab, 0x9a
fourth_power:
        linear_table 0x01, 0x10, 0x1b, 0xab
        linear_table 0x5e, 0x97, 0xb3, 0xc5
sixteenth_power:
        linear_table 0x01, 0x5e, 0xe4, 0xe8
        linear_table 0x4d, 0x91, 0x1d, 0x6c
affine_matrix:
        linear_table 0x1f, 0x3e, 0x7c, 0xf8
        linear_table 0xf1, 0xe3, 0xc7, 0x8f
