/* void ascon_permute(word state[SHARES][5], unsigned rounds): the last 1 to 12 rounds of the permutation.
 *
 * A word is two halves of 32 bits: its even bits, then its odd bits. A shuffled stage cannot work in place,
 * so the state moves through the arrays Y and T on the stack. Shuffled operations have the same opcodes for
 * each word: where the cipher has nothing to do, they compute something and drop it.
 */
#include "macros.inc"

#ifndef PERMUTE
#define PERMUTE ascon_permute
#endif

#define SHARE_BYTES 40
#define X 0, a0
#define Y 0, sp
#define T (SHARE_BYTES * SHARES), sp
#define MASKS (2 * SHARE_BYTES * SHARES)
#define ORDER (MASKS + SHARE_BYTES)
#define FRAME (ORDER + 24)

#include "pini.inc"
#include "shuffle.inc"

/* Loads or stores a half of the word that lies `ahead` of .Lword, in one of the arrays. */
        .macro  access instruction, register, offset, base, share=.Lshare, ahead=0, half=.Lhalf
        .set    .Loffset, \offset + SHARE_BYTES * (\share) + 8 * ((.Lword + \ahead) % 5) + 4 * \half
        \instruction \register, .Loffset(\base)
        .endm

/* Sets a symbol to the value of the list that belongs to .Lword. */
        .macro  pick symbol, values:vararg
        .set    .Lposition, 0
        .irp    value, \values
        .if     .Lposition == .Lword
        .set    \symbol, \value
        .endif
        .set    .Lposition, .Lposition + 1
        .endr
        .endm

/* t0 ^= t1, or a dummy that leaves t0 alone. */
        .macro  xor_if wanted
        .if     \wanted
        xor     t0, t0, t1
        .else
        xor     t1, t0, t1
        .endif
        .endm

/* A stage that treats all shares alike, and one that adds public values, which go into one share only. */
        .macro  linear_stage operation:vararg
        stage   each .Lshare, SHARES, step \operation
        .endm

        .macro  constant_stage operation
        stage   each .Lshare, 1, step \operation
        .endm

/* x2 ^= the round constant at a1. */
        .macro  add_constant
        .if     .Lword == 2 || SHUFFLE != NOTHING
        access  lw, t0, X
        lbu     t1, .Lhalf(a1)
        xor_if  (.Lword==2)
        access  sw, t0, X
        .endif
        .endm

/* Copies each word, and adds the one before it where the list says so. */
        .macro  mix to, to_base, from, from_base, wanted:vararg
        pick    .Lwanted, \wanted
        access  lw, t0, \from, \from_base
        .if     .Lwanted || SHUFFLE != NOTHING
        access  lw, t1, \from, \from_base, ahead=4
        xor_if  .Lwanted
        .endif
        access  sw, t0, \to, \to_base
        .endm

/* The operands of t[k] = ~y[k] & y[k + 1]. */
        .macro  factor_a instruction, register, share
        access  \instruction, \register, Y, \share
        .endm

        .macro  factor_b instruction, register, share
        access  \instruction, \register, Y, \share, ahead=1
        .endm

        .macro  product instruction, register, share
        access  \instruction, \register, T, \share
        .endm

/* Where other gadgets run between the two steps of a pair, its mask waits on the stack. */
        .macro  keep_mask register
        .if     SHUFFLE >= LIKE_SHARES
        access  sw, \register, MASKS, sp, share=0
        .endif
        .endm

        .macro  recall_mask register
        .if     SHUFFLE >= LIKE_SHARES
        access  lw, \register, MASKS, sp, share=0
        .endif
        .endm

/* y[k] ^= t[k + 1] */
        .macro  add_product
#ifdef PLANT_OVERWRITE
        /* A deliberate MISTAKE: one block first loads the wrong share, and the others the right one twice. */
        .set    .Lwrong, .Lword == 2 && .Lhalf == 0 && .Lshare == 0
        access  lw, t0, Y, share=.Lshare+.Lwrong
#endif
        access  lw, t0, Y
        access  lw, t1, T, ahead=1
        xor     t0, t0, t1
        access  sw, t0, Y
        .endm

/* x2 = ~x2 */
        .macro  negate
        .if     .Lword == 2 || SHUFFLE != NOTHING
        pick    .Lflip, 0, 0, -1, 0, 0
        access  lw, t0, T
        xori    t0, t0, .Lflip
        access  sw, t0, T
        .endif
        .endm

/* t0 ^= this half of the word rotated right. An odd distance swaps the halves, which costs nothing here. */
        .macro  add_rotation distances:vararg
        pick    .Ldistance, \distances
        .set    .Lsource, (.Ldistance + .Lhalf) % 2
        .set    .Lshift, (.Ldistance + .Lhalf) / 2
        access  lw, t1, T, half=.Lsource
        srli    t2, t1, .Lshift
        xor     t0, t0, t2
        .if     .Lshift
        slli    t2, t1, 32 - .Lshift
        .else
        slli    t2, zero, 0
        .endif
        xor     t0, t0, t2
        .endm

        .macro  diffuse
        access  lw, t0, T
        add_rotation 19, 61, 1, 10, 7
        add_rotation 28, 39, 6, 17, 41
        access  sw, t0, X
        .endm

        function PERMUTE
        addi    sp, sp, -FRAME
        sw      ra, FRAME - 4(sp)
        li      a2, GENERATOR
        lla     a7, constants_end
        slli    a1, a1, 1
        sub     a1, a7, a1
.Lround:
        constant_stage add_constant
        linear_stage mix Y, X, 1, 0, 1, 0, 1            /* x0 ^= x4, x2 ^= x1, x4 ^= x3 */
        stage   pini_and negated=1
        linear_stage add_product
        linear_stage mix T, Y, 1, 1, 0, 1, 0            /* x0 ^= x4, x1 ^= x0, x3 ^= x2 */
        constant_stage negate
        linear_stage diffuse
        addi    a1, a1, 2
        beq     a1, a7, .Ldone
        j       .Lround                                 /* beyond the reach of a branch */
.Ldone:
        lw      ra, FRAME - 4(sp)
        addi    sp, sp, FRAME
        ret
        end     PERMUTE

/* The even and the odd bits of 0xf0, 0xe1, ..., 0x4b. */
        .macro  round_constant
        .set    .Lconstant, 0xf0 - 0x0f * .Lnumber
        .irp    bits, .Lconstant, .Lconstant>>1
        .byte   (\bits & 1) | (\bits >> 1 & 2) | (\bits >> 2 & 4) | (\bits >> 3 & 8)
        .endr
        .endm

        .section .rodata
        each    .Lnumber, 12, round_constant
constants_end:
