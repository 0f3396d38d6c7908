@ Swaps the two 128-bit shares of x in q0 and q1, through a scratch register.
        .syntax unified
        .arm
        .text

@ A swap as anyone would write it. Each move puts one share over the other.
        .global swap_leaky
        .type   swap_leaky, %function
swap_leaky:
        vmov    q3, q0
        vmov    q0, q1
        vmov    q1, q3
        bx      lr
        .size   swap_leaky, . - swap_leaky

@ The same swap, with the random vector in q2 between the shares: in each register, and on each bus.
        .global swap_clean
        .type   swap_clean, %function
swap_clean:
        vmov    q3, q0
        vmov    q0, q2
        vmov    q0, q1
        vmov    q1, q2
        vmov    q1, q3
        bx      lr
        .size   swap_clean, . - swap_clean
