/* What the masked operations of both fields have in common. The includer defines three macros:
 *   multiply product, a, b      the field's multiplication
 *   map result, value           a linear map, by the loaded tables
 *   draw vector                 sixteen random elements, from the pool
 */

/* Brackets for code that runs for each pair of shares i < j, with the result at r0 and operands at r1 and r2.
 * It finds shares in xi, xj, yi and yj, and a fresh mask in `cross`, to which it adds the pair's products.
 * The bare mask goes into share i of the result, and the sum into share j.
 */
        .macro  for_each_pair operands=2
        mov     r3, #SHARES - 1
8:      vld1.8  {xi}, [r1]!
        mov     r5, r1
        .if     \operands == 2
        vld1.8  {yi}, [r2]!
        mov     r6, r2
        .endif
        vld1.8  {zi}, [r0]
        add     r4, r0, #VECTOR
        mov     r12, r3
9:      draw    cross
        veor    zi, zi, cross
        vld1.8  {xj}, [r5]!
        .if     \operands == 2
        vld1.8  {yj}, [r6]!
        .endif
        .endm

        .macro  next_pair
        vld1.8  {term}, [r4]
        veor    term, term, cross
        vst1.8  {term}, [r4]!
        subs    r12, r12, #1
        bne     9b
        vst1.8  {zi}, [r0]!
        subs    r3, r3, #1
        bne     8b
        .endm

        .macro  add_product a, b
        multiply term, \a, \b
        veor    cross, cross, term
        .endm

/* z[i] = x[i] * y[i], leaving the pointers as they were. */
        .macro  multiply_like_shares
        for_each_share
        vld1.8  {xi}, [r1]!
        vld1.8  {yi}, [r2]!
        multiply zi, xi, yi
        vst1.8  {zi}, [r0]!
        next_share
        .if     SHARES > 1
        .irp    pointer, r0, r1, r2
        sub     \pointer, \pointer, #SHARING
        .endr
        .endif
        .endm

/* r0 = the loaded linear map of r1. It works in place too. */
        function map_shares
        for_each_share
        vld1.8  {xi}, [r1]!
        map     xi, xi
        vst1.8  {xi}, [r0]!
        next_share
        bx      lr
        end     map_shares

/* SecMult, the paper's algorithm 1: r0 = r1 * r2. The operands' masks must be independent. */
        function secmult
        multiply_like_shares
#if SHARES > 1
        for_each_pair
        add_product xi, yj
        add_product xj, yi
        next_pair
#endif
        bx      lr
        end     secmult

/* RefreshMasks, on r0: each other share gets a fresh mask, and share 0 gets them all. */
        function refresh
#if SHARES > 1
        vld1.8  {xi}, [r0]
        add     r1, r0, #VECTOR
        mov     r3, #SHARES - 1
1:      draw    cross
        veor    xi, xi, cross
        vld1.8  {xj}, [r1]
        veor    xj, xj, cross
        vst1.8  {xj}, [r1]!
        subs    r3, r3, #1
        bne     1b
        vst1.8  {xi}, [r0]
#endif
        bx      lr
        end     refresh
