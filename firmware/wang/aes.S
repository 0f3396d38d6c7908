/* AES-128 on sharings. Link it with gf256.S or gf16.S, which choose the S-box.
 * Each function uses 480 * SHARES * (SHARES - 1) random bytes, and returns the first that it left.
 */
#include "vectors.inc"

#define ROUNDS 10

/* The S-box of the sharing at r9, in place. The affine constant belongs in one share only. */
        .macro  sub_bytes
        bl      substitute
        vld1.8  {xi}, [r9]
        vmov.i8 temp0, #0x63
        veor    xi, xi, temp0
        vst1.8  {xi}, [r9]
        .endm

/* Adds the next share of the round key at r8 to xi, and stores the sum as the next share at r0. */
        .macro  add_round_key
        vld1.8  {yi}, [r8]!
        veor    xi, xi, yi
        vst1.8  {xi}, [r0]!
        .endm

/* With t[k] = a[k] + a[k + 1], a column becomes 2 * t[k] + a[k + 1] + t[k + 2]. table1 holds 0x1b. */
        .macro  mix_columns
        vshr.u32 yi, xi, #8
        vsli.32 yi, xi, #24
        veor    xi, xi, yi
        vrev32.16 temp0, xi
        veor    yi, yi, temp0
        vshr.s8 temp0, xi, #7
        vand    temp0, temp0, table1
        vshl.i8 xi, xi, #1
        veor    xi, xi, temp0
        veor    xi, xi, yi
        .endm

/* const uint8_t *aes_expand_key(sharing round_keys[11], const sharing key, const uint8_t *random) */
        public  aes_expand_key, r2
        sub     sp, sp, #SHARING
        mov     r8, r0
        mov     r9, sp
        load_address r10, round_constants
        mov     r2, sp
        for_each_share
        vld1.8  {xi}, [r1]!
        vst1.8  {xi}, [r0]!
        vst1.8  {xi}, [r2]!
        next_share

        /* Only the last word needs the S-box, but all four cost the same. */
1:      sub_bytes
        load_tables spread_last_word
        vld1.8  {cross_lo[], cross_hi[]}, [r10]!
        vshr.u32 cross, cross, #24                      @ the round constant, in the first byte of each word
        vmov.i8 blind, #0
        add     r0, r8, #SHARING
        mov     r1, r9
        for_each_share
        vld1.8  {xi}, [r8]!
        vext.8  yi, blind, xi, #12
        veor    xi, xi, yi
        vext.8  yi, blind, xi, #8
        veor    xi, xi, yi                              @ each word plus all before it
        vld1.8  {yi}, [r1]
        look_up zi, yi, table0
        veor    zi, zi, cross
        veor    xi, xi, zi
        vst1.8  {xi}, [r0]!
        vst1.8  {xi}, [r1]!
        vmov.i8 cross, #0                               @ the other shares get no constant
        next_share
        ldrb    r0, [r10]
        cmp     r0, #0
        bne     1b
        add     sp, sp, #SHARING
        end_public aes_expand_key

/* const uint8_t *aes_encrypt(sharing block, const sharing round_keys[11], const uint8_t *random) */
        public  aes_encrypt, r2
        mov     r9, r0
        mov     r8, r1
        for_each_share
        vld1.8  {xi}, [r0]
        add_round_key
        next_share

        mov     r10, #ROUNDS
1:      sub_bytes
        load_tables shift_rows
        mov     r0, r9
        subs    r10, r10, #1
        beq     2f
        for_each_share
        vld1.8  {zi}, [r0]
        look_up xi, zi, table0
        mix_columns
        add_round_key
        next_share
        b       1b

2:      for_each_share
        vld1.8  {zi}, [r0]
        look_up xi, zi, table0
        add_round_key
        next_share
        end_public aes_encrypt

        .section .rodata
spread_last_word:                                       @ after RotWord
        .rept   4
        .byte   13, 14, 15, 12
        .endr
shift_rows:
        .byte   0, 5, 10, 15, 4, 9, 14, 3, 8, 13, 2, 7, 12, 1, 6, 11
        .fill   VECTOR, 1, 0x1b
round_constants:
        .byte   0x01, 0x02, 0x04, 0x08, 0x10, 0x20, 0x40, 0x80, 0x1b, 0x36, 0
