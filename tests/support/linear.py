"""Random programs that are linear over GF(2), and their exact findings by algebra.

Every value is the XOR of some 32-bit variables and a constant, held as a frozenset of names. The secrets
x and y have the shares (x ^ mx, mx) and (y ^ my, my); p and q are public; m, mx and my are uniform masks.
"""

import random
from collections import namedtuple

SECRETS = frozenset({"x", "y"})
MASKS = frozenset({"mx", "my", "m"})
ZERO = frozenset()
CELLS = 4

Sample = namedtuple("Sample", "line component bits source")
Syntax = namedtuple("Syntax", "registers move xor flip load store start base")
SYNTAX = {
    "cortex-m3": Syntax(
        [f"r{n}" for n in range(11)],
        "mov {0}, {1}",
        "eor {0}, {1}, {2}",
        "eor {0}, {1}, r11",
        "ldr {0}, [r12, #{1}]",
        "str {0}, [r12, #{1}]",
        ["movw r11, #0xffff", "ldr r12, =cells"],
        "r12",
    ),
    "rv32": Syntax(
        [*(f"a{n}" for n in range(8)), "t0", "t1", "t2"],
        "xori {0}, {1}, 0",
        "xor {0}, {1}, {2}",
        "xor {0}, {1}, t3",
        "lw {0}, {1}(t4)",
        "sw {0}, {1}(t4)",
        ["li t3, 0xffff", "la t4, cells"],
        "t4",
    ),
}
SYNTAX["cortex-a8"] = SYNTAX["cortex-m3"]
_PLACED = [{"x", "mx"}, {"mx"}, {"y", "my"}, {"my"}, {"p"}, {"q"}, {"m"}]


class LinearProgram:
    """`samples` lists what the components of hw and hd and the data buses see, line by line."""

    data = f"cells: .space {4 * CELLS}"

    def __init__(self, core):
        self.syntax = SYNTAX[core]
        names = self.syntax.registers
        self.inputs = {
            "x": ("secret", f"{names[0]} {names[1]}"),
            "y": ("secret", f"{names[2]} {names[3]}"),
            "p": ("public", names[4]),
            "q": ("public", names[5]),
            "m": ("random", names[6]),
        }
        self.lines = list(self.syntax.start)
        self.samples = []
        self.content = dict.fromkeys([*names, *range(CELLS), "load-bus", "store-bus"], (ZERO, None))
        self.content |= {name: (frozenset(value), None) for name, value in zip(names, _PLACED, strict=False)}

    @classmethod
    def drawn(cls, core, seed, length, allowed=lambda samples: True):
        """Keeps only instructions whose samples are `allowed`."""
        program, draw = cls(core), random.Random(seed)
        names = program.syntax.registers
        # Every input is used, or the audits would rightly object.
        for name in names[:7]:
            program.add("move", names[7 + draw.randrange(4)], name, allowed=allowed) or program.add(
                "move", name, name
            )
        while len(program.lines) < length:
            kind = draw.choice(["move", "xor", "xor", "xor", "flip", "load", "store"])
            second = draw.randrange(CELLS) if kind in ("load", "store") else draw.choice(names)
            program.add(kind, draw.choice(names), second, draw.choice(names), allowed)
        return program

    def add(self, kind, first, second, third=None, allowed=lambda samples: True):
        line, value = len(self.lines) + 1, lambda place: self.content[place][0]
        new = value(first if kind == "store" else second)
        new ^= {"xor": value(third or first), "flip": frozenset({"constant"})}.get(kind, ZERO)
        weights = {"load": ["register-value", "memory-value"], "store": ["memory-value"]}.get(
            kind, ["register-value"]
        )
        targets = {"memory-overwrite": second} if kind == "store" else {"register-overwrite": first}
        if kind in ("load", "store"):
            targets[f"{kind}-bus"] = f"{kind}-bus"
        samples = [Sample(line, component, new, None) for component in weights]
        samples += [
            Sample(line, c, new ^ value(place), self.content[place][1]) for c, place in targets.items()
        ]
        if not allowed(samples):
            return False
        operand = 4 * second if kind in ("load", "store") else second
        self.lines.append(getattr(self.syntax, kind).format(first, operand, third))
        self.samples += samples
        self.content |= dict.fromkeys(targets.values(), (new, line))
        return True

    def first_order(self, components):
        """(line, component) to (secrets, line of the source)."""
        return {
            (s.line, s.component): (s.bits & SECRETS, s.source)
            for s in self.samples
            if s.component in components and exposes(s.bits)
        }

    def second_order(self, components):
        """Two masked words leak together exactly when their XOR exposes a secret."""
        masked = [s for s in self.samples if s.component in components and s.bits & MASKS]
        return [(a, b) for n, b in enumerate(masked) for a in masked[:n] if exposes(a.bits ^ b.bits)]


def exposes(bits):
    return bool(bits & SECRETS) and not bits & MASKS
