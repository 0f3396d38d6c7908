"""Finds the columns of a scope's table that hold time or logic levels, and where a segment ends."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from leaksim.base.errors import LeaksimError
from leaksim.traces.formats.csv_table import NumberTable

_TIME = re.compile(
    r"(time|zeit|temps|t|x|x-axis|s|seconds?|sample|point)s?( ?(no\.?|index|number|tags)|_.?s)?"
)
ANALOGUE = re.compile(r"(c|ch|chan|channel) ?[1-8a-h]v?")
_BIT = r"d ?(1[0-5]|\d)"
_DIGITAL = re.compile(
    rf"(\w+[_ ])?{_BIT}(\W+d?\d+)?|(la|pod|port|bus|digital)\b.*|(pod|port|bus|digital)_?\d+"
)
_FEWEST_STEPS = 4
"""Fewer values may rise evenly by chance."""
_GAP = 2.5
"""A step of so many times the largest other one lies between two segments."""
_UNEVEN = 16
_SHORTEST_STANDSTILL = 8
_MOST_COLUMNS = 26
"""Of a scope with all its channels. In a wider table, a time may be that of each trace."""
_BARE_LINES = range(2, 9)
_CORNER = (16, 512)
"""The fewest and most rows and columns whose shape is looked at."""
_CLEAR_SHAPE = 10
_STATE_IT = "give the samples of a segment with --map csv.samples=N."


def time_columns(numbers: NDArray[np.float64], table: NumberTable) -> Sequence[int]:
    """Known by name or, as the first column, by fractions that rise evenly. Each channel may have its own."""
    names = table.names
    if len(names) < 2:
        return []
    times = [n for n, name in enumerate(names) if _TIME.fullmatch(name) and _mostly_rises(numbers[:, n])]
    first = _first_run(numbers[:, 0])
    is_even = rises_evenly(first) and (len(first) == len(numbers) or _mostly_rises(numbers[:, 0]))
    if is_even and (times or table.declared_length or (first != np.rint(first)).any()):
        pairs = range(0, len(names), 2)
        is_paired = not len(names) % 2 and all(rises_evenly(numbers[: len(first), n]) for n in pairs)
        times += pairs if is_paired else [0]
    return sorted(set(times))


def digital_columns(numbers: NDArray[np.float64], table: NumberTable, times: Sequence[int]) -> Sequence[int]:
    """The logic channels of a mixed-signal scope. Without a time or an analogue channel, d0 is a sample."""
    if not times and not any(map(ANALOGUE.fullmatch, table.names)):
        return []
    named = (n for n, name in enumerate(table.names) if _DIGITAL.fullmatch(name))
    return [n for n in named if (numbers[:, n] == np.rint(numbers[:, n])).all()]


def check_for_a_bare_header(numbers: NDArray[np.float64]) -> None:
    """Tektronix can write the record length, the sample interval and more as plain numbers."""
    if numbers.shape[1] > 1 or len(numbers) < 2:
        return
    length, interval = numbers[:2, 0].tolist()
    if length.is_integer() and length > _BARE_LINES[-1] and 0 < interval < 1:
        lines = len(numbers) % int(length)
        if lines in _BARE_LINES and len(numbers) > length:
            raise LeaksimError(
                f"its first {lines} numbers may be a header, which gives a trace {int(length):,} samples. "
                f"If so, add --map csv.skip={lines} --map csv.samples={int(length)}, and otherwise "
                "--map csv.skip=0."
            )


def has_shape_downwards(numbers: NDArray[np.float64]) -> bool:
    """Whether the rows' means differ far more than the columns' do, and not just by drift or by group."""
    corner = np.asarray(numbers[: _CORNER[1], : _CORNER[1]])
    if min(corner.shape) < _CORNER[0]:
        return False
    down, across = corner.mean(axis=1), corner.mean(axis=0)
    noise = (corner - down[:, None] - across).var()
    shape = min(np.diff(down).var(), (down[2:] - down[:-2]).var())
    return bool(shape > _CLEAR_SHAPE * max(across.var(), noise / len(across)))


def segment_length(numbers: NDArray[np.float64], table: NumberTable, times: Sequence[int]) -> int:
    """In rows. Without a sequence, that is all of them."""
    rows, count, length = len(numbers), table.declared_segments, table.declared_length
    runs_down = bool(times) or numbers.shape[1] == 1 or any(map(ANALOGUE.fullmatch, table.names))
    if count and length and count > 1:
        if rows != count * length:
            raise LeaksimError(
                f"its header announces {count:,} segments of {length:,} samples, and it has {rows:,} rows. "
                f"It may be cut short. If not, {_STATE_IT}"
            )
        return length
    if length and runs_down and rows > length and length != numbers.shape[1] - len(times):
        if rows % length:
            raise LeaksimError(
                f"its header gives a trace {length:,} samples, and it has {rows:,} rows. It may be cut "
                f"short. If not, pass over lines with --map csv.skip=N, or {_STATE_IT}"
            )
        return length
    return _by_time(numbers[:, times[0]], numbers.shape[1]) if times and length != rows else rows


def _by_time(times: NDArray[np.float64], columns: int) -> int:
    """Time starts again between segments, or jumps further than it ever does within one, rounded or not."""
    rows, steps = len(times), np.diff(times, append=np.inf)
    sizes = np.where(steps < 0, np.inf, steps)
    for length in (np.flatnonzero(rows % np.arange(2, rows // 2 + 1) == 0) + 2).tolist():
        between, within = sizes[length - 1 :: length].min(), sizes.reshape(-1, length)[:, :-1].max()
        if within and between > _GAP * within:
            return length
        if between and not within and length >= _SHORTEST_STANDSTILL:
            raise LeaksimError(
                f"its time moves only every {length:,} rows, so these may be segments. If so, add "
                f"--map csv.samples={length}, and otherwise --map csv.samples={rows}."
            )
    if (steps < 0).any():
        raise LeaksimError(
            "its time starts again, as in a sequence, but the segments differ in length. It may be cut "
            f"short. If not, {_STATE_IT}"
        )
    if columns <= _MOST_COLUMNS and _jumps(steps[:-1]):
        raise LeaksimError(
            f"its time jumps, as in a sequence, but shows no one length of segment. So {_STATE_IT}"
        )
    return rows


def _jumps(steps: NDArray[np.float64]) -> bool:
    """Rounding makes steps too, but then time stands still for as long as they are worth."""
    moves = np.flatnonzero(steps)
    paces = steps[moves] / np.diff(moves, prepend=-1)
    return len(moves) > _FEWEST_STEPS and bool(paces[1:].max() > _UNEVEN * np.median(paces))


def rises_evenly(values: NDArray[np.float64]) -> bool:
    """Times are often rounded, so neighbours may be equal."""
    steps = np.diff(values)
    if len(steps) < _FEWEST_STEPS or (steps < 0).any() or not steps.any():
        return False
    line = np.linspace(values[0], values[-1], len(values))
    return bool(np.abs(values - line).max() <= (values[-1] - values[0]) / 50)


def _first_run(values: NDArray[np.float64]) -> NDArray[np.float64]:
    falls = np.flatnonzero(np.diff(values) < 0)
    return values[: falls[0] + 1] if len(falls) else values


def _mostly_rises(values: NDArray[np.float64]) -> bool:
    """In a sequence, time starts again with each segment."""
    steps = np.diff(values)
    return bool((steps > 0).sum() >= max(_FEWEST_STEPS * (steps < 0).sum(), 1))
