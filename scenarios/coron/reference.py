"""Mask conversion, SPECK-128/128 and HMAC-SHA-1, on whole batches."""

import hmac

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Words = NDArray[np.uint64]


def convert(inputs: dict[str, Bytes]) -> dict[str, Bytes]:
    return {"z": inputs["x"]}


def speck(inputs: dict[str, Bytes]) -> dict[str, Words]:
    def mix(y: Words, x: Words, key: Words | np.uint64) -> tuple[Words, Words]:
        x = ((x >> 8 | x << 56) + y) ^ key
        return (y << 3 | y >> 61) ^ x, x

    state = tuple(inputs["plaintext"].view("<u8").T)
    schedule = tuple(inputs["key"].view("<u8").T)
    for number in np.arange(32, dtype=np.uint64):
        state = mix(*state, schedule[0])
        schedule = mix(*schedule, number)
    return {"ciphertext": np.stack(state, axis=1)}


def hmac_sha1(inputs: dict[str, Bytes]) -> dict[str, Bytes]:
    """Row by row, since the standard library's is both independent and quicker than 320 rounds of NumPy."""
    rows = zip(inputs["key"], inputs["message"], strict=True)
    macs = b"".join(hmac.digest(key.tobytes(), message.tobytes(), "sha1") for key, message in rows)
    return {"mac": np.frombuffer(macs, np.uint8).reshape(-1, 20)}
