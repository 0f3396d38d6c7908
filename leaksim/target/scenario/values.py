"""The small notations inside a scenario: numbers, hex, pointers, arguments and struct members."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import groupby

from leaksim.base.tomlfile import Item
from leaksim.target.scenario.records import MAX_MEMORY_BYTES, Content, Field, Pointer, Scalar

ADDRESS_LIMIT = 1 << 32

_MOST_RANGES = 8
_SIZES = {"u8": 1, "u16": 2, "u32": 4, "u64": 8}
_UNITS = {"": 0, "k": 10, "m": 20}


def where(item: Item) -> str:
    return ": ".join(filter(None, (item.origin, item.path)))


def number_in(text: str) -> int | None:
    """A number as C writes it: decimal, or hex after 0x."""
    compact = re.sub(r"[\s_]", "", text).lower()
    if re.fullmatch(r"-?0x[0-9a-f]{1,64}", compact):
        return int(compact, 16)
    return int(compact) if re.fullmatch(r"-?(0|[1-9][0-9]{0,40})", compact) else None


def hex_in(text: str) -> int | None:
    """A number in hex, with or without 0x and spaces."""
    compact = re.sub(r"[\s_]", "", text).lower().removeprefix("0x")
    return int(compact, 16) if re.fullmatch(r"[0-9a-f]{1,16}", compact) else None


def word(item: Item) -> int:
    """32 bits: an integer, or hex in quotes."""
    value = hex_in(item.value) if isinstance(item.value, str) else item.value
    if isinstance(value, bool) or not isinstance(value, int) or not 0 <= value < ADDRESS_LIMIT:
        raise item.mistyped("a 32-bit number such as 0x20000000")
    return value


def size(item: Item) -> int:
    """A number of bytes, perhaps as text such as "64K"."""
    value = item.value
    if isinstance(value, str) and (found := re.fullmatch(r"(.+?)\s*(?:([km])i?b?)?", value.strip().lower())):
        count = number_in(found[1])
        value = value if count is None else count << _UNITS[found[2] or ""]
    return Item(value, item.origin, item.path).integer(1, MAX_MEMORY_BYTES)


def hex_bytes(item: Item) -> bytes:
    """Bytes in the order of memory."""
    groups = [group.removeprefix("0x") for group in re.split(r"[\s,:_]+", item.text().lower())]
    if not all(re.fullmatch(r"[0-9a-f]*", group) and len(group) % 2 == 0 for group in groups):
        raise item.mistyped("hex with two digits to a byte")
    return bytes.fromhex("".join(groups))


def data(item: Item, length: int) -> bytes:
    """Hex in the order of memory, one little-endian integer, or a list of equally wide integers."""
    if isinstance(item.value, str):
        given = hex_bytes(item)
        if len(given) != length:
            raise item.error(f"{len(given)} bytes are given where {length} are needed.")
        return given
    members = item.each()
    if not members or length % len(members):
        raise item.error(f"{length} bytes cannot be split into {len(members)} equal words.")
    width = length // len(members)
    return b"".join(_fitted(member, width).to_bytes(width, "little") for member in members)


def ranges(item: Item, length: int) -> tuple[range, ...]:
    """Bytes of a value: numbers, and text such as "4-15", which includes both ends."""
    spans = []
    for member in item.each():
        ends = [number_in(end) for end in str(member.value).split("-")]
        first, last = ends[0], ends[-1]
        if first is None or last is None or len(ends) > 2 or first > last:
            raise member.mistyped('a byte\'s number, or a range such as "4-15"')
        if last >= length:
            raise member.error(f"the bytes are numbered from 0 to {length - 1:,}, in the unshared value.")
        spans.append(range(first, last + 1))
    return tuple(spans)


def spelled_ranges(chosen: Iterable[object]) -> list[str]:
    """As `ranges` reads them. Many are given as one."""
    numbers = (n for n, is_chosen in enumerate(chosen) if is_chosen)
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda each: each[1] - each[0])]
    runs = runs if len(runs) <= _MOST_RANGES else [[runs[0][0], runs[-1][-1]]]
    return [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]


def pointer(item: Item) -> Pointer:
    """A name with an optional share and offset, or an address, which is hex even without 0x."""
    if not isinstance(item.value, str):
        return Pointer(None, word(item), None, where(item))
    name, *terms = (part.strip() for part in item.text().strip().removeprefix("&").split("+"))
    offsets = [number_in(term) for term in terms]
    if not name or any(offset is None or abs(offset) >= ADDRESS_LIMIT for offset in offsets):
        raise item.mistyped('a name or an address, with an optional offset as in "state+16"')
    offset = sum(filter(None, offsets)) if offsets else None
    if name[0].isdigit():
        address = word(Item(name, item.origin, item.path))
        return Pointer(None, (address + (offset or 0)) % ADDRESS_LIMIT, None, where(item))
    if found := re.fullmatch(r"(.+)\.share([0-9]{1,3})", name):
        return Pointer(found[1], offset, int(found[2]), where(item))
    return Pointer(name, offset, None, where(item))


def argument(item: Item) -> Scalar:
    width = None
    if isinstance(item.value, dict):
        table = item.table().only(*_SIZES)
        if len(table.data) != 1:
            raise item.error("give one size, as in { u64 = 5 }.")
        ((key, item),) = table.items()
        width = _SIZES[key]
    if not isinstance(item.value, str):
        return Scalar(_fitted(item, width), width, where(item))
    text = item.text().strip()
    if text == "_":
        return Scalar(None, width, where(item))
    if (number := number_in(text)) is not None:
        return Scalar(_fitted(Item(number, item.origin, item.path), width), width, where(item))
    target = pointer(Item(text.removeprefix("*"), item.origin, item.path))
    return Scalar(Content(target) if text.startswith("*") else target, width, where(item))


def fields(item: Item) -> tuple[Field, ...]:
    """The members of a struct."""
    members: list[Field] = []
    for member in item.each():
        if isinstance(member.value, dict) and "hex" in member.value:
            members.append(hex_bytes(member.table().only("hex")["hex"]))
            continue
        scalar = argument(member)
        if scalar.value is None or isinstance(scalar.value, Content):
            raise member.mistyped('a number, a pointer or { hex = "..." }')
        members.append(scalar)
    return tuple(members)


def _fitted(item: Item, width: int | None) -> int:
    """An integer cut to `width` bytes. Without a width it stays as it is, until its place is known."""
    if isinstance(item.value, bool) or not isinstance(item.value, int):
        raise item.mistyped("an integer or text in quotes")
    bits = 8 * (width or 8)
    if not -(1 << bits - 1) <= item.value < 1 << bits:
        raise item.mistyped(f"a number of at most {bits} bits")
    return item.value if width is None else item.value % (1 << bits)
