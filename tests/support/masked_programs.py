"""Random programs on shares of a few bits: masked gadgets, with any other instruction mixed in."""

import json
import random
from functools import cache

from support.firmware import build_elf, function

from leaksim.simulate.leak.files import load_model


def _forms(names, operands):
    return [f"{name} " + ", ".join(f"{{{n}}}" for n in range(operands)) for name in names.split()]


_THUMB = {
    "registers": [f"r{n}" for n in (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10)],
    "xor": "eor {0}, {1}, {2}",
    "and": "and {0}, {1}, {2}",
    "sub": "sub {0}, {1}, {2}",
    "move": "mov {0}, {1}",
    "field": "ubfx {0}, {1}, #{2}, #{3}",
    "flip": "eor {0}, {1}, #{2}",
    "base": "ldr r12, ={0}",
    "load": "ldrb {0}, [r12, {1}]",
    "store": "strb {0}, [r12, {1}]",
    "keep": "str {0}, [sp, #-{1}]",
    "shift": "lsr {0}, {1}, #{2}",
    "raise": "lsl {0}, {1}, #{2}",
    "not": "mvn {0}, {1}",
    "loop": ("mov r11, #{0}; 2:", "subs r11, #1; bne 2b"),
    "branch": "tst {0}, #{1}; beq 1f; {2}; 1:",
    "any": [
        *_forms("add sub orr bic orn mul lsl ror uadd8 udiv adcs sbcs", 3),
        *_forms("mvn rbit clz sxtb negs", 2),
        "eor {0}, {1}, {2}, lsl #1",
        "add {0}, {1}, #{4}",
        "lsrs {0}, {1}, #1",
        "umull {0}, r12, {1}, {2}",
        "cmp {1}, {2}; it lo; eorlo {0}, {0}, {3}",
        "cmp {1}, #{4}; ite eq; moveq {0}, {2}; movne {0}, {3}",
        "str {1}, [sp, #-8]; strb {2}, [sp, #-8]; ldrh {0}, [sp, #-8]",
        "push {{{1}}}; pop {{{0}}}",
    ],
}
_RISCV = {
    "registers": [*(f"a{n}" for n in range(8)), "t0", "t1", "t2"],
    "xor": "xor {0}, {1}, {2}",
    "and": "and {0}, {1}, {2}",
    "sub": "sub {0}, {1}, {2}",
    "move": "mv {0}, {1}",
    "field": "srli {0}, {1}, {2}; andi {0}, {0}, (1 << {3}) - 1",
    "flip": "xori {0}, {1}, {2}",
    "base": "la t3, {0}",
    "load": "add t4, t3, {1}; lbu {0}, 0(t4)",
    "store": "add t4, t3, {1}; sb {0}, 0(t4)",
    "keep": "sw {0}, -{1}(sp)",
    "shift": "srli {0}, {1}, {2}",
    "raise": "slli {0}, {1}, {2}",
    "not": "not {0}, {1}",
    "loop": ("li t5, {0}; 2:", "addi t5, t5, -1; bnez t5, 2b"),
    "branch": "andi t4, {0}, {1}; beqz t4, 1f; {2}; 1:",
    "any": [
        *_forms("add sub or mul mulh sll sra slt sltu remu", 3),
        "not {0}, {1}",
        "slli {0}, {1}, 1",
        "addi {0}, {1}, {4}",
        "sw {1}, -8(sp); sb {2}, -7(sp); lh {0}, -8(sp)",
    ],
}
_NEON = {
    "registers": [f"d{n}" for n in (0, 1, 2, 3, 4, 5, 6, 7, 16, 17, 18)],
    "xor": "veor {0}, {1}, {2}",
    "and": "vand {0}, {1}, {2}",
    "sub": "vsub.i8 {0}, {1}, {2}",
    "move": "vmov {0}, {1}",
    "keep": "vstr {0}, [sp, #-{1}]",
    "field": "vshl.i16 {0}, {1}, #16 - {2} - {3}; vshr.u16 {0}, {0}, #16 - {3}",
    "shift": "vshr.u16 {0}, {1}, #{2}",
    "raise": "vshl.i16 {0}, {1}, #{2}",
    "not": "vmvn {0}, {1}",
    "loop": ("mov r0, #{0}; 2:", "subs r0, #1; bne 2b"),
    "any": [
        *_forms("vadd.i8 vadd.i16 vmul.p8 vmul.i8 vorr vbic vbsl vceq.i8 vmax.u8", 3),
        *_forms("vmvn vcnt.8 vrev32.8", 2),
        "vshl.i8 {0}, {1}, #1",
        "vdup.8 {0}, {1}[0]",
        "vtbl.8 {0}, {{{1}}}, {2}",
        "vext.8 {0}, {1}, {2}, #7",
    ],
}
CORES = {
    "cortex-m4": (_THUMB, ["hw", "hd", "maps", "cortex-m0", "cortex-m3", "cortex-m4"]),
    "rv32": (_RISCV, ["hw", "hd", "rv32", "ibex", "picorv32", "neorv32"]),
    "cortex-a8": (_NEON, ["hw", "hd", "cortex-a8"]),
}


@cache
def _opt_in_components(model):
    return [name for name, component in load_model(model).components.items() if not component.enabled]


class Program:
    """Secrets x and y, a public input p, and a register of random bits r."""

    def __init__(self, seed, core, kind):
        self.rng = rng = random.Random(seed)
        self.core, (self.forms, models) = core, CORES[core]
        self.model = rng.choice(models)
        self.components = [name for name in _opt_in_components(self.model) if rng.random() < 0.2]
        # Random bits that a later draw needs again would hold up every cut.
        self.uses_up_randomness, self.releases = kind.cuts, kind.releases
        self.bits = 2 if kind.shares == 2 and not kind.dense and rng.random() < (0.6, 0.15)[kind.cuts] else 1
        self.combine = rng.choice(["", "", "", 'combine = "add"', "modulus = 3"]) if self.bits > 1 else ""
        self.random_bits = max(kind.input_bits - (2 * kind.shares + 1) * self.bits, self.bits)
        *self.registers, self.random, self.public = self.forms["registers"]
        self.sharings = [self.registers[: kind.shares], self.registers[kind.shares : 2 * kind.shares]]
        self.drawn, self.lines = 0, []
        gadgets = [self.refresh, self.multiply, self.multiply, self.add_sharewise, self.complement]
        gadgets += [self.multiply, self.meet_leftover, self.meet_leftover] * kind.cuts
        if "load" in self.forms:
            gadgets += [self.look_up, self.recompute_table, self.branch]
        noise = rng.choice([0, 0, 0.1, 0.3] if kind.cuts else [0, 0.2, 0.5, 0.9])
        steps = [self.anything if rng.random() < noise else rng.choice(gadgets) for _ in range(kind.steps)]
        if kind.dense:
            # Sums are cut only on the way into a product that has been seen before.
            start, end = self.forms["loop"]
            self.lines.append(start.format(rng.choice([2, 3])))
            steps = [self.multiply, self.diffuse, lambda: self.lines.append(end), *steps]
        for step in steps:
            step()
        # Cuts are made for values that are still needed.
        for place, share in enumerate(self.sharings[0] + self.sharings[1]):
            self.emit("keep", share, 16 + 8 * place)

    def emit(self, form, *operands):
        self.lines.append(self.forms[form].format(*operands))

    def spare(self, count):
        return self.rng.sample([r for r in self.registers if all(r not in s for s in self.sharings)], count)

    def draw(self, register):
        """Once the random bits are used up, they are zero or come round again."""
        self.emit("field", register, self.random, self.drawn % (self.random_bits - self.bits + 1), self.bits)
        if self.uses_up_randomness:
            self.emit("shift", self.random, self.random, self.bits)
        else:
            self.drawn += self.bits

    def anything(self):
        sources = self.rng.choices([*self.registers[:7], self.random, self.public], k=3)
        target = self.rng.choice(self.registers[:7])
        self.lines.append(self.rng.choice(self.forms["any"]).format(target, *sources, self.rng.randrange(4)))

    def refresh(self):
        [mask] = self.spare(1)
        self.draw(mask)
        for share in self.rng.sample(self.rng.choice(self.sharings), 2):
            self.emit("sub" if self.combine else "xor", share, share, mask)

    def add_sharewise(self):
        for a, b in zip(*self.rng.sample(self.sharings, 2), strict=True):
            self.emit("xor", a, a, b)

    def diffuse(self):
        """The random bits become long sums of each other, and each sharing gets one of those."""
        [term] = self.spare(1)
        for distance in (1, 2, 4, 8):
            self.emit("shift", term, self.random, distance)
            self.emit("xor", self.random, self.random, term)
        # Some of the sums depend on the others.
        self.emit("raise", term, self.random, self.rng.randrange(3, 7))
        self.emit("xor", self.random, self.random, term)
        for sharing in self.sharings:
            self.emit("field", term, self.random, self.rng.randrange(3), 1)
            for share in sharing:
                self.emit("xor", share, share, term)

    def complement(self):
        share = self.rng.choice(self.rng.choice(self.sharings))
        self.emit("not", share, share)
        self.emit("field", share, share, 0, self.bits)

    def meet_leftover(self):
        """A share overwrites what an earlier gadget left behind."""
        self.emit("move", *self.spare(1), self.rng.choice(self.rng.choice(self.sharings)))

    def multiply(self):
        """The first sharing becomes the product, by the first two shares of each."""
        a, b = self.rng.sample(self.sharings, 2)
        mask, low, high = self.spare(3)
        self.draw(mask)
        for own, term in enumerate((low, high)):
            self.emit("and", term, a[own], b[1 - own])
            self.emit("xor", term, term, mask)
            self.emit("and", a[own], a[own], b[own])
            self.emit("xor", a[own], a[own], term)

    def look_up(self):
        share, [index] = self.rng.choice(self.rng.choice(self.sharings)), self.spare(1)
        self.emit("base", self.rng.choice(["sbox", "masked"]))
        self.emit("field", index, share, 0, 2)
        self.emit(self.rng.choice(["load", "load", "store"]), self.rng.choice(self.registers[:7]), index)

    def recompute_table(self):
        """masked[n ^ a1] = table[n] ^ mask, and then a becomes (masked[a0], mask)."""
        a, (mask, index, entry) = self.rng.choice(self.sharings), self.spare(3)
        self.draw(mask)
        self.emit("base", "masked")
        self.emit("field", a[1], a[1], 0, self.bits)
        for n in range((1 << self.bits) - (self.rng.random() < 0.2)):
            self.emit("flip", index, a[1], n)
            self.emit("flip", entry, mask, self.rng.randrange(1 << self.bits))
            self.emit("store", entry, index)
        self.emit("field", a[0], a[0], 0, self.bits)
        self.emit("load", a[0], a[0])
        self.emit("move", a[1], mask)

    def branch(self):
        self.anything()
        tested = self.public if self.rng.random() < 0.85 else self.rng.choice(self.registers)
        self.emit("branch", tested, 1 << self.rng.randrange(self.bits), self.lines.pop())

    def scenario(self, elf, entry):
        return "\n".join(
            [
                f'elf = {json.dumps(str(elf))}\nentry = "{entry}"\nmodel = "{self.model}"',
                *(f"components.{name} = true" for name in self.components),
                small_input("x", "secret", self.sharings[0], self.bits, self.combine),
                small_input("y", "secret", self.sharings[1], self.bits),
                small_input("p", "public", [self.public], self.bits),
                small_input("r", "random", [self.random], self.random_bits),
                *([f"[outputs.{self.rng.choice('xy')}]\nreleased = true"] * self.releases),
            ]
        )


def small_input(name, role, places, bits, more=""):
    size = f'bytes = 2\nword = "u16"\nshares = {len(places)}\n' + f"bits = {bits}\n" * ("modulus" not in more)
    return f'[inputs.{name}]\nrole = "{role}"\n{size}at = {json.dumps(places)}\n{more}'


def write_scenarios(folder, programs):
    """One ELF holds all of these programs, which are for one core."""
    core, names = programs[0].core, [f"f{n}" for n in range(len(programs))]
    text = "".join(function(p.lines, core, name) for p, name in zip(programs, names, strict=True))
    text += ".data\n.balign 4\nsbox: .byte 2, 0, 3, 7\nmasked: .byte 0, 0, 0, 0\n"
    elf = build_elf(folder, text, core, names[0], keep=names[1:])
    for program, name in zip(programs, names, strict=True):
        path = folder / f"{name}.toml"
        path.write_text(program.scenario(elf, name))
        yield path
