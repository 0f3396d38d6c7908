"""AES-128 on whole batches, from the algebra in FIPS 197."""

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]


def _doubled(x: Bytes) -> Bytes:
    doubled: Bytes = x << 1 ^ (x >> 7) * np.uint8(0x1B)
    return doubled


def _sbox() -> Bytes:
    every, powers = np.arange(256, dtype=np.uint8), np.ones(256, np.uint8)  # of the generator x + 1
    tripled = every ^ _doubled(every)
    for exponent in range(255):
        powers[exponent + 1] = tripled[powers[exponent]]
    inverse = np.zeros(256, np.uint8)
    inverse[powers] = powers[::-1]
    rotations = [inverse << n | inverse >> 8 - n for n in range(1, 5)]
    table: Bytes = np.bitwise_xor.reduce([inverse, *rotations]) ^ np.uint8(0x63)
    return table


_SBOX = _sbox()
_SHIFT_ROWS = [(i + 4 * (i % 4)) % 16 for i in range(16)]
_NEXT_ROW = [1, 2, 3, 0]


def reference(inputs: dict[str, Bytes]) -> dict[str, Bytes]:
    # [column, row, trace], since NumPy is fastest along a long last axis.
    key = inputs["key"].T.reshape(4, 4, -1).copy()
    state = inputs["plaintext"].T.reshape(4, 4, -1) ^ key
    constant = np.ones(1, np.uint8)
    for number in range(1, 11):
        state = _SBOX.take(state.reshape(16, -1)[_SHIFT_ROWS]).reshape(4, 4, -1)
        if number < 10:
            pairs = state ^ state[:, _NEXT_ROW]
            state ^= _doubled(pairs) ^ pairs[:, :1] ^ pairs[:, 2:3]
        key[0] ^= _SBOX.take(key[3, _NEXT_ROW])
        key[0, 0] ^= constant
        for column in range(1, 4):
            key[column] ^= key[column - 1]
        state, constant = state ^ key, _doubled(constant)
    return {"ciphertext": state.reshape(16, -1).T}
