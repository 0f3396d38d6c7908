"""The text of a starting scenario, in which each guess says what it rests on."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from leaksim.base.paths import seen_from
from leaksim.base.tomlfile import quoted
from leaksim.base.wording import printable
from leaksim.starter.functions import plain_name
from leaksim.starter.sketch import Sketch
from leaksim.target.load.image import Image
from leaksim.target.load.roles import GENERATORS
from leaksim.target.scenario.records import Role
from leaksim.target.scenario.values import spelled_ranges

_SHOWN_VARIABLES = 8
_ENDING = """
# Leave out code that masks a clear key or unmasks the result.
# [window]
# function = "name"

# Only a known answer proves that the set-up is right.
# [outputs.result]
# bytes = 16
# at = "buffer or symbol"
# released = true   # if the attacker sees it anyway
# [[vectors]]
# inputs = { key = "00 01 02 03 ..." }
# outputs = { result = "..." }
"""


def scenario_text(
    image: Image, folder: Path, sketch: Sketch, others: Sequence[str], notes: Sequence[str]
) -> str:
    table = sketch.table()
    lines = _head(image, folder, notes)
    lines += [_pair("instruction_limit", table["instruction_limit"])] if "instruction_limit" in table else []
    for call, keys in zip(sketch.calls, table["calls"], strict=True):
        lines += ["", "[[calls]]"] if len(sketch.calls) > 1 else [""]
        if call is sketch.calls[-1]:
            lines += _entries(call.entry, others)
        else:
            lines.append(_pair("entry", call.entry, "guess: it writes what the next call reads"))
        numbers = [a.name for a in call.arguments if isinstance(a.value, int)]
        remark = f"guess: the value{'s' * (len(numbers) > 1)} of {', '.join(numbers)}" * bool(numbers)
        lines += [_pair("args", keys["args"], remark)] * bool(keys["args"])
        lines += [_pair("run", "unrecorded", "guess: remove this line to test it too")] * ("run" in keys)
    for guess in sketch.inputs:
        remarks = {
            "role": f"guess: {guess.role_reason}",
            "bytes": "as the trial read them",
            "shares": f"guess: {guess.sharing_reason}",
        }
        lines += ["", f"[inputs.{guess.name}]"]
        lines += [
            _pair(key, value, remarks.get(key, "")) for key, value in table["inputs"][guess.name].items()
        ]
        if guess.role is Role.SECRET and guess.unread.any():
            lines.append(_pair("unused", spelled_ranges(guess.unread), "guess: the trial read no more"))
        if guess.suggestion:
            lines.append("# Its names and types suggest these instead. Use them if it really is shared so.")
            lines += [f"# {_pair(*item)}" for item in guess.suggestion.items()]
    zeroed = [area.name for area, read in sketch.footprint.reads.items() if area.is_zero and read.any()]
    remark = f"; guess: what is read of {', '.join(zeroed)} can be zero" * bool(zeroed)
    lines += _table(
        "buffers", table["buffers"], f"zeros unless it says otherwise, as large as the trial needed{remark}"
    )
    lines += _table("stubs", table["stubs"], "guess: from their names and types; the trial called each")
    is_known = sketch.around.devices.keys() <= {*GENERATORS, *GENERATORS.values()}
    remark = "an STM32's random number generator" if is_known else "values with which the trial finished"
    lines += _table("devices", table["devices"], f"guess: {remark}")
    for memory in table["memory"]:
        lines += [
            "",
            "[[memory]]   # guess: the heap",
            *(f"{key} = {value:#x}" for key, value in memory.items()),
        ]
    if variables := sketch.idle_variables[:_SHOWN_VARIABLES]:
        lines += [
            "",
            "# The code also reads these variables. Any of them may be an input, or need [globals].",
        ]
        lines += [f"# at = {quoted(area.name)}" for area in variables]
    return "\n".join([*lines, _ENDING])


def blank_text(image: Image, folder: Path, entry: str, others: Sequence[str], problem: str) -> str:
    """It has no inputs, since the trials refuted all that were guessed."""
    lines = [*_head(image, folder, [problem]), "", *_entries(entry, others)]
    lines += ['# args = ["x", 12]   # numbers, or the names of inputs, which pass a pointer', ""]
    lines += ["# [inputs.x]", '# role = "secret"', "# bytes = 16   # of the unshared value", "# shares = 2"]
    return "\n".join([*lines, _ENDING])


def _head(image: Image, folder: Path, notes: Sequence[str]) -> list[str]:
    return [
        "# A starting point, from names, types and trial runs. Check each guess, then run 'leaksim check'.",
        *(f"# {printable(line)}" for note in notes for line in f"Note: {note}".splitlines()),
        "format = 1",
        _pair("elf", seen_from(folder, image.path)),
        f'# model = "{image.core.model}"   # the default for this file; hw and hd are simpler',
    ]


def _entries(entry: str, others: Sequence[str]) -> Iterator[str]:
    def source(name: str) -> str:
        return "" if plain_name(name) == name else plain_name(name)

    yield _pair(
        "entry", entry, "; ".join(filter(None, [source(entry), "guess: for another, run init with --entry"]))
    )
    yield from (f"# {_pair('entry', other, source(other))}" for other in others if other != entry)


def _table(name: str, table: dict[str, Any], remark: str) -> list[str]:
    return (
        ["", f"[{name}]   # {printable(remark)}", *(_pair(*item) for item in table.items())] if table else []
    )


def _pair(key: str, value: object, remark: str = "") -> str:
    key = key if re.fullmatch(r"\w+", key, re.ASCII) else quoted(key)
    return f"{key} = {_value(value)}" + f"   # {printable(remark)}" * bool(remark)


def _value(value: object) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(_pair(*item) for item in value.items())} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    return quoted(value) if isinstance(value, str) else str(value)
