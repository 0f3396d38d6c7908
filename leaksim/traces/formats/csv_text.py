"""The cells and numbers of a CSV file, however a scope or spreadsheet spelled them."""

from __future__ import annotations

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from leaksim.base.errors import LeaksimError
from leaksim.base.text import as_text

_DELIMITERS = ";\t|, "
_SAMPLE_LINES = 400
_SAMPLE_CHARACTERS = 1 << 18
_FEWEST_LINES = 64
"""However long they are, so that the sample reaches beyond any titles."""
_FEWEST_BARE = 4
_SAY_THE_MARK = "Add --map csv.decimal=point or --map csv.decimal=comma."
_PLAIN = str.maketrans({"\u2212": "-", "\u2013": "-", "\ufeff": "", "\x1a": ""})
_NUMBER = re.compile(r"[-+]?(?!\d{16,}$)(\d+([.,' ]\d{3})*([.,]\d+|\.)?|[.,]\d+)([eE][-+]?\d{1,3})?")
"""A long run of digits is hex."""
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True, slots=True)
class Dialect:
    delimiter: str
    columns: tuple[int, ...]
    """Those that hold numbers."""
    number: Callable[[str], float]
    """Raises `ValueError`."""
    has_margin: bool = False
    """Whether the numbers follow one cell, which only the labels of settings fill."""


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def lines_of(path: Path) -> Iterator[str]:
    with as_text(path.open("rb")) as file:
        for line in file:
            if "\0" in line:
                raise LeaksimError(
                    "it is not text. Export the traces as CSV, or give the file its real suffix."
                )
            yield (
                line
                if line.isascii() and "\x1a" not in line
                else unicodedata.normalize("NFKC", line).translate(_PLAIN)
            )


def numbered_lines(path: Path, skip: int) -> Iterator[tuple[int, str]]:
    """Without LeCroy's list of trigger times, which can be longer than any sample of the file."""
    is_listing = False
    for number, line in islice(enumerate(lines_of(path), 1), skip, None):
        if is_listing and line.lstrip(' "').startswith(("#", "\n")):
            continue
        is_listing = "TrigTime" in line[:40]
        yield number, line


def cells_of(line: str, delimiter: str) -> list[str]:
    if delimiter == " " and '"' not in line:
        return line.split()
    if '"' in line:
        cells = next(csv.reader([line.strip(" \n")], delimiter=delimiter, skipinitialspace=True))
    else:
        cells = line.split(delimiter)
    return [cell.strip() for cell in cells]


def sniff(path: Path, decimal: str | None, skip: int) -> Dialect:
    """The delimiter is the one under which most numbers stand in the same columns. `decimal` is a mark."""
    sample = list(_sample(line for _, line in numbered_lines(path, skip)))
    present = [d for d in _DELIMITERS if d == _DELIMITERS[0] or any(d in line for line in sample)]
    present = [d for d in present if d != decimal or any('"' in line for line in sample)]
    _, columns, delimiter = max(((*_best_columns(sample, d), d) for d in present), key=lambda best: best[0])
    if not columns:
        raise LeaksimError("it has no rows of numbers.")
    rows = [row for line in sample if len(row := cells_of(line, delimiter)) > columns[-1]]
    rows = [row for row in rows if all(is_number(row[n]) for n in columns)]
    has_margin = columns[0] == 1 and not any(row[0] for row in rows[-_FEWEST_BARE:])
    numbers = [[row[n] for n in columns] for row in rows if not (has_margin and row[0])]
    if not decimal and delimiter == "," and columns == (0, 1) and _may_be_one_column(sample, numbers):
        raise LeaksimError(
            f"'{','.join(numbers[-1])}' may be two numbers, or one with a decimal comma. {_SAY_THE_MARK}"
        )
    number = _parser([cell for row in numbers for cell in row], delimiter, decimal)
    return Dialect(delimiter, columns, number, has_margin)


def _sample(lines: Iterable[str]) -> Iterator[str]:
    characters = 0
    for number, line in enumerate(lines):
        characters += len(line)
        if number == _SAMPLE_LINES or (number > _FEWEST_LINES and characters > _SAMPLE_CHARACTERS):
            return
        yield line


def _best_columns(sample: Sequence[str], delimiter: str) -> tuple[int, tuple[int, ...]]:
    rows = (cells_of(line, delimiter) for line in sample)
    seen = Counter(tuple(n for n, cell in enumerate(row) if is_number(cell)) for row in rows)
    return max(((len(columns) * count, columns) for columns, count in seen.items()), default=(0, ()))


def _may_be_one_column(lines: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    pairs = (cells for line in lines if len(cells := cells_of(line, ",")) == 2 and all(cells))
    if any(not any(map(is_number, cells)) for cells in pairs):
        return False
    if not all(re.fullmatch(r"[-+]?\d+,\d+([eE][-+]?\d+)?", ",".join(row)) for row in rows):
        return False
    counts = [int(row[0]) for row in rows]
    return counts != list(range(counts[0], counts[0] + len(counts)))


def _parser(cells: Sequence[str], delimiter: str, decimal: str | None) -> Callable[[str], float]:
    marks = {mark: cell for cell in cells if (mark := _decimal_mark(cell))}
    if len(marks) > 1:
        raise LeaksimError(f"it mixes decimal marks, as in {marks['.']} and {marks[',']}. Use one of them.")
    if not marks and not decimal and (unclear := next(filter(_THOUSANDS.fullmatch, cells), None)):
        marks = {unclear[-4]: unclear}
        # If every number has three such digits, either reading gives the same traces up to scale.
        if (delimiter == ";" or "," in marks) and any(cell.lstrip("+-0").isdecimal() for cell in cells):
            raise LeaksimError(f"{unclear} may have a decimal mark or a thousands separator. {_SAY_THE_MARK}")
    decimal = decimal or next(iter(marks), ".")
    separators = f"{',' if decimal == '.' else '.'}' "
    grouped = re.compile(rf"[-+]?[1-9]\d{{0,2}}([{separators}]\d{{3}})+([{decimal}]\d*)?")
    plain = str.maketrans({**dict.fromkeys(separators, ""), decimal: "."})
    if decimal == "." and not any(map(grouped.fullmatch, cells)):
        return float

    def number(cell: str) -> float:
        converted = cell.translate(plain)
        if len(converted) != len(cell) and not grouped.fullmatch(cell):
            raise ValueError(cell)
        return float(converted)

    return number


def _decimal_mark(cell: str) -> str | None:
    """None if it has none, or one that may separate thousands."""
    last = max(".,", key=cell.rfind)
    if cell.count(last) != 1 or _THOUSANDS.fullmatch(cell):
        return None
    return last
