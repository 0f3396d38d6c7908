/* Single gadgets, on sixteen elements at once. Link this with gf256.S or gf16.S, which choose the field. */
#include "vectors.inc"

/* Keeps the result's pointer in r8 and x in r9, and leaves the shares of x^2 on the stack. */
        .macro  square_onto_stack
        sub     sp, sp, #SHARING
        mov     r8, r0
        mov     r9, r1
        load_tables second_power
        mov     r0, sp
        bl      map_shares
        .endm

        .macro  times_square gadget
        mov     r0, r8
        mov     r1, r9
        mov     r2, sp
        bl      \gadget
        add     sp, sp, #SHARING
        .endm

/* const uint8_t *masked_multiply(sharing product, const sharing x, const sharing y, const uint8_t *random) */
        public  masked_multiply, r3
        bl      secmult
        end_public masked_multiply

/* const uint8_t *masked_cube(sharing cube, const sharing x, const uint8_t *random) */
        public  masked_cube, r2
        square_onto_stack
        times_square sech
        end_public masked_cube

/* The same as Rivain and Prouff first published it. It is FLAWED: the refresh does not make the operands
 * independent, and Coron, Prouff, Rivain and Roche showed that SHARES / 2 + 1 values together depend on x.
 */
        public  flawed_cube, r2
        square_onto_stack
        mov     r0, sp
        bl      refresh
        times_square secmult
        end_public flawed_cube
