/* Conventions of the NEON code.
 *
 * A sharing is SHARES vectors of 16 bytes, one after the other, whose XOR is the value. Functions that
 * `public` opens follow the AAPCS. The others keep r8 to r10 and the constants, advance `pool`, and may change
 * any other register.
 */
#if !defined(SHARES) || SHARES < 1 || SHARES > 8
#error "define SHARES as a number from 1 to 8"
#endif
#define VECTOR 16
#define SHARING (VECTOR * SHARES)

        .syntax unified
        .arm

/* Names a vector, and its halves NAME_lo and NAME_hi. */
        .macro  name_vector name, whole, low, high
\name           .req \whole
\name\()_lo     .req \low
\name\()_hi     .req \high
        .endm

        name_vector xi, q0, d0, d1
        name_vector yi, q1, d2, d3
        name_vector xj, q2, d4, d5
        name_vector yj, q3, d6, d7
        name_vector table0, q4, d8, d9
        name_vector table1, q5, d10, d11
        name_vector blind, q6, d12, d13
        name_vector mapped, q7, d14, d15
        name_vector zi, q8, d16, d17
        name_vector cross, q9, d18, d19
        name_vector term, q10, d20, d21
        name_vector temp0, q11, d22, d23
        name_vector temp1, q12, d24, d25

/* Constants, which `load_constants` sets. */
modulus         .req q13
nibble          .req q14
reciprocal      .req d30

/* The next unused random vector. */
pool            .req r11

        .macro  function name
        .section .text.\name, "ax", %progbits
        .global \name
        .type   \name, %function
        .balign 4
\name:
        .endm

        .macro  end name
        .size   \name, . - \name
        .endm

/* A function for C to call. It takes the pool in `random`, and returns what is left of it. */
        .macro  public name, random
        function \name
        push    {r4-r12, lr}
        vpush   {d8-d15}
        mov     pool, \random
        bl      load_constants
        .endm

        .macro  end_public name
        mov     r0, pool
        vpop    {d8-d15}
        pop     {r4-r12, pc}
        end     \name
        .endm

        .macro  load_address register, label
        movw    \register, #:lower16:\label
        movt    \register, #:upper16:\label
        .endm

/* Loads table0 and table1 from 32 bytes. */
        .macro  load_tables label
        load_address r12, \label
        vld1.8  {table0, table1}, [r12]
        .endm

/* result[k] = table[index[k]]. The result may replace the index, but not the table. */
        .macro  look_up result, table, index
        vtbl.8  \result\()_lo, {\table\()_lo, \table\()_hi}, \index\()_lo
        vtbl.8  \result\()_hi, {\table\()_lo, \table\()_hi}, \index\()_hi
        .endm

/* The table of a linear map of four bits, from the images of 1, 2, 4 and 8. */
        .macro  linear_table a, b, c, d
        .irp    high, 0, \c, \d, \c ^ \d
        .byte   \high, \high ^ \a, \high ^ \b, \high ^ \a ^ \b
        .endr
        .endm

/* Applies the linear map of bytes whose tables for the low and the high nibble are table0 and table1. */
        .macro  map_bytes result, value
        vshr.u8 temp0, \value, #4
        vand    \result, \value, nibble
        look_up temp0, table1, temp0
        look_up \result, table0, \result
        veor    \result, \result, temp0
        .endm

/* Brackets for code that runs once for each share. */
        .macro  for_each_share
        .if     SHARES > 1
        mov     r3, #SHARES
        .endif
7:
        .endm

        .macro  next_share
        .if     SHARES > 1
        subs    r3, r3, #1
        bne     7b
        .endif
        .endm

/* Calls a function with up to three sharings, by their numbers in the stack frame. */
        .macro  on_frame callee, result, first, second
        add     r0, sp, #\result * SHARING
        add     r1, sp, #\first * SHARING
        .ifnb   \second
        add     r2, sp, #\second * SHARING
        .endif
        bl      \callee
        .endm
