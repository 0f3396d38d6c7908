"""Random Thumb-2 programs whose traces part and meet again, for the scenario's `DEVICES` and a `table`."""

import itertools
import random

DEVICES = '[devices]\n0x40000000 = "random"'
_CONDITIONS = {"eq": "ne", "hs": "lo", "mi": "pl", "gt": "le"}


def forking_program(seed):
    """r0 to r5 hold data, r6 the last random word, r7 a count of tries and sl one of iterations."""
    draw, labels, functions = random.Random(seed), (f".L{n}" for n in itertools.count()), []

    def plain(condition=""):
        a, b, c = (f"r{draw.randrange(7)}" for _ in range(3))
        size = draw.choice(["", "", "b", "h"])
        return draw.choice(
            [
                f"{draw.choice(['eor', 'add', 'and', 'mul'])}{condition} {a}, {b}, {c}",
                f"mov{condition} {a}, {b}",
                f"mov{condition} {a}, #{draw.randrange(3)}",
                f"ldr{size}{condition} {a}, [r9, #{draw.choice([0, 4, 5])}]",
                f"str{size}{condition} {a}, [r9, #{draw.choice([0, 4, 5])}]",
                f"ldr{condition} {a}, [r8]",
            ]
        )

    def chance():
        """Sets the flags, so that `lo` holds in some traces."""
        return f"ldr r6, [r8]; cmp r6, #{draw.choice([1, 1, 50, 50, 128]) << 24}"

    def block(depth):
        return "; ".join(statement(depth) for _ in range(draw.randrange(1, 4)))

    def statement(depth):
        here, there, (holds, fails) = next(labels), next(labels), draw.choice([*_CONDITIONS.items()])
        forms = [
            plain,
            lambda: "mov r6, r0; mov r0, r1; mov r1, r6",
            lambda: f"cmp r{draw.randrange(6)}, r2; ite {holds}; {plain(holds)}; {plain(fails)}",
            lambda: "uxtb r6, r1; ldrb r4, [r11, r6]",
            lambda: f"{chance()}; blo {here}; {block(depth - 1)}; {here}:",
            lambda: f"tst r0, #1; beq {here}; {block(depth - 1)}; b {there}; {here}: {plain()}; {there}:",
            lambda: f"{here}: {block(depth - 1)}; {chance()}; blo {here}",
            lambda: f"{chance()}; bhs {there}; {here}: {plain()}; {chance()}; blo {here}; {there}:",
            lambda: f"b {there}; {here}: {block(depth - 1)}; {there}: {chance()}; blo {here}",
            lambda: f"mov r7, #3; {here}: {chance()}; bhs {there}; subs r7, #1; bne {here}; {there}:",
            lambda: (
                f"push {{sl}}; mov sl, #3; {here}: {block(depth - 1)}; subs sl, #1; bne {here}; pop {{sl}}"
            ),
            lambda: call(here, f"{block(depth - 1)}; {chance()}; it lo; poplo {{r5, pc}}; {plain()}"),
            lambda: call(
                here, f"{there}: {block(depth - 1)}; {chance()}; it hs; pophs {{r5, pc}}; b {there}"
            ),
        ]
        return draw.choice(forms if depth else forms[:4])()

    def call(name, body):
        functions.append(f"{name}: push {{r5, lr}}; {body}; pop {{r5, pc}}")
        return f"bl {name}"

    start = "push {lr}; mov r8, #0x40000000; movw r9, #:lower16:table; movt r9, #:upper16:table; mov r11, pc"
    body = "; ".join(statement(draw.choice([1, 1, 2])) for _ in range(3))
    return "\n".join([start, body, block(0), "pop {pc}", *functions, ".space 256"])
