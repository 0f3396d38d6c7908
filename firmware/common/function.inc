@ Brackets for Thumb functions. Each gets a section of its own, so that the linker drops the unused ones.
        .syntax unified
        .thumb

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
