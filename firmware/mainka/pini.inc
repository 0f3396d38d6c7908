/* The PINI AND of Cassiers and Standaert with linear memory, which is algorithm 5 of the paper.
 *
 * a2 points to the generator, and t0 to t3 are overwritten. The includer defines these macros:
 *   factor_a, factor_b, product    `instruction, register, share`: a load or store of that share
 *   keep_mask, recall_mask         `register`: carry a mask from one step to the next
 *   step                           `body`: assembles one step, for one gadget or shuffled across several
 */

/* c[i] = a[i] & b[i]. Negating a[i] here alone adds b to the product, which gives ~a & b. */
        .macro  pini_like_shares negated
        factor_a lw, t0, .Li
        factor_b lw, t1, .Li
        .if     \negated
        not     t0, t0
        .endif
        and     t0, t0, t1
        product sw, t0, .Li
        .endm

/* c[i] ^= (~a[i] & r) ^ (a[i] & (b[j] ^ r)), with r in t2. */
        .macro  pini_cross i, j
        factor_a lw, t0, \i
        factor_b lw, t1, \j
        xor     t1, t1, t2
        and     t1, t1, t0
        not     t0, t0
        and     t0, t0, t2
        xor     t0, t0, t1
        product lw, t3, \i
        xor     t3, t3, t0
        product sw, t3, \i
        .endm

        .macro  pini_first_of_pair
        lw      t2, MASK_OFFSET(a2)
        keep_mask t2
        pini_cross .Li, .Lj
        .endm

        .macro  pini_second_of_pair
        recall_mask t2
        pini_cross .Lj, .Li
        .endm

        .macro  pini_pair
        .if     .Li < .Lj
        step    pini_first_of_pair
        step    pini_second_of_pair
        .endif
        .endm

        .macro  pini_and negated=0
        each    .Li, SHARES, step pini_like_shares \negated
        each    .Li, SHARES, each .Lj, SHARES, pini_pair
        .endm
