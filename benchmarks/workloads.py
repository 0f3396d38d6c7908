"""Programs that are made for the benchmark."""

from __future__ import annotations

import random
from pathlib import Path

BODY = 2000
"""Instructions of straight-line code."""

_THUMB = ".syntax unified; .thumb; .globl f; .type f, %function"
_SCENARIO = """entry = "f"
args = ["state"]
build = {{ sources = ["{name}.S"], core = "cortex-m4" }}
inputs.state = {{ role = "secret", bytes = 24, shares = 2 }}
"""


def straight_line(folder: Path, repeats: int = 1) -> Path:
    """A scenario that mixes the six words of each share among themselves, and stays masked.

    One instruction in five is a load or a store, and the two shares never use the same register or cell.
    """
    draw, lines = random.Random(1), list[str]()
    while len(lines) < BODY:
        target, source = draw.sample(range(6), 2)
        rotation, moves = draw.randrange(1, 32), draw.random() < 1 / 8
        for first in (0, 6):
            register = f"r{1 + first + target}"
            lines.append(f"eor {register}, {register}, r{1 + first + source}, ror #{rotation}")
            if moves:
                lines += [f"{verb} {register}, [r0, #{4 * (first + target)}]" for verb in ("str", "ldr")]
    head = f"{_THUMB}\nf: push {{r4-r11, lr}}; ldm r0, {{r1-r12}}"
    loop = [f"movw lr, #{repeats}", "1:", *lines, "subs lr, #1", "bne.w 1b"] if repeats > 1 else lines
    name = f"mix-{repeats}"
    (folder / f"{name}.S").write_text("\n".join([head, *loop, "pop {r4-r11, pc}", ""]))
    scenario = folder / f"{name}.toml"
    scenario.write_text(_SCENARIO.format(name=name))
    return scenario


def adder_loop(folder: Path) -> Path:
    """A two-share ripple-carry adder of two secrets, which takes no care of the pipeline."""
    source = """
        f:  push {r4-r11, lr}
            ldr r9, =0x40000000;  ldr r4, [r9];  mov r12, #31
        1:  and r5, r0, r2;  eor r5, r5, r4;  and r6, r0, r3;  eor r5, r5, r6
            and r7, r1, r2;  eor r5, r5, r7;  and r8, r1, r3;  eor r5, r5, r8
            eor r0, r0, r2;  eor r1, r1, r3;  lsl r2, r5, #1;  lsl r3, r4, #1
            ldr r4, [r9]
            subs r12, #1
            bne 1b
            pop {r4-r11, pc}
    """
    inputs = [
        'inputs.x = { role = "secret", bytes = 4, shares = 2, at = ["r0", "r1"] }',
        'inputs.y = { role = "secret", bytes = 4, shares = 2, at = ["r2", "r3"] }',
        'devices = { 0x40000000 = "random" }',
    ]
    return _scenario(folder, "adder.S", _THUMB + source, inputs)


def many_secrets(folder: Path, count: int) -> Path:
    """The shares of each secret follow each other in one register."""
    lines = [f"ldr r0, =s{n}; ldr r1, [r0]; ldr r1, [r0, #4]; b 1f; .ltorg; 1:" for n in range(count)]
    data = [f".globl s{n}; s{n}: .space 8" for n in range(count)]
    inputs = [
        f'inputs.s{n} = {{ role = "secret", bytes = 4, shares = 2, at = "s{n}" }}' for n in range(count)
    ]
    source = "\n".join([_THUMB, "f:", *lines, "bx lr", ".bss; .balign 4", *data, ""])
    return _scenario(folder, f"secrets-{count}.S", source, inputs)


def planted_leak(folder: Path, bits: float) -> Path:
    """Twenty random words. One has a mean weight that is so much higher, in the class of all ones alone."""
    source = f"""
        f:  ldr r3, =0x40000000;  ldr r2, [r3];  ldr r12, [r3]
            eor r0, r1;  adds r0, #1;  ite eq;  ldreq r1, ={round(bits * 2**32)};  movne r1, #0
            cmp r12, r1;  it lo;  orrlo r2, #3
            .globl inside; inside: mov r0, r2
            {"ldr r0, [r3];" * 19}
            bx lr
    """
    inputs = [
        'inputs.x = { role = "secret", bytes = 4, shares = 2, at = ["r0", "r1"] }',
        'devices = { 0x40000000 = "random" }',
        'window = { start = "inside" }',
    ]
    return _scenario(folder, f"planted-{round(1000 * bits)}.S", _THUMB + source, inputs)


def lattice(folder: Path, rounds: int = 151, *, rejects: bool = True, released: bool = False) -> Path:
    """A polynomial in arithmetic shares modulo 3329, scaled and refreshed with masks from rejection sampling.

    It is unmasked at the end. With the default number of rounds it takes about a million instructions.
    """
    source = f"""
        #include <stdint.h>
        enum {{ Q = 3329, N = 256 }};
        volatile uint32_t limit = Q;  // so that the test stays where it never fails
        static inline uint32_t below_q(void) {{
            uint32_t r;
            do r = *(volatile uint32_t *)0x40000000 & {0xFFF if rejects else 0x7FF}; while (r >= limit);
            return r;
        }}
        void f(volatile uint16_t *a, uint16_t *out) {{
            for (uint32_t round = 0, zeta = 17; round < {rounds}; round++, zeta = zeta * 17 % Q)
                for (int i = 0; i < N; i++) {{
                    uint32_t r = below_q();
                    a[i] = (a[i] * zeta + r) % Q;
                    a[N + i] = (a[N + i] * zeta + Q - r) % Q;
                }}
            for (int i = 0; i < 16; i++) out[i] = (a[i] + a[N + i]) % Q;
        }}
    """
    inputs = [
        'args = ["a", "out"]',
        'inputs.a = { role = "secret", bytes = 512, shares = 2, modulus = 3329, word = "u16" }',
        f"outputs.out = {{ bytes = 32, released = {str(released).lower()} }}",
        'devices = { 0x40000000 = "random" }',
    ]
    return _scenario(folder, f"lattice-{rounds}-{rejects}-{released}.c", source, inputs)


def _scenario(folder: Path, name: str, source: str, lines: list[str]) -> Path:
    (folder / name).write_text(source)
    scenario = (folder / name).with_suffix(".toml")
    head = ['entry = "f"', f'build = {{ sources = ["{name}"], core = "cortex-m4" }}']
    scenario.write_text("\n".join([*head, *lines, ""]))
    return scenario
