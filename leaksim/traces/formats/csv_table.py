"""The table of numbers in a CSV file, without the titles, units and notes around it."""

from __future__ import annotations

import itertools
import math
import re
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import IO

from leaksim.base.errors import LeaksimError
from leaksim.traces.formats.csv_text import Dialect, cells_of, is_number, numbered_lines, sniff

_UNIT = re.compile(r"(?i)|[(\[].*[)\]]|[munµμ]?[sva]|\W*|seconds?|sec|volts?|amps?|amperes?|sequence|counter")
_TIME_UNIT = re.compile(r"(?i)[(\[]?(.?s|seconds?|sec|sequence|counter)[)\]]?")
_SETTING = re.compile(r"[^\W\d]+( [^\W\d]+)+|.*[:=]")
_LENGTH = re.compile(
    r"(?i)(?:SegmentSize|Record Length|^\W*Points|Data points|Points(?: per |/)Segment)\W+(?:Analog:)?"
    r"(\d+(?:[.,]\d+e\+?\d{1,3})?)(?![.\d])"
)
_SEGMENTS = re.compile(r"(?i)(?:^\W*Segments|Fast ?Frames? Count)\W+(\d+)")
_SOURCE = re.compile(r"(?i)^\W*(?:Source|Channel)\W+(CH?\d|MATH\d?|REF\w)\b")
_SETTINGS_LINES = 40
_NO_VALUE = re.compile(
    r"(?i)|[-+]?(∞|inf|infinity|nan)|#?n/?a|null|#[a-z/0]+[!?]|over ?(range|load|flow)?|ov[rl]"
)
_OVER_RANGE = 9e37
"""What SCPI instruments write in place of a value."""


@dataclass(frozen=True, slots=True)
class NumberTable:
    rows: int
    names: tuple[str, ...]
    """Of the columns of numbers, in lower case and without units; empty where the file has none."""
    units: tuple[str, ...]
    texts: dict[str, list[str]]
    """The other columns that have a name."""
    declared_length: int | None
    declared_segments: int | None
    """What a scope's settings say of the samples in a trace, and of the traces in a sequence."""
    source: str | None
    """The channel that they name."""


def read_table(path: Path, output: IO[bytes], decimal: str | None, skip: int) -> NumberTable:
    """Appends the numbers to `output` as float64, row by row. It passes over the first `skip` lines."""
    dialect = sniff(path, decimal, skip)
    columns = dialect.columns
    head, texts = _Head(dialect), dict[int, list[str]]()
    rows, note, settings = 0, None, list[str]()
    for number, line in numbered_lines(path, skip):
        cells = cells_of(line, dialect.delimiter)
        values = _values(cells, dialect)
        if len(settings) < _SETTINGS_LINES:
            settings.append(line[:200])
        if values is not None and dialect.has_margin and cells[0] and not rows:
            continue
        if values is None and head.is_timed and cells and is_number(cells[0]) and not any(cells[1:]):
            # Keysight pads both ends with times that have no sample.
            note = note or (_bad_row(number, cells, dialect) if rows else None)
        elif not rows and (_counts_columns(cells, dialect) or values is None):
            head.add(number, cells)
        elif values is not None:
            if error := note or head.doubt:
                raise error
            if any(map(is_number, cells[max(columns[-1] + 1, len(head.names)) :])):
                raise LeaksimError(f"line {number} has more numbers than the others. Make all as long.")
            if not rows:
                texts = {n: [] for n in sorted({*range(len(head.names))} - {*columns}) if head.names[n]}
            for column, text in texts.items():
                text.append(cells[column] if column < len(cells) else "")
            output.write(values)
            rows += 1
        elif any(cells) and tuple(cells) not in head.titles and not cells[0].startswith("# "):
            # A note may close the file, but no rows may follow it.
            note = note or _bad_row(number, cells, dialect)
            if any(_looks_like_data(cells[n]) for n in columns if n < len(cells) and cells[n]):
                raise note
    titles = [head.names[n] if n < len(head.names) else "" for n in columns]
    names = ("time" if head.is_timed else _plain(titles[0]), *map(_plain, titles[1:]))
    units = head.units or [unit for title in titles for unit in re.findall(r"\(.{1,2}\)$", title)]
    length, segments = (
        next((_whole(found[1]) for line in settings if (found := pattern.search(line))), None)
        for pattern in (_LENGTH, _SEGMENTS)
    )
    others = {_plain(head.names[n]): text for n, text in texts.items() if any(text)}
    source = next((found[1] for line in settings if (found := _SOURCE.search(line))), None)
    return NumberTable(rows, names, tuple(units[head.is_timed :]), others, length, segments, source)


class _Head:
    """The lines above the numbers: settings, the names of the columns, and their units."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self.titles: set[tuple[str, ...]] = set()
        self.names: list[str] = []
        self.units: list[str] = []
        self.is_timed = False
        """Whether the unit of the first column is one of time."""
        self.doubt: LeaksimError | None = None
        """Of a line that is a setting if a title follows it, and otherwise a spoilt first row."""

    def add(self, number: int, cells: list[str]) -> None:
        dialect = self._dialect
        own = [cells[n] for n in dialect.columns if n < len(cells)]
        is_full = len(own) == len(dialect.columns) and all(own[1:]) and any(own)
        if not any(cells):
            return
        self.titles.add(tuple(cells))
        if is_full and (_counts_columns(cells, dialect) or own[0].lower() == "x-axis"):
            self._name(cells)
        elif not any(_looks_like_data(cell) for cell in own if cell):
            self.doubt = None
            if is_full and self.names and all(map(_UNIT.fullmatch, own)):
                self.units = own
                self.is_timed = len(own) > 1 and bool(_TIME_UNIT.fullmatch(own[0]))
            elif is_full:
                self._name(cells)
        elif _looks_like_data(own[0]):
            raise _bad_row(number, cells, dialect)
        elif is_full and all(map(is_number, own[1:])):
            may_be_data = self.names or re.search(r"\b\d", own[0])
            if may_be_data and not _SETTING.fullmatch(own[0]):
                self.doubt = self.doubt or _bad_row(number, cells, dialect)

    def _name(self, cells: list[str]) -> None:
        self.names = cells[: max(n for n, cell in enumerate(cells) if cell) + 1]
        self.units, self.is_timed, self.doubt = [], False, None


def _whole(number: str) -> int:
    return int(Decimal(number.replace(",", ".")))


def _plain(name: str) -> str:
    return re.sub(r"\s*[(\[].*[)\]]$", "", name.lstrip("# ")).lower() or name.lower()


def _values(cells: Sequence[str], dialect: Dialect) -> array[float] | None:
    try:
        values = array("d", map(dialect.number, map(cells.__getitem__, dialect.columns)))
    except (ValueError, IndexError):
        return None
    return values if math.isfinite(sum(values)) and max(map(abs, values)) < _OVER_RANGE else None


def _counts_columns(cells: Sequence[str], dialect: Dialect) -> bool:
    """A header of 0, 1, 2 and so on, as pandas writes it."""
    names = list(itertools.dropwhile(lambda cell: not is_number(cell), filter(None, cells)))
    counts = [str(n) for n in range(len(names) + 1)]
    return len(names) >= max(len(dialect.columns) // 2, 4) and names in (counts[:-1], counts[1:])


def _looks_like_data(cell: str) -> bool:
    return is_number(cell) or _NO_VALUE.fullmatch(cell) is not None


def _bad_row(number: int, cells: Sequence[str], dialect: Dialect) -> LeaksimError:
    hint = " If it is part of a header, pass over that with --map csv.skip=LINES." * (
        number <= _SETTINGS_LINES
    )
    if len(cells) <= dialect.columns[-1] and any(map(is_number, cells)):
        return LeaksimError(
            f"line {number} has {len(cells):,} cells where others have {dialect.columns[-1] + 1:,}. "
            f"The file may be cut short; otherwise make all rows as long.{hint}"
        )
    column = next(
        n for n in dialect.columns if _values(cells, Dialect(dialect.delimiter, (n,), dialect.number)) is None
    )
    cell = cells[column][:40] if column < len(cells) else ""
    return LeaksimError(
        f"line {number}, column {column + 1} has {f'{cell!r}' if cell else 'nothing'} where a measured value "
        "should be. Remove that row or trace; if the scope went over range, capture again with a wider one."
        + hint
    )
