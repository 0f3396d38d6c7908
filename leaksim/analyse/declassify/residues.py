"""Tests what is left of each hit once the known part is taken out."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from leaksim.analyse.declassify.stripping import Stripping
from leaksim.analyse.stats.welch import Moments, welch
from leaksim.base.arrays import Floats, Words
from leaksim.base.gf2 import Flags, weights
from leaksim.results.records import Probe
from leaksim.simulate.execute.replay import Column


class Stripper(NamedTuple):
    stripping: Callable[[Sequence[Probe], Flags], Stripping | None]
    unknown: Mapping[Probe, Words | None]


@dataclass(slots=True)
class _Residue:
    column: int
    stripping: Stripping | None = None
    is_whole: bool = True


class Residues:
    """A combination learns what is known from the first traces that have it. A single probe does from all.

    A rare exception can show in the mean of one probe, but not among the products of masked ones.
    """

    def __init__(self, hits: Mapping[int, Sequence[Probe]], order: int) -> None:
        self.hits = dict(hits)
        """Those of which something may be known."""
        self._order = order
        self._residues = {index: _Residue(column) for column, index in enumerate(hits)}
        self._sums = Moments(len(hits)), Moments(len(hits))

    @property
    def is_learning(self) -> bool:
        return any(self._residues[index].stripping is None for index in self.hits)

    def add(
        self, sampled: Mapping[Probe, Column], groups: Sequence[Flags], stripper: Callable[[], Stripper]
    ) -> None:
        """Many probes of a model see the same value, so equal hits are worked out once."""
        stripper, numbers = cache(stripper), dict[bytes, int]()
        contents = {
            probe: numbers.setdefault(b"".join(a.tobytes() for a in (c.present, c.new, c.old)), len(numbers))
            for probe, c in sampled.items()
        }
        alike: dict[object, list[int]] = {}
        for index, probes in self.hits.items():
            if all(probe in sampled for probe in probes):
                stripping = self._residues[index].stripping
                how = id(stripping) if stripping else tuple(_bytes(stripper().unknown[p]) for p in probes)
                alike.setdefault((*(contents[probe] for probe in probes), how), []).append(index)
        for indices in alike.values():
            probes, residues = self.hits[indices[0]], [self._residues[index] for index in indices]
            present = reduce(np.logical_and, (sampled[probe].present for probe in probes))
            if not (stripping := residues[0].stripping or stripper().stripping(probes, present)):
                for index in indices:
                    del self.hits[index]
                continue
            rest = stripping([sampled[probe] for probe in probes])
            is_whole = stripping.is_whole or not any(words.any() for words in rest)
            samples = _samples(rest, [present & group for group in groups])
            for residue in residues:
                residue.is_whole &= is_whole
                residue.stripping = stripping if self._order > 1 and present.any() else residue.stripping
            columns = np.array([residue.column for residue in residues])
            for moments, group in zip(self._sums, samples, strict=True):
                moments.add_alike(columns, group)

    def passing(self, threshold: float) -> list[int]:
        """A group with too few samples clears nothing."""
        is_sampled = np.minimum(*(moments.counts for moments in self._sums)) > 1
        passes = is_sampled & (np.abs(welch([self._sums]).t()[0]) <= threshold)
        return [index for index in self.hits if passes[self._residues[index].column]]

    def whole(self) -> list[int]:
        return [index for index in self.hits if self._residues[index].is_whole]


def _bytes(mask: Words | None) -> bytes | None:
    return None if mask is None else mask.tobytes()


def _samples(points: Sequence[Words], groups: Sequence[Flags]) -> Sequence[Floats]:
    """Each group's weights, or the centred product of several."""
    each, samples = [weights(words) for words in points], []
    for group in groups:
        factors = [point[group].astype(np.float64) for point in each]
        if len(points) > 1 and group.any():
            factors = [factor - factor.sum() / len(factor) for factor in factors]
        samples.append(reduce(np.multiply, factors))
    return samples
