"""Confirmed statistics, as arrays, since an unmasked cipher has millions of them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import NDArray

from leaksim.base._native import probe_key
from leaksim.base.arrays import Keys, hashed
from leaksim.results.records import Probe

PROBE, STEP, ADDRESS, EVENT, SOURCE = range(5)
"""The fields of a point."""


@dataclass(frozen=True, slots=True)
class Leaks:
    points: Keys
    """[leak, point in the order of time, field]"""
    t: NDArray[np.float64]
    means: NDArray[np.float64]
    """[leak, (fixed, random)]"""
    classes: NDArray[np.int64]
    secrets: NDArray[np.uint8]
    """[leak, secret]: how sure it is that the secret changes the statistic. From 0, no sign, to 2.

    Hits that wait for more traces have 1 for each secret that is still in question.
    """

    def __len__(self) -> int:
        return len(self.t)

    @property
    def code(self) -> Keys:
        """Equal for the leaks whose points are the same events of the same instructions."""
        points = self.points[:, :, ADDRESS:]
        return hashed(points.reshape(len(self), points.shape[1] * points.shape[2]))

    @property
    def question(self) -> Keys:
        """Equal for the hits of the same code that have the same secrets in question."""
        return hashed(np.column_stack((self.code, np.packbits(self.secrets, axis=1).astype(np.uint64))))

    def select(self, chosen: NDArray[np.intp] | NDArray[np.bool_]) -> Leaks:
        return Leaks(*(getattr(self, field.name)[chosen] for field in fields(self)))

    def folded(self) -> Leaks:
        """Keeps the strongest of the leaks of the same code, with the secrets of them all."""
        if not len(self):
            return self
        order, code = self._ranked(self.code)
        starts = np.flatnonzero(np.r_[True, code[1:] != code[:-1]])
        return replace(self.select(order[starts]), secrets=np.maximum.reduceat(self.secrets[order], starts))

    def strongest(self, count: int) -> Leaks:
        """Keeps so many of the hits of the same question."""
        order, question = self._ranked(self.question)
        is_kept = np.ones(len(order), np.bool_)
        is_kept[count:] = question[count:] != question[:-count]
        return self.select(order[is_kept])

    def _ranked(self, keys: Keys) -> tuple[NDArray[np.intp], Keys]:
        """An order by key and then by strength, and the keys in that order."""
        # Ties are broken by identity, so that the order of discovery never shows.
        order = np.lexsort((hashed(self.points[:, :, PROBE]), self.classes, -np.abs(self.t), keys))
        return order, keys[order]


def as_points(probes: Iterable[Probe]) -> Keys:
    """[probe, field]"""
    rows = [(probe_key(p.step, p.event, p.source), p.step, p.address, p.event, p.source) for p in probes]
    return np.array(rows, np.uint64).reshape(-1, 5)


def joined(parts: Sequence[Leaks]) -> Leaks:
    return Leaks(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Leaks)))


def merged(parts: Sequence[Leaks]) -> Leaks:
    return joined(parts).folded()


def combination_keys(probes: Keys) -> Keys:
    """One key per row of probe keys, whatever their order. A single probe keeps its own."""
    return probes[:, 0].copy() if probes.shape[1] == 1 else hashed(np.sort(probes, axis=1))
