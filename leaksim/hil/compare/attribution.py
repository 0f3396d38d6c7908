"""Says which instructions' values account for a leak of the board, which need not be those that run then."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from leaksim.hil.compare.arrays import Floats, Mask
from leaksim.hil.compare.measure import Effect, Measurement
from leaksim.hil.compare.placing import Placing
from leaksim.hil.compare.points_of_interest import NO_STEP, PointOfInterest

_SURE_PART = 0.2
_SOLID_PART = 0.1
_SOLID_WEIGHT = 0.4
"""Of the largest weight. A fainter source may be a tail, or stand in for a component that no model has."""
_MISFIT = 0.35
"""Of a predicted difference: weights are one for all instructions, and edges are exact to a sample."""


@dataclass(frozen=True, slots=True)
class Seen:
    """A point of interest, in its place."""

    point: PointOfInterest
    channel: str
    steps: tuple[int, ...]
    """Those that may run then, the likeliest first."""
    is_parted: bool
    """Whether it lies after paths part that are not followed."""
    shares: dict[int, Floats]
    """By address, [row]: the difference that the instruction's values make here, as the masks weigh them."""
    solid: dict[int, Floats]
    """The same, from the sources that the board surely has."""

    def share_of(self, addresses: Iterable[int]) -> Floats:
        shares = (self.shares[address] for address in addresses if address in self.shares)
        return sum(shares, np.zeros_like(self.point.difference))

    def is_beyond(self, addresses: Iterable[int], threshold: float) -> Mask:
        """[row]: whether it leaks more than these instructions account for."""
        share = self.share_of(addresses)
        rest = np.abs(self.point.difference - share)
        is_negligible = np.abs(share) < _MISFIT * np.abs(self.point.difference)
        return is_negligible | (rest > _MISFIT * np.abs(share) + threshold * self.point.error / 2)

    def is_due(self, addresses: Collection[int], threshold: float, least: float) -> Mask:
        """[row]: whether their values are strong enough to show, and the board has that much more.

        They must make the `least` part of the difference, or a small one through solid sources.
        """
        share, difference = self.share_of(addresses), self.point.difference
        rest = difference - self.share_of(self.shares.keys() - addresses)
        solid = sum(self.solid.get(address, 0) for address in addresses)
        is_large = (np.abs(share) > least * np.abs(difference)) | (
            np.abs(solid) > _SOLID_PART * np.abs(difference)
        )
        is_strong = is_large & (np.abs(share) > threshold * self.point.error)
        return np.asarray(is_strong & (rest * share > share**2 / 2))

    def culprits(self, threshold: float) -> list[int]:
        """The instructions that make a good or a sure part of its strongest difference, the largest first."""
        row = self.point.classes[0]
        parts = {address: share[row] / self.point.difference[row] for address, share in self.shares.items()}
        found = (a for a in parts if parts[a] > _MISFIT or self.is_due([a], threshold, _SURE_PART)[row])
        return sorted(found, key=lambda address: -parts[address])


class Attribution:
    def __init__(self, placing: Placing, measured: Measurement) -> None:
        assert placing.alignment.table is not None
        self._route, self._table, self._measured = placing.route, placing.alignment.table, measured
        self.is_fitted = placing.sources is not None
        self._solid_weight = _SOLID_WEIGHT * max(
            (abs(effect.weight) for effect in measured.effects), default=0
        )
        self.seen = [
            self._placed(point, name) for name, points in measured.points.items() for point in points
        ]
        self._showing: defaultdict[int, list[tuple[Effect, int, int]]] = defaultdict(list)
        addresses = self._route.addresses.tolist()
        for effect in measured.effects:
            for now, origins in effect.shown.items():
                for origin in origins:
                    self._showing[addresses[origin]].append((effect, origin, now))

    def runs(
        self, addresses: Collection[int], component: str | None = None
    ) -> Iterator[tuple[Effect, int, int]]:
        """For each value that these instructions bring: its effect, its step, and the step where it shows."""
        for address in addresses:
            yield from (
                run
                for run in self._showing[address]
                if component is None or (run[0].component == component and run[0].is_main)
            )

    def candidates(self, start: int, stop: int, step: int) -> list[int]:
        """The steps that may run in a slot, the likeliest first."""
        table = self._table
        steps = [] if step == NO_STEP else [step]
        if not steps or not table.anchored[step]:
            # A sample or two of overlap is rounding.
            overlap = np.minimum(table.latest, stop) - np.maximum(table.earliest, start)
            possible = np.flatnonzero(2 * overlap > min(stop - start, table.samples_per_cycle))
            distance = np.maximum(table.start[possible] - stop + 1.5, start + 1 - table.stop[possible])
            steps += possible[np.argsort(distance, kind="stable")].tolist()
        return list(dict.fromkeys(steps))

    def _placed(self, point: PointOfInterest, channel: str) -> Seen:
        table = self._table
        is_late = table.captured[-1] and point.start >= table.start[-1] + table.width
        is_parted = bool(self._route.parts and is_late)
        steps = [] if is_parted else self.candidates(point.start, point.stop, point.step)
        shares, solid = dict[int, Floats](), dict[int, Floats]()
        scale = table.samples_per_cycle / (point.stop - point.start)
        for effect in self._measured.effects:
            for origin in effect.shown.get(point.step, ()) if effect.weight and steps else ():
                address = int(self._route.addresses[origin])
                share = scale * effect.weight * effect.differences[point.step, origin]
                shares[address] = shares.get(address, 0) + share
                if abs(effect.weight) > self._solid_weight:
                    solid[address] = solid.get(address, 0) + share
        return Seen(point, channel, tuple(steps), is_parted, shares, solid)
