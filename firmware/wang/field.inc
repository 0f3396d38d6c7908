/* Sixteen field multiplications at once, by Barrett reduction: algorithms 3 and 6 of Wang, Vadnala, Grossschaedl
 * and Xu, "Higher-Order Masking in Practice: A Vector Implementation of Masked AES for ARM NEON".
 * The product must not replace a factor.
 */

/* GF(2^8), modulo N = x^8 + x^4 + x^3 + x + 1. */
        .macro  constants_gf256
        vmov.i8 modulus, #0x1b                  @ N mod x^8
        vmov.i8 reciprocal, #0x46               @ x^14 div N
        vmov.i8 nibble, #0x0f
        .endm

        .macro  multiply_gf256 product, a, b
        vmull.p8 \product, \a\()_lo, \b\()_lo
        vmull.p8 temp0, \a\()_hi, \b\()_hi
        vuzp.8  \product, temp0                 @ the low and the high bytes of a * b
        vmull.p8 temp1, temp0_lo, reciprocal
        vshrn.i16 temp0_lo, temp1, #6
        vmull.p8 temp1, temp0_hi, reciprocal
        vshrn.i16 temp0_hi, temp1, #6           @ the quotient, a * b div N
        vmul.p8 temp0, temp0, modulus           @ the high byte would only cancel that of a * b
        veor    \product, \product, temp0
        .endm

/* GF(2^4), modulo N = x^4 + x + 1, with one element in each byte. */
        .macro  constants_gf16
        vmov.i8 modulus, #0x13
        vmov.i8 nibble, #0x0f
        .endm

        .macro  multiply_gf16 product, a, b
        vmul.p8 \product, \a, \b
        vshr.u8 temp0, \product, #4             @ already the quotient, since x^6 div N = x^2
        vmul.p8 temp0, temp0, modulus
        veor    \product, \product, temp0
        .endm
