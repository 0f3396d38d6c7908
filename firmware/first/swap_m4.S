@ Swaps the two shares of x in r0 and r1, through scratch registers.
        .syntax unified
        .thumb
        .text

@ A swap as anyone would write it. Each move puts one share over the other.
        .global swap_leaky
        .type   swap_leaky, %function
swap_leaky:
        mov     r3, r0
        mov     r0, r1
        mov     r1, r3
        bx      lr
        .size   swap_leaky, . - swap_leaky

@ The same swap, with the random word in r2 between the shares: in each register, and on each bus.
        .global swap_clean
        .type   swap_clean, %function
swap_clean:
        mov     r3, r0
        mov     r0, r2
        mov     r0, r1
        mov     r1, r2
        mov     r1, r3
        bx      lr
        .size   swap_clean, . - swap_clean
