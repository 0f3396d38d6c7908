"""Oscilloscope CSV: a row or a column for each trace, or a folder with a file for each."""

from __future__ import annotations

import re
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from fnmatch import fnmatch
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from leaksim.base.errors import LeaksimError
from leaksim.traces.arrays import Found, Stored, in_memory, reading
from leaksim.traces.formats.csv_axes import (
    ANALOGUE,
    check_for_a_bare_header,
    digital_columns,
    has_shape_downwards,
    rises_evenly,
    segment_length,
    time_columns,
)
from leaksim.traces.formats.csv_table import NumberTable, read_table
from leaksim.traces.formats.csv_text import cells_of, lines_of
from leaksim.traces.layout import TRACES

_SUFFIXES = (".csv", ".tsv", ".txt")
_SETTINGS = ("csv.files", "csv.samples", "csv.skip", "csv.decimal")
_MARKS = {None: None, "point": ".", "comma": ","}
_SERIES = re.compile(r"(trace|wave(form)?|wfm|ch(an(nel)?)?|c|segment|acq(uisition)?)\W*#?(m?v|[a-h])?")
_SAMPLES = re.compile(r"(s|t|samples?|points?)\W*#")
_CHANNEL = re.compile(r"(c|ch|channel )?[1-8a-h]")
_HEX = re.compile(r"(?i)(0x)?[0-9a-f]+")
_MOST_CHANNELS, _FEWEST_SAMPLES = 4, 64
_SPARE_SAMPLES = 2
"""A LeCroy's records differ by so many, with the trigger's place between two samples."""
_CONSECUTIVE, _OTHER_TIME_BASE = 0.75, 0.1
_NO_SAMPLES = "it has times, but no samples."
_EITHER = "Add --map traces=rows or --map traces=columns"
_OTHER_FOLDERS = "For a ChipWhisperer project, name its .cwp. For subfolders, add --map csv.files='*/*.csv'."


def read(path: Path, stack: ExitStack, settings: Mapping[str, str] | None = None) -> Found:
    """The text is parsed once, into a nameless file."""
    settings = settings or {}
    if unknown := settings.keys() - {*_SETTINGS[not path.is_dir() :]}:
        raise LeaksimError(
            f"--map {min(unknown)}: there are {', '.join(_SETTINGS[1:])} and, for a folder, csv.files."
        )
    samples, skip = settings.get("csv.samples"), settings.get("csv.skip")
    if samples is not None and not re.fullmatch(r"[1-9][0-9]{0,11}", samples):
        raise LeaksimError(f"--map csv.samples: '{samples}' is not a whole number above 0.")
    if skip is not None and not re.fullmatch(r"[0-9]{1,12}", skip):
        raise LeaksimError(f"--map csv.skip: '{skip}' is not a number of lines.")
    if settings.get("csv.decimal") not in _MARKS:
        raise LeaksimError("--map csv.decimal is point or comma.")
    store = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    parse = partial(
        read_table, output=store, decimal=_MARKS[settings.get("csv.decimal")], skip=int(skip or 0)
    )
    files = numbered_files(path, _SUFFIXES, settings.get("csv.files")) if path.is_dir() else []
    table = _shared_table(files, parse, store) if files else parse(path)
    numbers = _mapped(store, (max(len(files), 1) * table.rows, len(table.names)))
    refused = _without_turns(files)
    if files and table.rows == 1:
        return Found({TRACES: in_memory(numbers)}, None, refused)
    own = numbers[: table.rows]
    if table.names == ("time",):
        raise LeaksimError(_NO_SAMPLES)
    if skip is None:
        check_for_a_bare_header(own)
    times = time_columns(own, table)
    if files and not times and len(table.names) > 1 and rises_evenly(own[:, 0]):
        times = [0]
    length, digital = int(samples or segment_length(own, table, times)), digital_columns(own, table, times)
    if files and times:
        _check_time_bases(files, numbers[:, times[0]].reshape(len(files), -1)[:, :length])
    if files or digital or length != table.rows:
        found = _channels(numbers, table, times, digital, length)
        # A lost file with an even number of segments leaves the others in their turns.
        return replace(found, refused={**found.refused, **refused}) if table.rows // length % 2 else found
    return _table(numbers, table, times)


def _table(numbers: NDArray[np.float64], table: NumberTable, times: Sequence[int]) -> Found:
    """Each trace is a whole row or a whole column."""
    names = table.names
    is_counted = not times and len(names) > 1 and rises_evenly(numbers[:, 0])
    values = [n for n in range(is_counted, len(names)) if n not in times]
    if not values:
        raise LeaksimError(_NO_SAMPLES)
    stems = [re.sub(r"[\d_ ]+", "#", name) for name in names]
    stem = Counter(stems[n] for n in values).most_common(1)[0][0]
    names_samples = len(values) > 1 and _SAMPLES.fullmatch(stem)
    samples = [n for n in values if (times and not names_samples) or "#" not in stem or stems[n] == stem]
    if all(stems[n] == stem for n in samples) and not any(re.search(r"\d[.,e]|-\d", name) for name in names):
        samples.sort(key=lambda n: _numbers_in(names[n]))
    others = sorted({*range(len(names))} - {*samples})
    under_times = not others and not any(names) and table.rows > 1 and rises_evenly(numbers[0])
    by_row = numbers[1:] if under_times else numbers
    arrays = {
        **{name: in_memory(np.array(text)) for name, text in table.texts.items()},
        **{names[n]: in_memory(numbers[:, n]) for n in others if names[n]},
        "rows": in_memory(by_row).through(lambda rows: rows[:, samples]),
        "columns": Stored((len(samples), table.rows), numbers.dtype, lambda a, b: numbers[:, samples[a:b]].T),
    }
    doubt = None
    if times and names_samples:
        doubt = "its time may be that of each trace or of each sample"
    elif times or len(samples) == 1 or _SERIES.fullmatch(stem):
        return Found({TRACES: arrays["columns"], **arrays})
    elif (
        is_counted and stem in ("", "#") and names[0] in ("", "index") and not others[1:] and not table.texts
    ):
        doubt = "its first column may count traces or samples"
    elif table.declared_length == table.rows != len(samples):
        doubt = "its header gives each trace as many samples as it has rows"
    elif not names_samples and (
        any(map(ANALOGUE.fullmatch, names))
        or (len(values) <= _MOST_CHANNELS and table.rows >= _FEWEST_SAMPLES)
    ):
        doubt = "its columns may be a scope's channels or the samples of short traces"
    elif not any(names) and has_shape_downwards(by_row):
        doubt = "its columns share a shape, as traces do, and its rows do not"
    if doubt:
        return Found(arrays, None, {TRACES: f"{doubt}. {_EITHER}"})
    return Found({TRACES: arrays["rows"], **arrays})


def _channels(
    numbers: NDArray[np.float64],
    table: NumberTable,
    times: Sequence[int],
    digital: Sequence[int],
    length: int,
) -> Found:
    """Traces of this length follow one another, with a column for each channel."""
    if table.rows % length:
        raise LeaksimError(f"--map csv.samples: {table.rows:,} rows are no multiple of {length:,}.")
    columns = [n for n in range(len(table.names)) if n not in times]
    names = [table.names[n] for n in columns]
    if len(set(names)) < len(names) or not all(names):
        names = [f"column{n + 1}" for n in columns]
    traces = numbers.reshape(-1, length, len(table.names))
    channels = {name: in_memory(traces[:, :, n]) for name, n in zip(names, columns, strict=True)}
    names = [name for name, n in zip(names, columns, strict=True) if n not in digital] or names
    if len(names) == 1:
        return Found({TRACES: channels[names[0]], **channels})
    reason = f"it has several channels. Add --map traces=CHANNEL, with one of {', '.join(names[:16])}"
    return Found(channels, None, {TRACES: reason})


def _shared_table(
    files: Sequence[Path], parse: Callable[[Path], NumberTable], store: IO[bytes]
) -> NumberTable:
    with reading(files[0]):
        first = parse(files[0])
    lengths = [first.rows]
    for path in files[1:]:
        with reading(path):
            table = parse(path)
        lengths.append(table.rows)
        is_whole = (table.rows, first.rows) == (table.declared_length, first.declared_length)
        if abs(table.rows - first.rows) > _SPARE_SAMPLES * is_whole or len(table.names) != len(first.names):
            raise LeaksimError(
                f"{path.name} has {table.rows:,} rows of {len(table.names):,} numbers, and {files[0].name} "
                f"has {first.rows:,} of {len(first.names):,}. All must be as long; one may be cut short."
            )
        pairs = zip(first.names, table.names, strict=True)
        is_renamed = any(a != b and any(map(_CHANNEL.fullmatch, (a, b))) for a, b in pairs)
        if is_renamed or (table.units, table.source) != (first.units, first.source):
            raise LeaksimError(
                f"{files[0].name} and {path.name} differ in their channels or units. "
                "Choose one series of files with --map csv.files=PATTERN."
            )
    if (rows := min(lengths)) == max(lengths):
        return first
    width = 8 * len(first.names)
    for n, start in enumerate(accumulate(lengths[:-1], initial=0)):
        store.seek(start * width)
        kept = store.read(rows * width)
        store.seek(n * rows * width)
        store.write(kept)
    return replace(first, rows=rows)


def numbered_files(folder: Path, suffixes: Collection[str], pattern: str | None = None) -> list[Path]:
    """Files without a number, such as a list of plaintexts, are not traces."""
    listed = folder.glob("*/*") if pattern and "/" in pattern else folder.iterdir()
    names = {path: path.relative_to(folder).as_posix().lower() for path in listed}
    files = [
        path
        for path, name in names.items()
        if (fnmatch(name, pattern.lower()) if pattern else path.suffix.lower() in suffixes)
        and re.search(r"\d", name)
        and not path.name.startswith(".")
    ]
    if not files:
        fix = f"None matches {pattern}." if pattern else _OTHER_FOLDERS
        raise LeaksimError(f"the folder has no numbered CSV files. {fix}")
    files.sort(key=lambda path: (_numbers_in(names[path]), path.name))
    series = {_series_of(names[path]): path.name for path in files}
    if len(series) > 1:
        flag = ", or choose it with --map csv.files=PATTERN" * (suffixes == _SUFFIXES)
        raise LeaksimError(
            f"it mixes series of files, such as {' and '.join(list(series.values())[:2])}, so the order of "
            f"the traces is unclear. Keep one series in the folder{flag}."
        )
    ends = Counter(_numbers_in(names[path])[-1] for path in files)
    if not pattern and 1 < len(ends) <= _MOST_CHANNELS < min(ends.values()) and suffixes == _SUFFIXES:
        raise LeaksimError(
            f"the last number of {files[0].name} and {files[1].name} may be a channel's. Choose one with "
            f"--map csv.files='*{min(ends)}.*', or take each file as a trace with --map csv.files='*'."
        )
    return files


def _without_turns(files: Sequence[Path]) -> dict[str, str]:
    """A gap in the files' numbers would swap the groups after it. Many gaps mean that they count nothing."""
    steps = np.diff([float((_numbers_in(path.name) or [0])[-1]) for path in files])
    gaps = np.flatnonzero((steps > 0) & (steps % 2 == 0))
    if not len(gaps) or np.mean(steps == 1) < _CONSECUTIVE:
        return {}
    reason = f"a file is missing after {files[gaps[0]].name}, which may swap the groups from there on"
    return {"alternate": f"{reason}. Give --groups a file with a line for each trace"}


def _check_time_bases(files: Sequence[Path], times: NDArray[np.float64]) -> None:
    """`times` is [file, sample]. Those that were rounded too much to rise evenly tell nothing."""
    spans = times[:, -1] - times[:, 0]
    for n in np.flatnonzero(np.abs(spans - spans[0]) > _OTHER_TIME_BASE * spans[0]).tolist():
        if rises_evenly(times[0]) and rises_evenly(times[n]):
            raise LeaksimError(
                f"{files[0].name} and {files[n].name} differ in their sample rate. "
                "Choose one series of files with --map csv.files=PATTERN."
            )


def _series_of(name: str) -> str:
    """Beside another number, that of a channel is part of it, as in C2_00017 and F0017CH2."""
    has_several = len(_numbers_in(name)) > 1
    return re.sub(r"(?<![a-z])(ch?\d)(?!\d)|\d+", r"\1#" if has_several else "#", name)


def _mapped(store: IO[bytes], shape: tuple[int, ...]) -> NDArray[np.float64]:
    if not min(shape):
        raise LeaksimError("it has no rows of numbers.")
    store.flush()
    return np.memmap(store, np.float64, "r", shape=shape)


def _numbers_in(name: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", name)]


def read_values(path: Path) -> Stored:
    """A line for each trace, with a word, hex, or several numbers. Titles are passed over."""
    lines = [line for line in lines_of(path) if line.strip(" \t\n,;") and not line.startswith("#")]
    delimiter = next((mark for mark in ";\t," if lines and mark in lines[-1]), " ")
    rows = [tuple(filter(None, cells_of(line, delimiter))) for line in lines]
    seen = Counter(rows)
    while rows and seen[rows[0]] == 1 and not all(map(_HEX.fullmatch, rows[0])) and not _is_decimal(rows[0]):
        rows.pop(0)
    if len(set(map(len, rows))) != 1:
        raise LeaksimError("it must have a line for each trace, all with the same number of values.")
    cells: NDArray[Any] = np.array(rows)
    # Bytes in hex have two digits each, which a list of decimal bytes all but never has.
    if (
        all(map(_is_decimal, rows))
        and (cells.shape[1] > 1 or "." in rows[0][0])
        and (np.char.str_len(cells) != 2).any()
    ):
        cells = cells.astype(np.float64)
    return in_memory(cells[:, 0] if cells.shape[1] == 1 else cells)


def _is_decimal(cells: Sequence[str]) -> bool:
    return all(re.fullmatch(r"[-+]?(\d{1,3}|\d+\.\d*([eE][-+]?\d+)?)", cell) for cell in cells)
