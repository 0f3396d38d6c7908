/* Loops at assembly time, and brackets for functions. */
#include "config.h"

/* Computed jumps need every instruction to keep its size. */
        .option norvc
        .option norelax

/* Assembles `body` with the symbol `variable` set to 0, 1, ..., count - 1. */
        .macro  each variable, count, body:vararg
        .set    \variable, 0
        .rept   \count
        \body
        .set    \variable, \variable + 1
        .endr
        .endm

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
