"""Decides which register or word of memory holds each stored bit of an input or output."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from leaksim.base.errors import LeaksimError, suggestion
from leaksim.simulate.harness.layout import UNUSED, BitMap, padded
from leaksim.simulate.harness.names import Extent, Names
from leaksim.target.lift import registers
from leaksim.target.scenario.records import Input, Pointer, Variable

WHOLE_WORD = 0b1111


class Placement(NamedTuple):
    """A variable's words in a row of inputs or outputs: those for registers first, then those for memory."""

    variable: Variable
    first: int
    """The column of its first word."""
    registers: tuple[int, ...]
    cells: tuple[tuple[int, int], ...]
    """Aligned addresses, each with a mask of the bytes that are used."""
    bits: BitMap
    """For each bit of those words, which bit it holds of the shares, counted one share after the other.
    With a Python encoder, that is a bit of what the encoder returns."""

    @property
    def end(self) -> int:
        return self.first + len(self.registers) + len(self.cells)


def place(variable: Variable, stored: BitMap, first: int, names: Names) -> Placement:
    """`stored` has a row for each share, unless they were joined. The variable's name gains its address."""
    groups = _groups(variable, len(stored), names)
    if len(groups) == 1 < len(stored) and _register_words(variable, groups[0], names):
        raise LeaksimError(
            f"{variable.where}: give a register for each of the {len(stored)} shares, or put them side by "
            f'side with layout = "interleave u{8 * variable.bytes}".'
        )
    words: list[int] = []
    cells: list[tuple[int, int]] = []
    register_bits, memory_bits, addresses = [], [], []
    for group, bits in zip(groups, stored.reshape(len(groups), -1), strict=True):
        length = int(np.flatnonzero(bits != UNUSED)[-1]) // 8 + 1
        if group_words := _register_words(variable, group, names):
            numbers = _fit(variable, group, group_words, length)
            words += numbers
            register_bits.append(padded(bits[: 8 * length], 32 * len(numbers) - 8 * length))
            continue
        addresses.append(address := names.data(group[0], length, written=isinstance(variable, Input)))
        if isinstance(variable, Input):
            names.make_writable(address, length)
        lead = address % 4
        spread = np.pad(bits[: 8 * length], (8 * lead, -(lead + length) % 4 * 8), constant_values=UNUSED)
        masks = (spread != UNUSED).reshape(-1, 4, 8).any(axis=2) @ (1 << np.arange(4))
        cells += [(address - lead + 4 * n, mask) for n, mask in enumerate(masks.tolist()) if mask]
        memory_bits.append(spread.reshape(-1, 32)[masks != 0].ravel())
    if variable.name not in names.variables and variable.name not in names.in_registers:
        if not words:
            names.variables[variable.name] = _extent(variable, stored, addresses, names)
        elif isinstance(variable, Input):
            names.in_registers.add(variable.name)
    return Placement(variable, first, tuple(words), tuple(cells), np.concatenate(register_bits + memory_bits))


def check_disjoint(placements: Sequence[Placement], names: Names) -> None:
    """Refuses inputs that share a register or a byte."""
    holders: dict[int, Variable] = {}
    used: dict[int, list[tuple[int, Variable]]] = {}

    def clash(earlier: Variable, later: Variable, place: str) -> LeaksimError:
        other = "another of its shares" if earlier is later else f"the input '{earlier.name}'"
        return LeaksimError(f"{later.where}: it overlaps {other} {place}. Give each a place of its own.")

    for placement in placements:
        variable = placement.variable
        for number in placement.registers:
            if number in holders:
                raise clash(holders[number], variable, f"in {registers.name_of(names.image.core, [number])}")
            holders[number] = variable
        for address, mask in placement.cells:
            for other_mask, other in used.setdefault(address, []):
                if mask & other_mask:
                    raise clash(other, variable, f"at {names.image.describe(address)}")
            used[address].append((mask, variable))


def _groups(variable: Variable, rows: int, names: Names) -> Sequence[tuple[Pointer, ...]]:
    """One group of registers, or one place in memory, for each row or for all of them."""
    groups = variable.at or ((Pointer(variable.name, None, None, variable.where),),)
    if len(groups) in (1, rows):
        return groups
    flat = tuple(pointer for group in groups for pointer in group)
    are_registers = [bool(_register_words(variable, group, names)) for group in groups]
    if len(flat) % rows or not all(are_registers):
        wanted = "one place" if rows == 1 else f"a place for each of the {rows} shares"
        raise LeaksimError(f"{variable.where}: 'at' lists {len(groups)} places, but needs {wanted}.")
    each = len(flat) // rows
    return [flat[n : n + each] for n in range(0, len(flat), each)]


def _register_words(variable: Variable, group: Sequence[Pointer], names: Names) -> list[tuple[int, ...]]:
    """The words of each register in a group, and nothing for a place in memory."""
    core = names.image.core
    known = registers.by_name(core)
    found = []
    for pointer in group if variable.at else ():
        name = pointer.name or ""
        is_named = name in names.image.symbols or name in names.allocated or name in names.variables
        plain = pointer.offset is None and pointer.share is None
        if plain and name.lower() in known and (variable.listed or len(group) > 1 or not is_named):
            found.append(known[name.lower()])
        elif len(group) > 1 or (plain and not is_named and _looks_like_register(name.lower())):
            raise LeaksimError(
                f"{pointer.where}: '{name}' is not a register of the {core.name} that can hold data."
                + (suggestion(name, known) or f" Its registers include {', '.join(list(known)[:4])}.")
            )
    return found


def _looks_like_register(name: str) -> bool:
    return name in ("pc", "zero", "sp", "lr", "ra") or (name[:1] in "rxastdqv" and name[1:].isdigit())


def _fit(
    variable: Variable, group: Sequence[Pointer], words: list[tuple[int, ...]], length: int
) -> list[int]:
    numbers = [number for register in words for number in register]
    listed = ":".join(pointer.name or "" for pointer in group)
    if length > 4 * len(numbers):
        raise LeaksimError(
            f"{variable.where}: {length} bytes do not fit in {listed}. Give more registers, as in "
            'at = ["r0:r1", "r2:r3"], or use memory.'
        )
    if length <= 4 * (len(numbers) - len(words[-1])):
        raise LeaksimError(
            f"{variable.where}: {length} bytes leave {group[-1].name} unused. Check 'bytes' and 'shares'."
        )
    return numbers


def _extent(variable: Variable, stored: BitMap, addresses: list[int], names: Names) -> Extent:
    label = f"{'input' if isinstance(variable, Input) else 'output'} {variable.name}"
    rows, size = len(stored), stored.shape[1] // 8
    if rows != variable.shares:
        owners = stored[0] // (8 * variable.bytes)
        starts = [addresses[0] + int(np.argmax(owners == share)) // 8 for share in range(variable.shares)]
        share_size = 0
    else:
        starts = addresses if len(addresses) > 1 else [addresses[0] + size * n for n in range(rows)]
        share_size = size
    allocated = names.allocated[variable.name].size if not variable.at else 0
    return Extent(label, addresses[0], allocated, shares=tuple(starts), share_size=share_size)
