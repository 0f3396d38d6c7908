"""Mask conversion, SPECK-128/128 and HMAC-SHA-1, on whole batches."""

import hmac

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Words = NDArray[np.uint64]


def convert(inputs: dict[str, Bytes]) -> dict[str, Bytes]:
    return {"z": inputs["x"]}


def speck(inputs: dict[str, Bytes]) -> dict[str, Words]:
    def mix(pair: Words, key: Words | np.uint64) -> Words:
        y, x = pair
        x = ((x >> 8 | x << 56) + y) ^ key
        return np.stack([(y << 3 | y >> 61) ^ x, x])

    state, schedule = (inputs[name].view("<u8").T for name in ("plaintext", "key"))
    for number in range(32):
        state = mix(state, schedule[0])
        schedule = mix(schedule, np.uint64(number))
    return {"ciphertext": state.T}


def hmac_sha1(inputs: dict[str, Bytes]) -> dict[str, Bytes]:
    """Row by row, since the standard library's is both independent and quicker than 320 rounds of NumPy."""
    rows = zip(inputs["key"], inputs["message"], strict=True)
    macs = b"".join(hmac.digest(key.tobytes(), message.tobytes(), "sha1") for key, message in rows)
    return {"mac": np.frombuffer(macs, np.uint8).reshape(-1, 20)}
