"""AES-128 on whole batches, from the algebra in FIPS 197."""

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]


def _doubled(x: Bytes) -> Bytes:
    doubled: Bytes = x << 1 ^ (x >> 7) * np.uint8(0x1B)
    return doubled


def _sbox() -> Bytes:
    powers = np.ones(256, np.uint8)  # of the generator x + 1
    for exponent in range(255):
        power = powers[exponent : exponent + 1]
        powers[exponent + 1 : exponent + 2] = power ^ _doubled(power)
    inverse = np.zeros(256, np.uint8)
    inverse[powers] = powers[::-1]
    rotations = [inverse << n | inverse >> 8 - n for n in range(1, 5)]
    table: Bytes = np.bitwise_xor.reduce([inverse, *rotations]) ^ np.uint8(0x63)
    return table


_SBOX = _sbox()
_SHIFT_ROWS = [(i + 4 * (i % 4)) % 16 for i in range(16)]


def reference(inputs: dict[str, Bytes]) -> dict[str, Bytes]:
    key = inputs["key"].reshape(-1, 4, 4)  # [trace, column, row]
    state = inputs["plaintext"].reshape(-1, 4, 4) ^ key
    constant = np.array([1, 0, 0, 0], np.uint8)
    for number in range(1, 11):
        state = _SBOX[state.reshape(-1, 16)[:, _SHIFT_ROWS]].reshape(-1, 4, 4)
        if number < 10:
            b, c, d = (np.roll(state, -n, axis=2) for n in (1, 2, 3))
            state = _doubled(state ^ b) ^ b ^ c ^ d
        word = _SBOX[np.roll(key[:, 3:], -1, axis=2)] ^ constant
        key = np.bitwise_xor.accumulate(key, axis=1) ^ word
        state, constant = state ^ key, _doubled(constant)
    return {"ciphertext": state}
