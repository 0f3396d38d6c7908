"""The fields of the gadgets, for a batch of traces."""

import numpy as np


def product(a, b, modulus=0x11B):
    """By shifts and additions, in the binary field of that modulus."""
    degree = modulus.bit_length() - 1
    a, total = np.asarray(a, np.uint16), 0
    for bit in range(degree):
        total = total ^ a * (b >> bit & 1)
        a = (a << 1) ^ (a >> degree - 1) * modulus
    return total.astype(np.uint8)


def multiply_gf256(inputs):
    return product(inputs["x"], inputs["y"])


def multiply_gf16(inputs):
    return product(inputs["x"], inputs["y"], 0x13)


def cube_gf256(inputs):
    return product(product(inputs["x"], inputs["x"]), inputs["x"])


def cube_gf16(inputs):
    return product(product(inputs["x"], inputs["x"], 0x13), inputs["x"], 0x13)
