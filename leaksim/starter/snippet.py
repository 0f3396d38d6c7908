"""Makes firmware of a few lines of assembly."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from leaksim.base import paths
from leaksim.base.cores import Core, Family, core_named
from leaksim.base.errors import LeaksimError
from leaksim.base.output import write_text
from leaksim.base.tomlfile import Table
from leaksim.simulate.harness.firmware import load_image
from leaksim.target.lift.ir import Flow, LiftError
from leaksim.target.lift.lifter import lifter_for
from leaksim.target.load.image import Image, Location, Making, Segment, Startup, Symbol
from leaksim.target.load.memory import read_memory
from leaksim.target.scenario.flags import Flags
from leaksim.target.scenario.parse import parse_scenario
from leaksim.target.scenario.records import Scenario
from leaksim.target.toolchain.build import build
from leaksim.target.toolchain.spec import Build

ENTRY = "snippet"
_BASE = 0x0800_0000
_NUMBER = re.compile(r"#\s*([-+]?(?:0x[0-9a-f]+|\d+))\b(?!\s*[-+*/<>|&.])", re.IGNORECASE)


def scenario_of(code: str, flags: Flags) -> tuple[Scenario, Image]:
    core = core_named(flags.core or core_for(code))
    image = assemble(code, core)
    table = replace(flags, entry=ENTRY, core=core.name).over(Table({}, "the flags"))
    return parse_scenario(table, ENTRY, None, image.path), image


def core_for(code: str) -> str:
    """The core that a snippet's registers suggest."""
    text = "\n".join(_statements(code, is_arm=True))
    if re.search(
        r"\b(q\d|q1\d|d1[6-9]|d[23]\d)\b|\bv(eor|and|orr|bic|ext|ld[1-4]|st[1-4]|tbl)", text, re.IGNORECASE
    ):
        return "cortex-a8"
    if not re.search(r"\b(r\d|r1[0-5]|lr)\b", text, re.IGNORECASE) and re.search(r"\b[axt]\d+\b", text):
        return "rv32"
    return "cortex-m4"


def assemble(code: str, core: Core) -> Image:
    """Line n of the code is line n of the image's source. It ends with a return."""
    code = code.replace("\\n", "\n") if "\n" not in code else code
    if not code.strip():
        raise LeaksimError("the snippet is empty. Give some assembly, as in 'mov r4, r0; mov r4, r1'.")
    lines = [line.strip() for line in code.split("\n")]
    if len(lines) == 1:
        lines = [statement.strip() for statement in _without_comment(lines[0], core.is_arm).split(";")]
    folder = paths.cache_folder(
        "snippets", hashlib.sha256(repr((lines, core.name)).encode()).hexdigest()[:16]
    )
    shown = folder / ENTRY
    write_text(shown, "\n".join([*lines, "(the return that leaksim adds)"]))
    return _with_keystone(lines, core, shown) or _with_compiler(lines, core, shown)


def _with_compiler(lines: list[str], core: Core, shown: Path) -> Image:
    state = {Family.ARM_M: ".syntax unified; .thumb; ", Family.ARM_A: ".syntax unified; .arm; "}.get(
        core.family, ""
    )
    head = f'{state}.text; .globl {ENTRY}; .type {ENTRY}, %function\n{ENTRY}:\n#line 1 "{ENTRY}"\n'
    source = shown.with_suffix(".S")
    write_text(source, head + "\n".join([*lines, _return(core)]) + "\n")
    return load_image(build(Build((source,), core, (ENTRY,))))


def _with_keystone(lines: list[str], core: Core, shown: Path) -> Image | None:
    """None unless Keystone is certainly right: it drops, wraps and rounds some input without a word."""
    try:
        import keystone
    except ImportError:
        return None
    if not core.is_arm:
        return None
    thumb = core.family is Family.ARM_M
    assembler = keystone.Ks(keystone.KS_ARCH_ARM, keystone.KS_MODE_THUMB if thumb else keystone.KS_MODE_ARM)
    lifter, code, numbers = lifter_for(core), b"", {}
    for number, line in enumerate([*lines, _return(core)], 1):
        for statement in _statements(line, is_arm=True):
            is_last = number > len(lines)
            # Labels, directives, literal pools, expressions and IT blocks need the other statements.
            if not statement.isascii() or re.search(r"^\.|^it[te]*\s|[=()]|^\w+:", statement, re.IGNORECASE):
                return None
            try:
                encoded = bytes(assembler.asm(statement, _BASE + len(code))[0] or ())
                (lifted,) = lifter.lift(_BASE + len(code), encoded, thumb)
            except (keystone.KsError, LiftError):
                return None
            is_faithful = lifted.size == len(encoded) and _constants(lifted.text) == _constants(statement)
            if not is_faithful or statement.count("#") != len(_NUMBER.findall(statement)):
                return None
            if lifted.flow is not Flow.NEXT and not is_last:
                return None
            numbers[_BASE + len(code)] = number
            code += encoded
    return _Assembled(shown, core, code, numbers)


def _constants(statement: str) -> list[int]:
    return [int(text, 16 if "x" in text.lower() else 10) % (1 << 64) for text in _NUMBER.findall(statement)]


def _return(core: Core) -> str:
    return "bx lr" if core.is_arm else "ret"


def _without_comment(line: str, is_arm: bool) -> str:
    return re.split("@|//" if is_arm else "#|//", line, maxsplit=1)[0]


def _statements(code: str, is_arm: bool) -> list[str]:
    lines = (_without_comment(line, is_arm) for line in code.split("\n"))
    return [statement.strip() for line in lines for statement in line.split(";") if statement.strip()]


@dataclass(frozen=True, slots=True)
class _Assembled:
    """An `Image` of one function."""

    path: Path
    core: Core
    code: bytes
    lines: dict[int, int]
    startup: Startup = field(default_factory=Startup)
    warnings: dict[str, str] = field(default_factory=dict)

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.code).hexdigest()

    @property
    def segments(self) -> tuple[Segment, ...]:
        return (Segment(_BASE, len(self.code), self.code, writable=False, executable=True),)

    @property
    def symbols(self) -> dict[str, Symbol]:
        return {ENTRY: Symbol(ENTRY, _BASE, len(self.code), "function")}

    def symbol(self, name: str) -> Symbol:
        if name != ENTRY:
            raise LeaksimError(
                f"'{name}' is no register of {self.core.name}, and the snippet has no such label."
            )
        return self.symbols[name]

    def is_thumb(self, address: int) -> bool:
        return self.core.family is Family.ARM_M

    def read(self, address: int, size: int) -> bytes:
        return read_memory(self.segments, address, size)

    def locate(self, address: int) -> Location:
        location = Location(ENTRY, ENTRY, self.lines.get(address), self.path)
        return location if location.line else replace(location, function=None, file=None)

    def making(self, address: int) -> Making:
        return Making.WRITTEN

    def describe(self, address: int) -> str:
        return f"{ENTRY}+{address - _BASE:#x}" if address in self.lines else f"{address:#010x}"
