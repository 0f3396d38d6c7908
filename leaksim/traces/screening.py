"""Notices what equipment does to traces: blank, repeated and over-range ones, and clipping.

Each can make a leak or hide one. Spoilt traces are left out, and clipped samples decide no verdict.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leaksim.base.arrays import Floats, Keys
from leaksim.base.errors import LeaksimError
from leaksim.base.wording import counted
from leaksim.traces import layout
from leaksim.traces.arrays import Stored
from leaksim.traces.groups import groups_of
from leaksim.traces.read import TraceFile
from leaksim.traces.saturation import saturation

Mask = NDArray[np.bool_]

_PILOT_TRACES = (64, 2048)
_PILOT_VALUES = 1 << 21
_FEWEST_SAMPLES = 4
"""Shorter traces are flat by chance."""
_FEWEST_FOR_A_SPREAD = 16
_QUIET, _QUIET_GAP = 4, 2.5
"""How many times less than its group's traces a blank one varies, and than the quietest of the others."""
_MANY_LEVELS = 0.25
"""Where such a share of all values is distinct, there is noise."""
_SMALLEST_GROUP = 16
_MISSED_CHANGES = 12
"""Where so many values are due and none comes, that is no chance."""
_BY_CHANCE = 1e-3
_OVER_RANGE = 10
"""Times the span of the usual values."""
_ABSURD = 1e30
"""Scopes write 9.9e37 for a sample that is out of range."""
_COMMON_IN_A_GROUP = 0.25
_CLIPPED_SHARE = 0.01
_PILE_UP = 3
"""How many times as often as its neighbour the last level must occur."""
_LOW_PILE, _BEYOND_CHANCE = 1.2, 4.5
_FEWEST_LEVELS = 16


@dataclass(frozen=True, slots=True)
class Screening:
    file: TraceFile
    """Without the spoilt traces, unless all are."""
    spoilt: Mapping[str, NDArray[np.intp]]
    """The numbers of those traces, by fault: `blank`, `repeated` or `over-range`."""
    clipped: Mask
    """[sample]: whether it often sits at an end of the scope's range."""
    is_flat: bool = False
    """Whether no trace shows anything."""
    is_soft: bool = False
    """Whether only the shape of their values tells that those samples clip."""
    doubtful: tuple[int, ...] = ()
    """The samples whose leak may come from slight clipping."""

    @property
    def unusable(self) -> Mask:
        """[sample]: whether a difference there can decide no verdict."""
        return self.clipped | self.is_flat

    @property
    def warnings(self) -> tuple[str, ...]:
        notes = [
            f"{counted(len(numbers), f'{fault} trace')}, first number {numbers[0]:,} (counting from 0), "
            "left out of the tests."
            for fault, numbers in self.spoilt.items()
        ]
        if self.is_flat:
            notes.append("every trace is blank or over range. Check the probe, the trigger and the gain.")
        if self.clipped.any():
            notes.append(
                f"the capture {'seems to clip, softly or before a filter,' if self.is_soft else 'clips'} in "
                f"{self.clipped.sum():,} of {counted(len(self.clipped), 'sample')}, first in sample "
                f"{int(self.clipped.argmax()):,}. That mixes shares, and can make a leak or hide one. "
                "Lower the gain, and capture again."
            )
        elif self.doubtful:
            places = counted(len(self.doubtful), "skewed sample")
            notes.append(
                f"soft or filtered clipping could make the leak in {places}, first in sample "
                f"{self.doubtful[0]:,}. A real leak stays when you lower the gain."
            )
        return tuple(notes)

    @property
    def doubt(self) -> str | None:
        """Why a pass would mean nothing. Leaving out blank and repeated traces biases no test."""
        if self.is_flat:
            return "flat traces prove nothing."
        if self.clipped.any():
            return "no sample leaks that is free of clipping, and clipped ones prove nothing either way."
        if "over-range" in self.spoilt:
            return "nothing leaks, but the over-range traces may have. Capture with a wider range."
        return None


def screen(file: TraceFile) -> Screening:
    """A simulation's flat, equal and extreme traces are no faults."""
    sound = Screening(file, {}, np.zeros(file.samples, np.bool_))
    if _is_exact(file):
        return sound
    groups = np.zeros(file.count, np.intp)
    with suppress(LeaksimError):  # those that need groups say what is wrong with them
        known = groups_of(file)
        groups = 2 * known.classes.astype(np.intp) + known.fixed
    pilot, numbers = _pilot(file)
    if len(pilot) < 2:
        return replace(sound, is_flat=file.count > 1)
    low, high = np.quantile(pilot, [0.1, 0.9], axis=0, method="nearest")
    span = float(high.max() - low.min()) or np.inf
    bounds = low.min() - _OVER_RANGE * span, high.max() + _OVER_RANGE * span
    is_noisy = _is_noisy(pilot, groups[numbers])

    least, most, spreads, halves = _summaries(file)
    absurd = np.maximum(-least, most) > _ABSURD
    far = (least < bounds[0]) | (most > bounds[1])
    # What a whole group does is a leak, however far it lies from the others.
    far &= (np.bincount(groups, far) < _COMMON_IN_A_GROUP * np.bincount(groups))[groups]
    faults = {"over-range": absurd | far & is_noisy}
    if is_noisy and file.samples >= _FEWEST_SAMPLES:
        # Coarse levels leave some short traces flat by chance.
        flat = file.count * np.mean(pilot[:, 1:] == pilot[:, :-1]) ** (file.samples - 1)
        faults["blank"] = (least == most) & ~absurd & (flat < _BY_CHANCE)
        if file.samples >= _FEWEST_FOR_A_SPREAD and file.address is None:
            faults["blank"] |= _quiet(spreads, groups, (least < most) & ~faults["over-range"])
        faults["over-range"] &= ~faults["blank"]
    if is_noisy and file.samples > 1:
        faults["repeated"] = _repeats(halves, ~np.any(list(faults.values()), axis=0))
    kept = ~np.any(list(faults.values()), axis=0)
    if not kept.any():
        raise LeaksimError(f"every trace of {file.path} is blank or over range. Capture again.")
    usable = file if kept.all() else _only(file, np.flatnonzero(kept))
    rails = least[kept].min(), most[kept].max()
    clipped = _clipped(usable, rails) if is_noisy else sound.clipped
    spoilt = {fault: np.flatnonzero(at) for fault, at in faults.items() if at.any()}
    # Synthetic traces pass through no amplifier.
    if is_noisy and not clipped.any() and not usable.is_synthetic and kept[numbers].any():
        soft = saturation(_chunks(usable), groups[kept], pilot[kept[numbers]])
        doubtful = tuple(np.flatnonzero(soft.doubtful).tolist())
        return Screening(usable, spoilt, soft.pressed, is_soft=True, doubtful=doubtful)
    return Screening(usable, spoilt, clipped)


def faults_in(file: TraceFile) -> tuple[str, ...]:
    """For a capture that was just made, and is kept whatever is wrong with it."""
    try:
        return screen(file).warnings
    except LeaksimError as error:
        return (str(error),)


def _is_exact(file: TraceFile) -> bool:
    """Whether it holds the toggles of an RTL simulation, or synthetic traces without noise."""
    toggles = (stored for name, stored in file.arrays.items() if name.startswith(layout.TOGGLES))
    if any(stored.shape == (file.count, file.samples) for stored in toggles):
        return True
    if file.address is None or not file.description:
        return False
    return not file.description.details.get("synthesis", {}).get("noise")


def _chunks(file: TraceFile) -> Iterator[tuple[int, Floats]]:
    for start, stop in file.chunks():
        yield start, file.read(layout.TRACES, start, stop).astype(np.float64)


def _pilot(file: TraceFile) -> tuple[Floats, NDArray[np.intp]]:
    """The first traces that are neither flat nor absurd, and their numbers."""
    wanted = int(np.clip(_PILOT_VALUES // file.samples, *_PILOT_TRACES))
    parts, numbers = [], []
    for start, traces in _chunks(file):
        is_usable = (np.ptp(traces, axis=1) > 0) | (file.samples < _FEWEST_SAMPLES)
        rows = np.flatnonzero(is_usable & (np.abs(traces).max(axis=1) <= _ABSURD))[:wanted]
        parts.append(traces[rows])
        numbers.append(start + rows)
        if not (wanted := wanted - len(rows)):
            break
    return np.concatenate(parts), np.concatenate(numbers)


def _is_noisy(pilot: Floats, groups: NDArray[np.intp]) -> bool:
    """Without noise there are few levels, and a group has samples that never change, short of clipping."""
    levels = np.unique(pilot)
    if len(levels) > max(_MANY_LEVELS * len(np.unique(_hashes(pilot))) * pilot.shape[1], pilot.shape[1]):
        return True
    for group in np.flatnonzero(np.bincount(groups) >= _SMALLEST_GROUP):
        traces = pilot[groups == group]
        is_inside = (traces[0] > levels[0]) & (traces[0] < levels[-1])
        # Padding is the same in every group, and noise far below one level misses some groups by chance.
        is_missed = (pilot != traces[0]).mean(axis=0) * len(traces) > _MISSED_CHANGES
        if ((np.ptp(traces, axis=0) == 0) & is_missed & is_inside).any():
            return False
    # Nor does noise leave a fixed group at exactly 0, with nothing near.
    return len(levels) > 2 and not _is_isolated(pilot, levels, groups)


def _is_isolated(pilot: Floats, levels: Floats, groups: NDArray[np.intp]) -> bool:
    """Whether a group often has the lowest or highest level in a sample that otherwise stays away from it."""
    for rail in levels[0], levels[-1]:
        distance = np.abs(pilot - rail)
        share = np.max([(distance[groups == group] == 0).mean(axis=0) for group in np.unique(groups)], axis=0)
        is_often = (share > _COMMON_IN_A_GROUP) & ((distance == 0).mean(axis=0) > _CLIPPED_SHARE)
        columns = distance[:, is_often & distance.any(axis=0)]
        away = np.where(columns > 0, columns, np.nan)
        spread = np.nanmax(away, axis=0, initial=0) - (nearest := np.nanmin(away, axis=0, initial=np.inf))
        is_apart = (nearest > spread / 8) & (nearest > 2 * np.diff(levels).min())
        if (is_apart & ((columns > 0).sum(axis=0) >= len(pilot) / 4)).any():
            return True
    return False


def _hashes(traces: Floats) -> Keys:
    bits = np.ascontiguousarray(traces).view(np.uint64)
    factors = np.random.default_rng(0).integers(0, 1 << 63, traces.shape[1], np.uint64) * 2 + 1
    # Whole numbers differ in their high bits alone.
    hashes: Keys = (bits ^ bits >> np.uint64(32)) @ factors.astype(np.uint64)
    return hashes


def _summaries(file: TraceFile) -> tuple[Floats, Floats, Floats, Keys]:
    """Each trace's least and largest sample, its spread, and [half, trace]: a hash of each half."""
    extremes, halves = np.empty((3, file.count)), np.empty((2, file.count), np.uint64)
    for start, traces in _chunks(file):
        rows = slice(start, start + len(traces))
        extremes[:, rows] = traces.min(axis=1), traces.max(axis=1), traces.clip(-_ABSURD, _ABSURD).std(axis=1)
        halves[:, rows] = [_hashes(half) for half in np.array_split(traces, 2, axis=1)]
    return extremes[0], extremes[1], extremes[2], halves


def _quiet(spreads: Floats, groups: NDArray[np.intp], among: Mask) -> Mask:
    """Traces with the scope's noise and no signal, as after a missed trigger. They stand apart in a group."""
    quiet = np.zeros(len(spreads), np.bool_)
    for group in np.flatnonzero(np.bincount(groups[among]) >= _SMALLEST_GROUP):
        members = among & (groups == group)
        low = members & (spreads < np.quantile(spreads[members], 0.75, method="lower") / _QUIET)
        if low.any() and _QUIET_GAP * spreads[low].max() < spreads[members & ~low].min():
            quiet |= low
    return quiet


def _repeats(halves: Keys, among: Mask) -> Mask:
    """All but the first of equal traces. Where chance makes some equal, it makes many more equal by half."""
    first, second = halves[:, among]
    _, originals = np.unique(first * np.uint64(3) + second, return_index=True)
    repeats = among.copy()
    repeats[np.flatnonzero(among)[originals]] = False
    told_by_a_half = max(len(np.unique(first)), len(np.unique(second)))
    return repeats & (len(originals) - told_by_a_half <= _BY_CHANCE * np.count_nonzero(repeats))


def _clipped(file: TraceFile, rails: tuple[float, float]) -> Mask:
    """The tail of a distribution thins out towards its end. That of a clipped one piles up there."""
    at_rail, beside, further = np.zeros((3, 2, file.samples), np.intp)
    neighbours, levels = np.array([np.inf, np.inf]), 0
    for _, traces in _chunks(file):
        levels = levels if levels >= _FEWEST_LEVELS else max(levels, len(np.unique(traces[:256])))
        for side, rail in enumerate(rails):
            distance = np.abs(traces - rail)
            at_rail[side] += (distance == 0).sum(axis=0)
            nearest = distance.min(where=distance > 0, initial=np.inf)
            if nearest < neighbours[side]:
                neighbours[side], beside[side], further[side] = nearest, 0, 0
            beside[side] += (distance == neighbours[side]).sum(axis=0)
            further[side] += (np.rint(distance / neighbours[side]) == 2).sum(axis=0)
    is_often = at_rail >= max(_CLIPPED_SHARE * file.count, 4)
    is_piled = at_rail > _PILE_UP * beside + _PILE_UP * np.sqrt(beside)
    # Noise skips no level, as a simulated weight that is always even does.
    is_one_level = neighbours[:, None] * _FEWEST_LEVELS <= rails[1] - rails[0]
    is_piled &= ~(is_one_level & (beside == 0) & (further >= _MISSED_CHANGES))
    # A sample that is always 0 may be padding or an idle cycle, unless others reach 0 only at times.
    is_idle = (at_rail == file.count) & (np.array(rails) == 0)[:, None]
    is_rail = (is_often & is_piled & ~is_idle).any(axis=1, keepdims=True)
    # Where the noise spans few levels a pile is low, but it still rises from a tail that falls.
    is_tail = is_often & (2 * at_rail < file.count) & (beside > 0) & (further > beside / 2)
    last, second, third = ((each * is_tail).sum(axis=1, keepdims=True) for each in (at_rail, beside, further))
    is_rail |= (third > second) & (last > _LOW_PILE * second + _BEYOND_CHANCE * np.sqrt(last + second))
    clipped: Mask = (is_often & is_rail).any(axis=0) & (levels >= _FEWEST_LEVELS)
    return clipped


def _only(file: TraceFile, kept: NDArray[np.intp]) -> TraceFile:
    def narrowed(stored: Stored) -> Stored:
        def read(start: int, stop: int) -> NDArray[Any]:
            rows = kept[start:stop]
            # Many spoilt traces may lie between two good ones, and must not come into memory.
            runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1) if len(rows) else []
            parts = [stored.read(int(run[0]), int(run[-1]) + 1) for run in runs]
            return np.concatenate(parts) if parts else stored.read(0, 0)

        return Stored((len(kept), *stored.shape[1:]), stored.dtype, read)

    return replace(file, arrays={name: narrowed(stored) for name, stored in file.arrays.items()})
