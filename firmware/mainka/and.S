/* void masked_and(uint32_t c[SHARES], const uint32_t a[SHARES], const uint32_t b[SHARES]): one gadget alone. */
#include "macros.inc"
#include "pini.inc"

        .macro  product instruction, register, share
        \instruction \register, 4 * \share(a0)
        .endm

        .macro  factor_a instruction, register, share
        \instruction \register, 4 * \share(a1)
        .endm

        .macro  factor_b instruction, register, share
        \instruction \register, 4 * \share(a3)
        .endm

/* With one gadget, the mask simply stays in its register. */
        .macro  keep_mask register
        .endm

        .macro  recall_mask register
        .endm

        .macro  step body:vararg
        \body
        .endm

        function masked_and
        mv      a3, a2
        li      a2, GENERATOR
        pini_and
        ret
        end     masked_and
