"""AES-128 as FIPS 197 defines it, and the fields of its gadgets, for a batch of traces."""

import numpy as np


def product(a, b, modulus=0x11B):
    """By shifts and additions, in the binary field of that modulus."""
    degree = modulus.bit_length() - 1
    a, total = np.asarray(a, np.uint16), 0
    for bit in range(degree):
        total = total ^ a * (b >> bit & 1)
        a = (a << 1) ^ (a >> degree - 1) * modulus
    return total.astype(np.uint8)


def _sbox():
    elements = np.arange(256)
    inverse = np.argmax(product(elements[:, None], elements) == 1, axis=1)
    wide = inverse ^ inverse << 1 ^ inverse << 2 ^ inverse << 3 ^ inverse << 4
    return (wide ^ wide >> 8 ^ 0x63).astype(np.uint8)


SBOX = _sbox()
DOUBLE = product(np.arange(256), 2)
SHIFT_ROWS = np.arange(16) * 5 % 16


def _next_key(key, constant):
    last = SBOX[np.roll(key[:, 12:], -1, axis=1)]
    last[:, 0] ^= constant
    return (np.bitwise_xor.accumulate(key.reshape(-1, 4, 4), axis=1) ^ last[:, None]).reshape(-1, 16)


def _mix_columns(state):
    a, b, c, d = (np.roll(state.reshape(-1, 4, 4), -k, axis=2) for k in range(4))
    return (DOUBLE[a] ^ DOUBLE[b] ^ b ^ c ^ d).reshape(-1, 16)


def aes(inputs):
    key, constant = inputs["key"], 1
    state = inputs["block"] ^ key
    for number in range(1, 11):
        key, constant = _next_key(key, constant), DOUBLE[constant]
        state = SBOX[state[:, SHIFT_ROWS]]
        state = (state if number == 10 else _mix_columns(state)) ^ key
    return {"block": state}


def multiply_gf256(inputs):
    return product(inputs["x"], inputs["y"])


def multiply_gf16(inputs):
    return product(inputs["x"], inputs["y"], 0x13)


def cube_gf256(inputs):
    return product(product(inputs["x"], inputs["x"]), inputs["x"])


def cube_gf16(inputs):
    return product(product(inputs["x"], inputs["x"], 0x13), inputs["x"], 0x13)
