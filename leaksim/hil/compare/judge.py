"""Sets the first-order findings of a run against the leaks of a board."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from leaksim.analyse.stats.thresholds import detectable_difference
from leaksim.hil.compare.arrays import Floats, Mask
from leaksim.hil.compare.attribution import Attribution, Seen
from leaksim.hil.compare.measure import Measurement
from leaksim.hil.compare.placing import Placing
from leaksim.hil.compare.records import BoardLeak, Judged, Sighting, Status
from leaksim.results.records import Finding, Site
from leaksim.simulate.execute.sites import site_of
from leaksim.simulate.leak.model import CONTROL_FLOW

_MOST_RIVALS = 8
_OWN_PART = 0.25
"""Of a difference, from which an instruction counts as one of its causes."""
_MOST_OF_IT = 0.7
_LIKELY = 3.0
"""The |z| from which a replay counts as leaking, in the class in which the run found the leak."""
UNSUPPORTED = "the board leaks here, but only in classes whose replay does not show this finding"
PARTED = "after the paths part, where no sample belongs to one instruction"
OUTSIDE = "outside the aligned code"
CLIPPED = "the board leaks here, but the capture clips"


class Judge:
    def __init__(
        self, placing: Placing, measured: Measurement, has_run_classes: bool, plain: Sequence[Sighting]
    ) -> None:
        """`has_run_classes` says that the capture's class n is class n of the run.

        Where paths are followed, `plain` has the leaks of the samples as they were recorded.
        """
        assert placing.alignment.table is not None
        self.placing, self.measured, self.table = placing, measured, placing.alignment.table
        self.attribution = Attribution(placing, measured)
        self.classes, self._route, self._has_run_classes = (
            list(measured.sizes),
            placing.route,
            has_run_classes,
        )
        self._at: defaultdict[int, list[Seen]] = defaultdict(list)
        for seen in self.attribution.seen:
            for step in seen.steps:
                self._at[step].append(seen)
        self._parted = [seen for seen in self.attribution.seen if seen.is_parted and not seen.point.is_spill]
        self._plain = plain
        self._claims: defaultdict[int, set[int]] = defaultdict(set)
        """By the id of a point, the addresses of the findings that it may be."""

    def judge(self, finding: Finding) -> Judged:
        varying = self.varying(finding)
        if not varying.any():
            return without_secrets(finding)
        addresses, times = addresses_of(finding), self.times(finding)
        z = self._replayed(finding, times)
        supported = self.supported(finding, z.max(axis=1, initial=0), self.measured.threshold) & varying
        if finding.component == CONTROL_FLOW and (judged := self._parting(finding, supported)):
            return judged
        own, unsure = self._sightings(finding, times, varying, supported)
        for seen in (*own, *(seen for seen, _ in unsure)):
            self._claims[id(seen)] |= addresses
        if own:
            return Judged(finding, Status.CONFIRMED, sighting=self._sighting(own, varying))
        if unsure:
            seen, reason = min(unsure, key=lambda each: (each[0].point.is_spill, -each[0].point.t))
            sources = [self._source_of(each) for each, _ in unsure[:_MOST_RIVALS]]
            rivals = (
                a
                for each in sources
                for a in (*each.culprits(self.measured.threshold), *self._addresses(each))
            )
            sites = self.sites(address for address in rivals if address not in addresses)
            return Judged(finding, Status.AMBIGUOUS, reason, self._sighting([seen], varying), sites)

        is_beyond = self._route.parts and (
            finding.component == CONTROL_FLOW or finding.witness.probes[-1].step not in self._route.keys
        )
        if is_beyond and (parted := [s for s in self._parted if varying[list(s.point.classes)].any()]):
            return Judged(finding, Status.AMBIGUOUS, f"it runs {PARTED}", self._sighting(parted, varying))
        expected = self._expected(finding, times, z) & varying[:, None]
        inside = expected & self.table.captured[times]
        if inside.any() and not (is_beyond and finding.component == CONTROL_FLOW):
            error = float(self.measured.error[:, times][inside].min())
            return self.not_seen(finding, inside.max(axis=1), error, self.measured.threshold)
        if is_beyond:
            return Judged(finding, Status.NOT_CAPTURED, f"it runs {PARTED}")
        if expected.any() or not self.table.captured[times].any():
            return Judged(finding, Status.NOT_CAPTURED, "it runs outside the captured time")
        errors = self.measured.error[:, times][:, self.table.captured[times]].min(axis=1)
        return self.unshown(finding, np.where(varying, errors, np.inf), self.measured.threshold)

    def board_only(self, judged: Sequence[Judged]) -> Iterator[BoardLeak]:
        """One for each instruction. A leak that may be a finding's is left to that finding."""
        sighted = [each.finding for each in judged if each.sighting and each.finding.order == 1]
        predicted = {address for finding in sighted for address in addresses_of(finding)}
        confirmed = {
            a for each in judged if each.status is Status.CONFIRMED for a in addresses_of(each.finding)
        }
        is_parting_known = any(finding.component == CONTROL_FLOW for finding in sighted)
        by_place: defaultdict[int | str, list[Seen]] = defaultdict(list)
        for seen in sorted(self.attribution.seen, key=lambda seen: seen.point.start):
            if seen.is_parted and is_parting_known:
                continue
            is_explained = not seen.is_beyond(seen.shares, self.measured.threshold)[
                list(seen.point.classes)
            ].all()
            limit, row = self.measured.threshold, seen.point.classes[0]
            # A doubt about another point must not hide one that the same instruction surely causes.
            taken = confirmed | self._claims.get(id(seen), set())
            if seen.point.is_spill:
                due = (address for address in seen.shares if seen.is_due([address], limit, _MOST_OF_IT)[row])
                places: Sequence[int | str] = [address for address in due if address not in taken]
            elif is_explained and (culprits := seen.culprits(limit)):
                places = [address for address in culprits if address not in taken]
            elif id(seen) in self._claims or predicted.intersection(self._addresses(seen)[:1]):
                places = []
            else:
                places = self._addresses(seen)[:1] or [PARTED if seen.is_parted else OUTSIDE]
            for place in places:
                by_place[place].append(seen)
        for place, group in by_place.items():
            sighting = self._sighting(group)
            if isinstance(place, str):
                yield BoardLeak(None, sighting, reason=place)
            else:
                running = self._addresses(min(group, key=lambda seen: len(seen.steps)))
                is_running = running[0] == place
                reason = "" if is_running else "it shows while another instruction runs"
                yield BoardLeak(
                    self.sites([place])[0], sighting, self.sites(running[1:] * is_running), reason
                )

    def peaks(self) -> Floats:
        """[step]: the largest |t|, with that of leaks in cycles that belong to no step."""
        t = self.measured.t.copy()
        for seen in self.attribution.seen:
            if seen.steps:
                t[seen.steps[0]] = np.fmax(t[seen.steps[0]], seen.point.t)
        return t

    def varying(self, finding: Finding) -> Mask:
        """[row]: whether one of the finding's own secrets tells the class's groups apart."""
        differs = [self.measured.differs[name] for name in finding.secrets if name in self.measured.differs]
        return np.any(differs, axis=0) if differs else np.ones(len(self.classes), np.bool_)

    def times(self, finding: Finding) -> list[int]:
        """The steps in which it shows."""
        addresses = addresses_of(finding)
        times = {now for _, _, now in self.attribution.runs(addresses, finding.component)}
        return sorted(times) or np.flatnonzero(np.isin(self._route.addresses, list(addresses))).tolist()

    def witness_row(self, finding: Finding) -> Mask:
        """[row]: the class in which the run found it, if the capture has that."""
        is_known = self._has_run_classes and finding.witness.has_class
        return np.array([is_known and number == finding.witness.input_class for number in self.classes])

    def supported(self, finding: Finding, z: Floats, threshold: float) -> Mask:
        """[row]: whether these very traces can show it, from the |z| of their replay without noise."""
        return np.asarray(z > np.where(self.witness_row(finding), _LIKELY, threshold))

    def unshown(self, finding: Finding, errors: Floats, threshold: float) -> Judged:
        """No class shows it in the replay. `errors` is by row, and infinite where a class cannot count."""
        witness, rows = finding.witness, np.isfinite(errors)
        if witness.has_class:
            return Judged(finding, Status.NOT_CAPTURED, f"the capture lacks its class, '{witness.label}'")
        if rows.any() and finding.counterexample:
            weak = self.not_seen(finding, rows, float(errors.min()), threshold)
            if abs(finding.counterexample.difference) < (weak.detectable or 0):
                return replace(weak, reason="it is proved, and too weak for this capture")
        return Judged(finding, Status.NOT_CAPTURED, "it is proved for inputs that the capture lacks")

    def not_seen(self, finding: Finding, rows: Mask, error: float, threshold: float) -> Judged:
        traces = sum(sum(self.measured.sizes[self.classes[row]]) for row in np.flatnonzero(rows))
        detectable = (
            detectable_difference(threshold, error) / abs(self.placing.alignment.gain) ** finding.order
        )
        return Judged(finding, Status.NOT_SEEN, traces=traces, detectable=detectable)

    def sites(self, addresses: Iterable[int]) -> tuple[Site, ...]:
        program = self.placing.predictor.simulator.program
        return tuple(site_of(program, address) for address in list(dict.fromkeys(addresses))[:_MOST_RIVALS])

    def _sightings(
        self, finding: Finding, times: list[int], varying: Mask, supporting: Mask
    ) -> tuple[list[Seen], list[tuple[Seen, str]]]:
        """The points that are the finding's, and those that may be, with the reason for doubt."""
        addresses, limit = addresses_of(finding), self.measured.threshold
        running = set(self._route.addresses[times].tolist())
        # An RTL simulation is the truth for its core, whatever the model says of each class.
        needs_support = self.attribution.is_fitted or not finding.witness.has_class
        own, unsure = [], []
        for seen in {id(seen): seen for step in times for seen in self._at[step]}.values():
            point = seen.point
            rows = varying & np.isin(np.arange(len(varying)), point.classes)
            supported = rows & supporting
            others, share = seen.shares.keys() - addresses, seen.share_of(addresses)
            is_beyond, is_due = seen.is_beyond(others, limit), seen.is_due(addresses, limit, _OWN_PART)
            if not (rows & (is_beyond | is_due | (np.abs(share) > point.error))).any():
                continue
            # A tail that outlasts every stage passes for a faint component, which explains little of it.
            is_explained = ~seen.is_beyond(seen.shares, limit)
            if (
                point.is_spill
                and not (supported & is_due & is_explained & ~self._is_tail(seen, others)).any()
            ):
                if supported.any():
                    unsure.append(
                        (seen, "the board leaks here, but no more than a stronger leak nearby spills")
                    )
            elif not running.issuperset(self._addresses(seen)) and not (supported & is_due).any():
                unsure.append((seen, "the board leaks, but other instructions may run at that time"))
            elif not (supported & (is_beyond | is_due)).any() and supported.any():
                unsure.append((seen, "the board leaks here, but another instruction's values show then too"))
            elif not supported.any() and needs_support:
                unsure.append((seen, UNSUPPORTED))
            elif not (supported & is_due).any() and self._is_anothers(seen, others, supported):
                unsure.append((seen, "the board leaks here, but another instruction's values show then too"))
            elif not (supported & is_due).any() and self._is_overshadowed(seen, share, supported):
                unsure.append((seen, "the board leaks here, but seems to follow a leak next to it"))
            elif point.is_clipped:
                unsure.append((seen, CLIPPED))
            elif point.is_offset[supported if supported.any() else rows].all():
                unsure.append((seen, "the groups differ as much all along the trace, as after a drift"))
            else:
                own.append(seen)
        return own, unsure

    def _is_tail(self, seen: Seen, others: set[int]) -> Mask:
        """[row]: whether it is faint beside the leak that spills into it, which makes a good part of it.

        The fit may then have weighed a component that the board lacks, to make up the rest.
        """
        is_faint = seen.point.t < self._source_of(seen).point.t / 2
        return is_faint & (np.abs(seen.share_of(others)) > _OWN_PART * np.abs(seen.point.difference))

    def _is_anothers(self, seen: Seen, others: set[int], rows: Mask) -> bool:
        """Whether the masks give other instructions a clear part of a leak, and its own little."""
        theirs, point = seen.share_of(others), seen.point
        own = seen.share_of(seen.shares.keys() - others)
        is_clear = (theirs * point.difference > 0) & (np.abs(theirs) > self.measured.threshold * point.error)
        return bool(rows.any() and (is_clear & (np.abs(theirs) > 2 * np.abs(own)))[rows].any())

    def _is_overshadowed(self, seen: Seen, share: Floats, rows: Mask) -> bool:
        """Whether the masks give the instruction little of a leak, which may be the edge of a neighbour's."""
        point = seen.point
        if (
            not self.attribution.is_fitted
            or (rows & (share * point.difference > _OWN_PART * point.difference**2)).any()
        ):
            return False
        reach = self.table.samples_per_cycle
        return any(
            other.point.start < point.stop + reach
            and point.start < other.point.stop + reach
            and (other.point.strengths[rows] > point.strengths[rows] / 2).all()
            for step in seen.steps
            for other in (*self._at[step - 1], *self._at[step + 1])
            if other is not seen and not other.point.is_spill
        )

    def _parting(self, finding: Finding, varying: Mask) -> Judged | None:
        """A branch shows in all that follows it, in the classes in which it is `varying`."""
        steps = np.flatnonzero(self._route.addresses == finding.address)
        if self._route.parts and len(self._route) - 1 in steps:
            parted = [seen for seen in self._parted if varying[list(seen.point.classes)].any()]
            later = [self._sighting(parted, varying)] if parted else []
        else:
            starts = self.placing.samples[self.table.start[steps[self.table.captured[steps]]]]
            labels = {self.placing.cut.label(self.classes[row]) for row in np.flatnonzero(varying)}
            later = [s for s in self._plain if len(starts) and s.sample >= starts.min() and s.label in labels]
        if later and later[0].is_clipped:
            return Judged(finding, Status.AMBIGUOUS, CLIPPED, later[0])
        return Judged(finding, Status.CONFIRMED, "the paths part here", later[0]) if later else None

    def _replayed(self, finding: Finding, times: list[int]) -> Floats:
        """[row, time]: the |z| of its own component."""
        z, column = np.zeros((len(self.classes), len(times))), {now: n for n, now in enumerate(times)}
        for effect, origin, now in self.attribution.runs(addresses_of(finding), finding.component):
            z[:, column[now]] = np.maximum(z[:, column[now]], effect.z[:, origin])
        return z

    def _expected(self, finding: Finding, times: list[int], z: Floats) -> Mask:
        """[row, time]: where the replay leaks, and the run's witness, which may have needed more traces."""
        runs = [run[1:] for run in self.attribution.runs(addresses_of(finding), finding.component)]
        key = np.uint64(finding.witness.probes[-1].step)
        witnessed = [
            now for origin, now in runs or zip(times, times, strict=True) if self._route.keys[origin] == key
        ]
        return np.asarray(
            (z > self.measured.threshold) | np.outer(self.witness_row(finding), np.isin(times, witnessed))
        )

    def _addresses(self, seen: Seen) -> list[int]:
        return list(dict.fromkeys(self._route.addresses[list(seen.steps)].tolist()))

    def _source_of(self, seen: Seen) -> Seen:
        sources = (other for other in self.attribution.seen if not other.point.is_spill)
        return min(sources, key=lambda other: abs(other.point.start - seen.point.start))

    def _sighting(self, group: Sequence[Seen], among: Mask | None = None) -> Sighting:
        ordered = sorted(group, key=lambda seen: (seen.point.is_clipped, -seen.point.t))
        point = ordered[0].point
        row = next(row for row in point.classes if among is None or among[row])
        return Sighting(
            float(point.strengths[row]),
            int(self.placing.samples[point.start]),
            self.placing.cut.label(self.classes[row]),
            tuple(dict.fromkeys(seen.channel for seen in ordered)),
            is_clipped=point.is_clipped,
        )


def addresses_of(finding: Finding) -> set[int]:
    """An instruction in a branch's shadow leaks while the branch runs."""
    return {finding.address, finding.witness.probes[-1].address}


def without_secrets(finding: Finding) -> Judged:
    return Judged(
        finding, Status.NOT_CAPTURED, f"no class of the capture varies {' or '.join(finding.secrets)}"
    )
