"""Programs that are made for the benchmark."""

from __future__ import annotations

import random
from pathlib import Path

BODY = 2000
"""Instructions of straight-line code."""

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
    head = ".syntax unified; .thumb; .globl f; .type f, %function\nf: push {r4-r11, lr}; ldm r0, {r1-r12}"
    loop = [f"movw lr, #{repeats}", "1:", *lines, "subs lr, #1", "bne.w 1b"] if repeats > 1 else lines
    name = f"mix-{repeats}"
    (folder / f"{name}.S").write_text("\n".join([head, *loop, "pop {r4-r11, pc}", ""]))
    scenario = folder / f"{name}.toml"
    scenario.write_text(_SCENARIO.format(name=name))
    return scenario
