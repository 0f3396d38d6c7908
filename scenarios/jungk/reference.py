"""Addition, subtraction and the ChaCha20 block function of RFC 8439, on whole batches."""

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Words = NDArray[np.uint32]

_COLUMNS_THEN_DIAGONALS = [
    [4 * row + (q + row * slant) % 4 for row in range(4)] for slant in (0, 1) for q in range(4)
]


def add(inputs: dict[str, Bytes]) -> dict[str, Bytes]:
    word = f"<u{inputs['x'].shape[1]}"
    return {"z": inputs["x"].view(word) + inputs["y"].view(word)}


def subtract(inputs: dict[str, Bytes]) -> dict[str, Words]:
    return {"z": inputs["x"].view("<u4") - inputs["y"].view("<u4")}


def chacha20(inputs: dict[str, Bytes]) -> dict[str, Words]:
    state = np.hstack([inputs[name] for name in ("constants", "key", "counter", "nonce")]).view("<u4")
    x = [*state.T.copy()]
    for a, b, c, d in _COLUMNS_THEN_DIAGONALS * 10:
        for total, addend, target, bits in ((a, b, d, 16), (c, d, b, 12), (a, b, d, 8), (c, d, b, 7)):
            x[total] += x[addend]
            mixed = x[target] ^ x[total]
            x[target] = mixed << bits | mixed >> 32 - bits
    return {"block": np.transpose(x) + state}


def into_carry_flag(shares: Bytes) -> Words:
    flags: Words = shares[:, 0].astype("<u4") << 29
    return flags
