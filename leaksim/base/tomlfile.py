"""Reads TOML files as people save them, with errors that name the file and the key."""

from __future__ import annotations

import json
import re
import stat
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from leaksim.base.errors import LeaksimError, suggestion
from leaksim.base.text import as_text

MAX_BYTES = 8 << 20

_KINDS: dict[type, str] = {
    bool: "true or false",
    int: "an integer",
    float: "a number",
    str: "text in quotes",
    list: "a list",
    dict: "a table",
}


class Item(NamedTuple):
    """A value of any type, and where it stands. Each method gives it as one type, or raises."""

    value: object
    origin: str
    path: str

    def error(self, message: str) -> LeaksimError:
        return LeaksimError(": ".join(filter(None, (self.origin, self.path, message))))

    def mistyped(self, wanted: str) -> LeaksimError:
        return self.error(f"expected {wanted}, found {_show(self.value)}.")

    def text(self) -> str:
        if not isinstance(self.value, str):
            raise self.mistyped(_KINDS[str])
        if "\0" in self.value:
            raise self.error("remove the NUL character.")
        return self.value

    def boolean(self) -> bool:
        if not isinstance(self.value, bool):
            raise self.mistyped(_KINDS[bool])
        return self.value

    def integer(self, low: int, high: int) -> int:
        if isinstance(self.value, bool) or not isinstance(self.value, int):
            raise self.mistyped(_KINDS[int])
        if not low <= self.value <= high:
            raise self.mistyped(f"an integer from {low:,} to {high:,}")
        return self.value

    def number(self) -> float:
        if isinstance(self.value, bool) or not isinstance(self.value, int | float):
            raise self.mistyped(_KINDS[float])
        if not abs(self.value) < 1e300:
            raise self.mistyped("a finite number")
        return float(self.value)

    def choice(self, options: Iterable[str]) -> str:
        """One of some lower-case words, however it was capitalised."""
        word, known = self.text().strip().lower(), list(options)
        if word not in known:
            raise self.error(f"'{self.value}' is not one of {', '.join(known)}.{suggestion(word, known)}")
        return word

    def each(self) -> list[Item]:
        """The members of a list. Anything else counts as a list of one."""
        if not isinstance(self.value, list):
            return [self]
        return [Item(member, self.origin, f"{self.path}[{n}]") for n, member in enumerate(self.value)]

    def table(self) -> Table:
        if not isinstance(self.value, dict):
            raise self.mistyped(_KINDS[dict])
        return Table(self.value, self.origin, self.path)


@dataclass(frozen=True, slots=True)
class Table:
    """`table["key"].text()` reads a required key, and `table.get("key", default).text()` an optional one."""

    data: Mapping[str, object]
    origin: str
    """The file, as messages name it."""
    path: str = ""

    def __contains__(self, key: str) -> bool:
        return key in self.data

    def __iter__(self) -> Iterator[str]:
        return iter(self.data)

    def __getitem__(self, key: str) -> Item:
        if key not in self.data:
            raise self.error(f"the key '{key}' is missing.")
        return self.get(key, None)

    def get(self, key: str, default: object) -> Item:
        return Item(self.data.get(key, default), self.origin, f"{self.path}.{key}" if self.path else key)

    def items(self) -> list[tuple[str, Item]]:
        return [(key, self[key]) for key in self.data]

    def table(self, key: str) -> Table:
        """A table inside this one, empty when absent."""
        return self.get(key, {}).table()

    def tables(self, key: str) -> list[Table]:
        return [member.table() for member in self.get(key, []).each()]

    def texts(self, key: str) -> tuple[str, ...]:
        return tuple(member.text() for member in self.get(key, []).each())

    def with_alias(self, alias: str, key: str) -> Table:
        """Reads a released name as the key that it stands for."""
        if alias in self and key in self:
            raise self.error(f"'{alias}' is another name for '{key}'. Keep one of them.")
        return replace(
            self, data={key if name == alias else name: value for name, value in self.data.items()}
        )

    def only(self, *keys: str) -> Table:
        """Refuses any other key."""
        for key in self.data:
            if key not in keys:
                hint = suggestion(key, keys) or f" The keys are {', '.join(keys)}."
                raise self.error(f"unknown key '{key}'.{hint}")
        return self

    def error(self, message: str) -> LeaksimError:
        return Item(self.data, self.origin, self.path).error(message)


def read_toml(path: Path) -> Table:
    text = read_text(path)
    try:
        return Table(tomllib.loads(text), str(path))
    except RecursionError:
        raise LeaksimError(f"{path}: lists or tables are nested too deeply.") from None
    except ValueError as error:
        raise LeaksimError(f"{path}: not valid TOML: {error}.{_culprit(text, str(error))}") from None


def read_text(path: Path) -> str:
    """A small text file in any usual encoding, with plain line ends."""
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            raise LeaksimError(f"{path} is a folder. Name a file.")
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise LeaksimError(f"cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise LeaksimError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB for a text file.")
    text = as_text(BytesIO(data), newline="").read()
    # Old code pages are harmless in comments, and a lost letter anywhere else could change a name.
    if "\ufffd".encode() not in data and (found := re.search(r"^[^#\n]*\ufffd", text, re.MULTILINE)):
        line = text.count("\n", 0, found.start()) + 1
        raise LeaksimError(f"{path}: line {line} is not UTF-8 text. Save the file as UTF-8.")
    return re.sub(r"\r+\n|\r", "\n", text).removesuffix("\x1a")


def quoted(text: str) -> str:
    """A TOML string on one line."""
    escaped = json.dumps(text, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in escaped)


def _culprit(text: str, message: str) -> str:
    """The line that the parser complains of, with a hint for what editors and Windows paths do to it."""
    found = re.search(r"at line (\d+)", message)
    if found is None:
        return ""
    line = text.split("\n")[int(found[1]) - 1].strip()
    hint = ""
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        hint = " Use straight quotes."
    elif re.search("[\u00a0\u200b\ufeff]", line):
        hint = " Retype it: it holds an invisible character."
    elif "\\" in line:
        hint = " Write paths with / or in 'single quotes'."
    return f" The line is {line[:80]!r}.{hint}"


def _show(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return f"the text {value[:40]!r}"
    if isinstance(value, int) and value.bit_length() > 128:
        return "a huge integer"
    return str(value) if isinstance(value, int | float) else _KINDS.get(type(value), "a date or time")
