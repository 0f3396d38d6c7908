"""TVLA on a trace file: Welch's t between a fixed and a random group, sample by sample."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from leaksim.analyse.stats import thresholds
from leaksim.analyse.stats.welch import Moments, t_as_rare_as, welch
from leaksim.base.arrays import Floats
from leaksim.base.errors import LeaksimError
from leaksim.base.options import MAX_ORDER, OnProgress, Progress
from leaksim.results.records import Verdict
from leaksim.traces import layout
from leaksim.traces.groups import Groups, groups_of
from leaksim.traces.layout import Listed
from leaksim.traces.read import TraceFile
from leaksim.traces.screening import screen
from leaksim.traces.slips import slipped_sample

_MOST_PEAKS = 10
_PEAK_WIDTH = 4
"""In samples, where no address tells one peak from the next."""
_SMALLEST_GROUP = {1: 10, 2: thresholds.ENOUGH_SAMPLES, 3: thresholds.ENOUGH_SAMPLES}


@dataclass(frozen=True, slots=True)
class Peak:
    sample: int
    order: int
    input_class: int
    t: float
    address: int | None
    """Where the timing varies, the instruction that most traces have there."""
    instruction: Listed | None


@dataclass(frozen=True, slots=True)
class Assessment:
    path: Path
    is_synthetic: bool
    labels: tuple[str, ...]
    sizes: tuple[tuple[int, int], ...]
    """The fixed and the random traces of each class."""
    t: Floats
    """[order - 1, class, sample]: fixed minus random, and 0 for a class with too few traces."""
    threshold: float
    chance: float
    """The |t| that a clean file stays below in 99 of 100 cases, given how many samples it has."""
    peaks: tuple[Peak, ...]
    """The strongest, one for each instruction."""
    verdict: Verdict
    doubts: tuple[str, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...] = ()
    """Of spoilt traces and clipping."""

    @property
    def samples_above(self) -> int:
        return int(np.count_nonzero((np.abs(self.t) > self.threshold).any(axis=(0, 1))))


def assess(
    file: TraceFile, order: int = 1, threshold: float | None = None, progress: OnProgress | None = None
) -> Assessment:
    """Tests each order up to `order` in one pass.

    Without a threshold, a peak between 4.5 and what chance gives over so many samples is inconclusive.
    """
    if not 1 <= order <= MAX_ORDER:
        raise LeaksimError(f"the order must be from 1 to {MAX_ORDER}, not {order}.")
    if threshold is not None and not 0 < threshold < math.inf:
        raise LeaksimError(f"the threshold must be above 0, not {threshold}.")
    screening = screen(file)
    file = screening.file
    groups = groups_of(file)
    moments = _moments(file, groups, order, progress or (lambda _: None))
    sizes = tuple((moments[2 * n].count, moments[2 * n + 1].count) for n in range(len(groups.labels)))
    t = np.zeros((order, len(sizes), file.samples))
    tested = [
        (k, n) for k in range(order) for n, size in enumerate(sizes) if min(size) >= _SMALLEST_GROUP[k + 1]
    ]
    for k, n in tested:
        t[k, n] = welch([moments[2 * n : 2 * n + 2]], k + 1).t()[0]

    freedom = min((min(sizes[n]) for _, n in tested), default=2) - 1
    chance = t_as_rare_as(thresholds.screening_threshold(int(np.count_nonzero(t))), freedom)
    limit, largest = threshold or thresholds.TVLA_THRESHOLD, float(np.abs(t).max())
    leaking = np.abs(t[..., ~screening.unusable]).max(initial=0) > (threshold or max(limit, chance))
    doubts = []
    if screening.doubt and not leaking:
        doubts.append(screening.doubt)
    elif largest > limit and not leaking:
        doubts.append(
            f"|t| reaches {largest:.2f}, but among so many samples chance alone reaches {chance:.2f}. "
            f"Repeat with more traces, or allow for that with --threshold {math.ceil(chance * 10) / 10}."
        )
    fewest, needed = min(min(size) for size in sizes if any(size)), thresholds.FEWEST_TRACES[order]
    if fewest < needed:
        doubts.append(f"a group has {fewest:,} traces, and a pass at order {order} needs {needed:,} in each.")
    elif not largest:
        doubts.append("no sample differs between any two traces. Check the probe and the model.")
    if layout.ADDRESS in file.arrays:
        doubts.append("the timing varies between traces, which can hide a leak. 'leaksim run' aligns them.")
    if not leaking and not doubts and len(sizes) == 1:
        variances = np.array([each.central(2) for each in moments])
        if (sample := slipped_sample(file, groups.fixed, variances)) is not None:
            doubts.append(
                f"the groups differ in sample {sample:,} within parts of the file, and that cancels out. "
                "If they take turns, a lost trace may have swapped them. Give --groups each trace's input."
            )
    verdict = Verdict.LEAKING if leaking else Verdict.INCONCLUSIVE if doubts else Verdict.CLEAN
    return Assessment(
        file.path,
        file.is_synthetic,
        groups.labels,
        sizes,
        t,
        limit,
        chance,
        _peaks(file, t),
        verdict,
        tuple(doubts),
        _notes(sizes, order, limit if verdict is Verdict.CLEAN else None),
        screening.warnings,
    )


def _moments(file: TraceFile, groups: Groups, order: int, progress: OnProgress) -> list[Moments]:
    """The fixed group of class n is number 2n, and its random group follows."""
    moments = [Moments(file.samples, order) for _ in range(2 * len(groups.labels))]
    for start, stop in file.chunks():
        progress(Progress("t-test", start / file.count))
        traces = file.read(layout.TRACES, start, stop)
        numbers = 2 * groups.classes[start:stop].astype(np.intp) + ~groups.fixed[start:stop]
        for number in np.unique(numbers).tolist():
            moments[number].add(traces[numbers == number])
    return moments


def _notes(sizes: Sequence[tuple[int, int]], order: int, passed_at: float | None) -> tuple[str, ...]:
    notes = []
    if passed_at:
        error = max(math.sqrt(1 / fixed + 1 / random) for fixed, random in sizes if fixed)
        reach = (passed_at + NormalDist().inv_cdf(0.99)) * error
        notes.append(f"means that differ by {reach:.2g} standard deviations would show in 99% of files.")
    if missing := sum(not any(size) for size in sizes):
        notes.append(f"{missing} of the {len(sizes)} classes have no traces in this file.")
    if order > 1:
        notes.append(
            "higher orders look at one sample at a time, and miss shares that leak in different ones."
        )
    return tuple(notes)


def _peaks(file: TraceFile, t: Floats) -> tuple[Peak, ...]:
    flat = t.reshape(-1, file.samples)
    strongest = np.abs(flat).argmax(axis=0)
    heights = np.abs(flat).max(axis=0)
    samples: list[int] = []
    for _ in range(_MOST_PEAKS):
        if not heights[sample := int(heights.argmax())]:
            break
        samples.append(sample)
        if file.address is not None:
            heights[file.address == file.address[sample]] = 0
        else:
            heights[max(sample - _PEAK_WIDTH + 1, 0) : sample + _PEAK_WIDTH] = 0
    listing: Mapping[int, Listed] = file.description.instructions if file.description else {}
    peaks = []
    for sample, address in zip(samples, _addresses(file, samples), strict=True):
        order, input_class = divmod(int(strongest[sample]), t.shape[1])
        instruction = None if address is None else listing.get(address)
        peaks.append(
            Peak(sample, order + 1, input_class, float(t[order, input_class, sample]), address, instruction)
        )
    return tuple(peaks)


def _addresses(file: TraceFile, samples: Sequence[int]) -> list[int | None]:
    if file.address is not None:
        return [int(file.address[sample]) for sample in samples]
    if layout.ADDRESS not in file.arrays:
        return [None for _ in samples]
    rows: NDArray[np.uint32] = file.read(layout.ADDRESS, *next(file.chunks()))[:, samples]
    counts = (Counter(column[column != layout.PADDING].tolist()) for column in rows.T)
    return [max(count, key=count.__getitem__, default=None) for count in counts]
