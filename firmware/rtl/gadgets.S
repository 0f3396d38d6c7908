# The domain-oriented AND of two shares on RV32. x is in a0 and a1, y in a2 and a3, and a fresh mask in a4.
# Each value goes to a register of its own, so no overwrite leaks. The result's shares are in a5 and a6.
        .text

# A nop puts 0 on both read ports, and so into every unit.
.macro  clear wanted
.if \wanted
        nop
.endif
.endm

# `operands` keeps the shares of one secret from following each other on a port. `units` also separates two XORs
# whose operands do no harm on the ports, but do in the adder and the AND gates, which are never switched off.
.macro  dom_and name, operands, units
        .global \name
        .type   \name, %function
\name:
        and     t0, a0, a2
        clear   \operands
        and     t1, a0, a3
        xor     t2, t1, a4
        clear   \units
        xor     a5, t2, t0
        clear   \operands
        and     t3, a1, a3
        clear   \operands
        and     t4, a1, a2
        xor     t5, t4, a4
        clear   \units
        xor     a6, t5, t3
        ret
        .size   \name, . - \name
.endm

        dom_and and_plain, 0, 0
        dom_and and_spaced, 1, 0
        dom_and and_hardened, 1, 1
