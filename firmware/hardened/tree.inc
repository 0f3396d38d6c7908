@ The carry tree. It takes g, the propagate bits in x and a mask made from x0, and leaves the carries in h.
        generate  h, g, x, 1
        and_gate  w, x, x, 1
        next_mask w0
        generate  g, h, w, 2
        and_gate  y, w, w, 2
        next_mask y0
        generate  h, g, y, 4
        and_gate  w, y, y, 4
        next_mask w0
        generate  g, h, w, 8
        and_gate  y, w, w, 8
        generate  h, g, y, 16
