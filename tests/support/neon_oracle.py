"""Draws FPU and NEON encodings, and compares their lifted form with Unicorn."""

from collections import Counter
from dataclasses import dataclass, field

from leaksim.lift import registers
from leaksim.lift.ir import LiftError
from support.arm_oracle import Oracle, Outcome, random_word

TARGETS = (("cortex-a8", False), ("cortex-a8", True), ("cortex-m4", True))

# The ARM encodings of chapter A7 of the architecture manual. `c` is the condition. `r` is the lowest bit of
# a register number, or its highest, and is mostly 0 so that Q registers and the Cortex-M4 get their share.
NEON_SPACES = (
    "1111001. 0......r ...r.... .......r",  # three registers of the same length
    "1111001. 1......r ...r.... .0.0...r",  # of different lengths
    "1111001. 1......r ...r.... .1.0....",  # by scalar
    "1111001. 1....... ...r.... r..1...r",  # shifts
    "1111001. 1.000... ...r.... 0..1....",  # modified immediates
    "11110011 1.11.... ...r0... ...0...r",  # two registers
    "1111001. 1.11.... ...r.... ...0....",  # vext, vtbl, vdup
    "11110100 ...0.... ........ ........",  # structures
    "11110100 ...0.... ........ ..rr11.1",  # ... with no index register
)
FPU_SPACES = (
    "cccc1110 .r...... ....101r r.r0....",  # arithmetic
    "cccc1110 1r11.... ....101r .1r0....",  # one operand
    "cccc1110 1r11.... ....101r 0000....",  # vmov of an immediate
    "cccc1110 1r110101 ....101r .1000000",  # vcmp with zero
    "cccc1110 ........ ....101. rrr10000",  # transfers
    "cccc1110 111.rrr. ....1010 00010000",  # special registers
    "cccc1100 010..... ....101. 00r1....",  # pairs
    "cccc110. .r...... ....101. rrrrr...",  # loads and stores
)
WHOLE_SPACES = (
    "1111001. ........ ........ ........",
    "11110100 ...0.... ........ ........",
    "....110. ........ ....10.. ........",
    "....1110 ........ ....10.. ........",
)

_EDGE_BYTES = (0, 0, 0xFF, 0xFF, 0x80, 0x7F, 1)
# Amounts for shifts by a register, around each element size.
_AMOUNTS = tuple(
    sign * (size + n) & 0xFF for sign in (1, -1) for size in (1, 8, 16, 32, 64) for n in (-1, 0, 1)
)


def draw(space, rng):
    """An encoding in ARM state."""
    space = space.replace(" ", "").replace("cccc", f"{14 if rng.random() < 0.7 else rng.randrange(14):04b}")
    chances = {"0": 0, "1": 1, ".": 0.5, "r": 0.15}
    return int("".join("01"[rng.random() < chances[digit]] for digit in space), 2)


def encode(word, thumb):
    """The bytes in memory. In Thumb state, a condition becomes an `it`."""
    if not thumb:
        return word.to_bytes(4, "little")
    top, prefix = word >> 24, b""
    if top >> 4 < 14:
        prefix, top = bytes([top & 0xF0 | 8, 0xBF]), 0xE0 | top & 15
    top = {0xF2: 0xEF, 0xF3: 0xFF, 0xF4: 0xF9}.get(top, top)
    return prefix + bytes([word >> 16 & 0xFF, top, word & 0xFF, word >> 8 & 0xFF])


def _double(rng):
    """The two words of a D register."""
    choice = rng.random()
    if choice < 0.5:
        return [random_word(rng), random_word(rng)]
    if choice < 0.6:
        value = (rng.choice((1, -1)) << rng.randrange(64)) + rng.choice((-1, 0, 1))
        return [value & 0xFFFFFFFF, value >> 32 & 0xFFFFFFFF]
    pool = _EDGE_BYTES if choice < 0.75 else _AMOUNTS if choice < 0.9 else range(36)
    return [int.from_bytes(bytes(rng.choices(pool, k=4)), "little") for _ in range(2)]


class VectorOracle(Oracle):
    def __init__(self, core, thumb):
        super().__init__(core, thumb, vector=True)

    def random_state(self, instructions, rng):
        state = super().random_state(instructions, rng)
        # Few distinct values, now and then, so that comparisons meet equal elements.
        doubles = [_double(rng) for _ in range(rng.choice((3, 32, 32, 32)))]
        for word in registers.VECTOR[: 2 * self.doubles : 2]:
            state.registers[word : word + 2] = rng.choice(doubles)
        return state

    def _check(self, code, instructions, before, state):
        state.registers[registers.FPSCR] = None  # not tracked: reading it is opaque
        super()._check(code, instructions, before, state)


@dataclass
class Sweep:
    """What became of a number of encodings."""

    exact: Counter = field(default_factory=Counter)  # by mnemonic, of those that agreed with Unicorn
    opaque: Counter = field(default_factory=Counter)
    faulted: int = 0
    undefined: list = field(default_factory=list)  # lifted, though Unicorn does not run them
    refused: list = field(default_factory=list)  # (code, message), though Unicorn runs them
    rejected: int = 0  # by both

    def add(self, oracle, word, rng):
        code = encode(word, oracle.thumb)
        try:
            instructions = oracle.lift(code)
        except LiftError as error:
            # Without its condition, so that Unicorn has to run it.
            plain = encode(word if word >> 28 == 15 else 14 << 28 | word & 0x0FFFFFFF, oracle.thumb)
            if oracle.run(plain, [0x2000] * 15 + [0] * (registers.COUNT - 15)) is Outcome.UNDEFINED:
                self.rejected += 1
            else:
                self.refused.append((code, str(error)))
            oracle._restore_memory()
            return
        outcome, instruction = oracle.compare(code, instructions, rng), instructions[-1]
        if outcome is Outcome.AGREED:
            (self.opaque if instruction.opaque else self.exact)[instruction.mnemonic] += 1
        elif outcome is Outcome.UNDEFINED:
            self.undefined.append(f"{instruction.text} ({code.hex()})")
        else:
            self.faulted += 1
