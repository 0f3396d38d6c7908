"""Reads inputs, outputs and known answers."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from leaksim.base.errors import suggestion
from leaksim.base.tomlfile import Item, Table
from leaksim.target.scenario import values
from leaksim.target.scenario.records import (
    MAX_DATA_BYTES,
    MAX_SHARES,
    MAX_SNAPSHOT_BYTES,
    Input,
    Output,
    Pointer,
    Role,
    Sharing,
    Snapshot,
    Step,
    Variable,
    Vector,
)

_SHAPE_KEYS = ("bytes", "shares", "combine", "word", "bits", "modulus", "layout")
_WORDS = tuple(f"{sign}{bits}" for sign in "ui" for bits in (8, 16, 32, 64))

# For each part of a layout: its widths, the fewest and most numbers after them, and an example.
_STEPS = {
    "big-endian": (1, 0, 0, "u64"),
    "bit-interleave": (1, 0, 0, "u64"),
    "rotate-right": (1, 1, MAX_SHARES, "u32 10"),
    "rotate-left": (1, 1, MAX_SHARES, "u32 10"),
    "bitslice": (1, 0, 1, "u8 16"),
    "transpose": (1, 2, 2, "u8 4x4"),
    "permute": (1, 2, 4096, "u32 1 0"),
    "pad": (2, 0, 0, "u8 u32"),
    "interleave": (1, 0, 1, "u32"),
    "stride": (0, 1, 1, "64"),
}


def read_inputs(tables: Table) -> tuple[Input, ...]:
    inputs = []
    for name, item in tables.items():
        table = item.table().only("role", *_SHAPE_KEYS, "at", "value", "encode", "unused")
        role = Role(table["role"].choice(Role))
        encode = table["encode"].text() if "encode" in table else None
        variable = Input(**_common(name, item), role=role, value=None, encode=encode)
        if "value" in table:
            if role is Role.SECRET:
                raise table["value"].error("a secret that never changes cannot be tested. Remove the value.")
            variable = replace(variable, value=_value(table["value"], variable))
        if "unused" in table:
            if role is not Role.SECRET:
                raise table["unused"].error("only a secret has to be read in full. Remove this key.")
            # An encoder may store more than it is given.
            size = 4 * MAX_DATA_BYTES if encode else variable.bytes
            variable = replace(variable, unused=values.ranges(table["unused"], size))
        inputs.append(variable)
    _check_total(tables, inputs)
    return tuple(inputs)


def read_outputs(tables: Table, inputs: Table, buffers: Collection[str]) -> tuple[Output, ...]:
    outputs = []
    for name, item in tables.items():
        table = item.table().only(*_SHAPE_KEYS, "at", "released", "decode", "stored")
        if "stored" in table and "decode" not in table:
            raise table["stored"].error("this only applies together with 'decode'.")
        source = table.data.get("at", name)
        if isinstance(source, str) and source in inputs:
            item = _in_place_of(inputs.table(source), source, table)
        elif name in buffers:
            item = Item({"at": name, **table.data}, item.origin, item.path)
        outputs.append(
            Output(
                **_common(name, item),
                released=table.get("released", False).boolean(),
                decode=table["decode"].text() if "decode" in table else None,
                stored=table["stored"].integer(1, MAX_DATA_BYTES) if "stored" in table else None,
            )
        )
    _check_total(tables, outputs)
    return tuple(outputs)


def read_snapshots(tables: Table, inputs: Table) -> tuple[Snapshot, ...]:
    snapshots = []
    for name, item in tables.items():
        table = item.table().only("when", *_SHAPE_KEYS, "at")
        source = table.data.get("at", name)
        if isinstance(source, str) and source in inputs and "encode" not in inputs.table(source):
            item = _in_place_of(inputs.table(source), source, table)
        elif "at" not in table:
            raise table.error("say where the shares are at that point, with 'at'.")
        snapshots.append(Snapshot(**_common(name, item), when=values.pointer(table["when"])))
    _check_total(tables, snapshots, MAX_SNAPSHOT_BYTES)
    return tuple(snapshots)


def read_vector(table: Table, inputs: Sequence[Input], outputs: Sequence[Output]) -> Vector:
    table.only("inputs", "outputs")
    given = _values(table.table("inputs"), inputs)
    for variable in inputs:
        if variable.role is not Role.RANDOM and variable.value is None and variable.name not in given:
            raise table.error(f"give a value for the input '{variable.name}'.")
    expected = _values(table["outputs"].table(), outputs)
    if not expected:
        raise table.error("give the value of at least one output.")
    return Vector(given, expected)


def _in_place_of(source: Table, name: str, output: Table) -> Item:
    """An output that takes its place from an input and, unless it gives its own size, its shape too."""
    shape = {key: value for key, value in source.data.items() if key in _SHAPE_KEYS and "bytes" not in output}
    if shape and "encode" in source and "decode" not in output:
        raise output.error(f"the input '{name}' has 'encode', so give 'decode' or the output's own 'bytes'.")
    return Item({**shape, **output.data, "at": source.data.get("at", name)}, output.origin, output.path)


def _common(name: str, item: Item) -> dict[str, Any]:
    """The fields of `Variable`."""
    table = item.table()
    length = table["bytes"].integer(1, MAX_DATA_BYTES)
    return {
        "name": name,
        "bytes": length,
        "shares": table.get("shares", 1).integer(1, MAX_SHARES),
        "sharing": _sharing(table, length),
        "layout": tuple(map(_step, table.get("layout", []).each())),
        "at": _places(table["at"]) if "at" in table else (),
        "listed": isinstance(table.data.get("at"), list),
        "where": values.where(item),
    }


def _sharing(table: Table, length: int) -> Sharing:
    additive = table.get("combine", "add" if "modulus" in table else "xor").choice(("xor", "add")) == "add"
    if "modulus" in table and (not additive or "bits" in table):
        raise table["modulus"].error("this goes with neither 'bits' nor combine = \"xor\".")
    if "word" in table:
        kind = table["word"].choice(_WORDS)
    elif not additive and "bits" not in table:
        kind = "u8"
    elif length in (1, 2, 4):
        kind = f"u{8 * length}"
    else:
        raise table.error('say how wide the words are, as in word = "u16".')
    bits = int(kind[1:])
    if 8 * length % bits:
        raise table["word"].error(f"{length} bytes are not a whole number of {kind} words.")
    if "modulus" in table:
        modulus = table["modulus"].integer(2, 1 << min(bits, 32))
    else:
        modulus = 1 << table.get("bits", bits).integer(1, bits)
    return Sharing(additive, bits // 8, modulus, kind[0] == "i")


def _step(item: Item) -> Step:
    name, *words = re.split(r"[\s,]+|(?<=[1-9])x|(?<=[0-9]0)x", item.text().strip().lower())
    name = name.replace("_", "-")
    if name not in _STEPS:
        hint = suggestion(name, _STEPS) or f" The parts are {', '.join(_STEPS)}."
        raise item.error(f"'{name}' is not a part of a layout.{hint}")
    count, fewest, most, example = _STEPS[name]
    words = [word for word in words if word]
    widths = [int(word[1:]) for word in words[:count] if re.fullmatch(r"u[1-9][0-9]{0,6}", word)]
    numbers = [n for n in map(values.number_in, words[count:]) if n is not None and 0 <= n <= 8 << 20]
    if len(widths) != count or len(widths) + len(numbers) != len(words) or not fewest <= len(numbers) <= most:
        raise item.mistyped(f'the form "{name} {example}"')
    return Step(name, tuple(widths), tuple(numbers), values.where(item))


def _places(item: Item) -> tuple[tuple[Pointer, ...], ...]:
    groups = []
    for member in item.each():
        parts = member.each()
        if isinstance(member.value, str):
            parts = [Item(part, member.origin, member.path) for part in member.value.split(":")]
        groups.append(tuple(map(values.pointer, parts)))
    if not groups or not all(groups):
        raise item.error("the list is empty. Leave 'at' out to have the memory allocated.")
    return tuple(groups)


def _value(item: Item, variable: Variable) -> bytes:
    data = values.data(item, variable.bytes)
    width, modulus = variable.sharing.word, variable.sharing.modulus
    if modulus < 1 << 8 * width:
        largest = max(int.from_bytes(data[n : n + width], "little") for n in range(0, len(data), width))
        if largest >= modulus:
            raise item.error(f"it holds the word {largest}, but words must be below {modulus}.")
    return data


def _values(table: Table, variables: Sequence[Variable]) -> Mapping[str, bytes]:
    table.only(*(variable.name for variable in variables))
    return {v.name: _value(table[v.name], v) for v in variables if v.name in table}


def _check_total(tables: Table, variables: Sequence[Variable], limit: int = MAX_DATA_BYTES) -> None:
    total = sum(variable.bytes * variable.shares for variable in variables)
    if total > limit:
        raise tables.error(f"their shares take {total:,} bytes, and the limit is {limit:,}.")
