"""Small programs whose traces are known, for the tests of trace files."""

import numpy as np
from support.running import write_scenario

X = {"x": ("secret", "r0 r1")}
MIXED = ["mov r2, r0", "nop", "eors r2, r1", "push {r0, r1}", "add sp, #8"]
BRANCHING = ["lsls r2, r0, #31", "bmi 1f", "mvns r3, r1", "mvns r3, r0", "1: mov r2, r1"]


def weight(data):
    """The number of set bits in each row of bytes."""
    return np.unpackbits(np.ascontiguousarray(data), axis=1).sum(axis=1).astype(int)


def drawing_scenario(folder):
    """Has every kind of array: a secret, a public input, a random device and an output."""
    body = ["ldr r3, =0x50060808", "ldr r3, [r3]", "eors r0, r3", "eors r0, r1", "eors r0, r3", "eors r0, r2"]
    extra = 'devices = { 0x50060808 = "random" }\noutputs.sum = { bytes = 4, at = "r0" }'
    return write_scenario(folder, body, {**X, "p": ("public", "r2")}, extra=extra)
