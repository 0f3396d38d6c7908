"""Ascon-128 v1.2 as its specification defines it, on 64-bit words, for a batch of traces."""

import numpy as np

RATE = 8
ROTATIONS = ((19, 28), (61, 39), (1, 6), (10, 17), (7, 41))


def _words(data):
    return list(np.ascontiguousarray(data).view(">u8").astype(np.uint64).T)


def _bytes(words):
    return np.stack(words, axis=1).astype(">u8").view(np.uint8)


def _padded_blocks(data):
    padded = np.pad(data, ((0, 0), (0, RATE - data.shape[1] % RATE)))
    padded[:, data.shape[1]] = 0x80
    return _words(padded)


def _rotated(word, distance):
    return word >> np.uint64(distance) | word << np.uint64(64 - distance)


def permute(state, rounds):
    for number in range(12 - rounds, 12):
        x0, x1, x2, x3, x4 = state
        y = [x0 ^ x4, x1, x2 ^ x1 ^ np.uint64(0xF0 - 0x0F * number), x3, x4 ^ x3]
        x0, x1, x2, x3, x4 = (y[k] ^ ~y[(k + 1) % 5] & y[(k + 2) % 5] for k in range(5))
        state = [x0 ^ x4, x1 ^ x0, ~x2, x3 ^ x2, x4]
        state = [x ^ _rotated(x, a) ^ _rotated(x, b) for x, (a, b) in zip(state, ROTATIONS, strict=True)]
    return state


def encrypt(inputs, keyed_rounds=12, data_rounds=6):
    k0, k1 = _words(inputs["key"])
    parameters = np.full_like(k0, int.from_bytes(bytes([128, 8 * RATE, keyed_rounds, data_rounds])) << 32)
    x0, x1, x2, x3, x4 = permute([parameters, k0, k1, *_words(inputs["nonce"])], keyed_rounds)
    state = [x0, x1, x2, x3 ^ k0, x4 ^ k1]
    for block in _padded_blocks(inputs["data"]) if inputs["data"].size else ():
        state = permute([state[0] ^ block, *state[1:]], data_rounds)
    state[4] = state[4] ^ np.uint64(1)

    rates = []
    for block in _padded_blocks(inputs["message"]):
        if rates:
            state = permute(state, data_rounds)
        state[0] = state[0] ^ block
        rates.append(state[0])

    x0, x1, x2, x3, x4 = state
    *_, x3, x4 = permute([x0, x1 ^ k0, x2 ^ k1, x3, x4], keyed_rounds)
    return {"ciphertext": _bytes(rates)[:, : inputs["message"].shape[1]], "tag": _bytes([x3 ^ k0, x4 ^ k1])}


def encrypt_in_single_rounds(inputs):
    return encrypt(inputs, 1, 1)


def last_round(inputs):
    return _bytes(permute(_words(inputs["state"]), 1))


def bitwise_and(inputs):
    return inputs["a"] & inputs["b"]
