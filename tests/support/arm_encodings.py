"""Seeded random Arm encodings that reach rare instructions about as often as common ones."""

import re

from support.arm_oracle import CODE

from leaksim.lift.arm.decoder import CONDITIONS, decode, size_of
from leaksim.lift.arm.lifter import split_mnemonic
from leaksim.lift.ir import LiftError

# Instructions with so many fixed bits that chance would not find them: nop, dmb, mrs, msr, cps, bx and kin.
_THUMB_STARTS = (
    0xF3AF8000,
    0xF3AF8014,
    0xF3BF8F5F,
    0xF3BF8F2F,
    0xF3EF8000,
    0xF3808800,
    0xF3AF8110,
    0xF3C08F00,
)
_THUMB_STARTS += (0xE8D1F002, 0xE8D10F4F, 0xE8C10F42, 0xE8D10FAF, 0xE8C10F8F, 0xFA91F081, 0xFAB1F081)
_THUMB_STARTS += (0xBF00, 0xB672, 0xE8BD0030, 0xE92D0030, 0xEA4F0031, 0xF3210003, 0xEE070F95, 0xEE1D0F70)
_THUMB_STARTS += (0xFBB1F0F2, 0xFB91F0F2, 0xF3BF8F4C, 0xDEFE, 0xE8D2017F, 0xE8C20173)
_ARM_STARTS = (0xE320F000, 0xE320F014, 0xF57FF05F, 0xF57FF01F, 0xE10F0000, 0xE128F000, 0xF10C0080, 0xF1020013)
_ARM_STARTS += (0xE12FFF11, 0xE1910F9F, 0xE1810F92, 0xE6BF0F31, 0xE16F0F11, 0xE1A00061, 0xE52D4004)
_ARM_STARTS += (0xE49D4004, 0xEE070F95, 0xEE1D0F70, 0xE730F211, 0xE7F000F0)


def as_code(encoding, thumb):
    if not thumb:
        return encoding.to_bytes(4, "little")
    halves = divmod(encoding, 1 << 16) if encoding >> 16 else (encoding,)
    code = b"".join(half.to_bytes(2, "little") for half in halves)
    return code[: size_of(code, thumb)].ljust(size_of(code, thumb), b"\0")


def name_of(text):
    """The mnemonic without its condition, width and `s`."""
    return split_mnemonic(text.split()[0])[0]


def shape_of(text):
    """The text without what does not change the form: conditions, constants and ordinary registers."""
    operands = re.sub(r"\{.*\}", "list", text.partition(" ")[2])
    operands = re.sub(r"\b(r\d+|sb|sl|fp|ip|sp|lr)\b", "r", re.sub(r"#-?\w+", "#", operands))
    return re.sub(f"({'|'.join(CONDITIONS)})(\\.w)?$", "", text.split()[0]), operands


def uniform(rng, thumb):
    if thumb:
        return rng.randrange(0xE800) if rng.random() < 0.2 else rng.randrange(0xE8000000, 1 << 32)
    return rng.choice((14, 14, 14, 15, rng.randrange(14))) << 28 | rng.getrandbits(28)


def explore(lifter, core, thumb, rng):
    """Yields (code, its instruction or the LiftError) without end. Leaves out `it` and vector instructions.

    Each encoding is a fresh one, or a change to an accepted one of a mnemonic and a shape picked evenly.
    """
    found, names = {}, []
    starts = list(_THUMB_STARTS if thumb else _ARM_STARTS)
    while True:
        if starts:
            encoding = starts.pop()
        elif not names or rng.random() < 0.2:
            encoding = uniform(rng, thumb)
        else:
            encoding = _changed(rng.choice(list(found[rng.choice(names)].values())), rng)
        code = as_code(encoding, thumb)
        decoded = decode(core, CODE, code, thumb, None)
        if decoded and (decoded.is_vector or decoded.mnemonic.startswith("it")):
            continue
        try:
            (instruction,) = lifter.lift(CODE, code, thumb)
        except LiftError as error:
            yield code, error
            continue
        name = name_of(instruction.text), len(code)
        if name not in found:
            names.append(name)
        found.setdefault(name, {})[shape_of(instruction.text)] = decoded.encoding
        yield code, instruction


def _changed(encoding, rng):
    width = 28 if encoding >> 16 else 16
    for _ in range(rng.choice((1, 1, 2, 3))):
        if rng.random() < 0.5:
            encoding ^= 1 << rng.randrange(width)
        else:
            at = rng.randrange(0, width, 4)
            encoding = encoding & ~(15 << at) | rng.choice((0, 15, *rng.choices(range(16), k=6))) << at
    return encoding
