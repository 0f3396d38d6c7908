# Swaps the two shares of x in a0 and a1, through a scratch register.
        .text

# A swap as anyone would write it. Each move puts one share over the other.
        .global swap_leaky
        .type   swap_leaky, %function
swap_leaky:
        mv      t0, a0
        mv      a0, a1
        mv      a1, t0
        ret
        .size   swap_leaky, . - swap_leaky

# The same swap, with the random word in a2 between the shares: in each register, and on each bus.
        .global swap_clean
        .type   swap_clean, %function
swap_clean:
        mv      t0, a0
        mv      a0, a2
        mv      a0, a1
        mv      a1, a2
        mv      a1, t0
        ret
        .size   swap_clean, . - swap_clean
