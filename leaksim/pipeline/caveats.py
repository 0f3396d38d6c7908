"""Gathers what qualifies a run's verdict: its coverage, its doubts and warnings, and its limits."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from leaksim.analyse.stats import thresholds
from leaksim.analyse.stats.classes import InputClass
from leaksim.analyse.stats.firmware_audit import audit_firmware
from leaksim.analyse.stats.plan import OrderPlan
from leaksim.analyse.stats.search import Outcome
from leaksim.base.wording import counted
from leaksim.pipeline.proved_audit import audit_as_proved
from leaksim.results.records import Coverage, Notice, Proof, Site
from leaksim.simulate.execute.borrowing import borrowed_model
from leaksim.simulate.execute.simulator import Simulator
from leaksim.simulate.execute.sites import site_of
from leaksim.simulate.leak.mnemonics import unknown_mnemonics

_SITES_IN_A_NOTICE = 32


class _Untested(NamedTuple):
    share: float
    """Of all samples."""
    statistics: int
    addresses: frozenset[int]
    in_every_class: frozenset[int]


class Caveats:
    def __init__(self, simulator: Simulator, classes: Sequence[InputClass], order: int) -> None:
        self._simulator, self._classes, self._order = simulator, classes, order
        self.coverage: list[Coverage] = []
        self.doubts: list[Notice] = []
        self.warnings: list[Notice] = []
        self._untested: dict[int, _Untested] = {}
        """By order."""

    @property
    def untested_addresses(self) -> frozenset[int]:
        return frozenset().union(*(untested.addresses for untested in self._untested.values()))

    @property
    def untested_probes(self) -> frozenset[int]:
        """Their addresses. A combination also goes untested where only an earlier point of it is rare."""
        return self._untested[1].addresses if 1 in self._untested else frozenset()

    def cover(self, plan: OrderPlan, outcomes: Sequence[Outcome], traces: int) -> None:
        by_class = [outcomes[first : first + plan.parts] for first in range(0, len(outcomes), plan.parts)]
        untested = max(sum(outcome.untested for outcome in parts) for parts in by_class)
        self.coverage.append(
            Coverage(
                plan.order,
                plan.span,
                max(sum(outcome.tested for outcome in parts) for parts in by_class),
                untested,
                max(outcome.threshold for outcome in outcomes),
                max(outcome.detectable for outcome in outcomes),
            )
        )
        if untested and not self._too_few(traces):
            missed = sum(outcome.untested_samples for outcome in outcomes)
            share = missed / (missed + sum(outcome.tested_samples for outcome in outcomes))
            addresses = frozenset().union(*(outcome.untested_addresses for outcome in outcomes))
            each = (frozenset().union(*(part.untested_addresses for part in parts)) for parts in by_class)
            self._untested[plan.order] = _Untested(share, untested, addresses, addresses.intersection(*each))

    def excuse_other_paths(self) -> None:
        """Each class takes one side of an accepted decision, and leaves the other side to other classes."""
        self._untested = {order: each for order, each in self._untested.items() if each.in_every_class}

    def cover_again(self, second: Caveats) -> None:
        """A second test saw the same samples, so whichever left fewer untested counts."""
        for order, untested in list(self._untested.items()):
            if order not in second._untested:
                del self._untested[order]
            elif second._untested[order].share < untested.share:
                self._untested[order] = second._untested[order]

    def audit(self, instructions: int, traces: int, proof: Proof) -> None:
        for order, (share, statistics, addresses, _) in self._untested.items():
            message = (
                f"{counted(statistics, 'probe' if order == 1 else 'combination')} on rare paths had under "
                f"{thresholds.ENOUGH_SAMPLES} samples a group and went untested ({share:.2%} of all "
                "samples). Raise --traces to reach them."
            )
            notice = Notice("untested", message, self._sites(addresses))
            (self.doubts if share > thresholds.LARGEST_UNTESTED_SHARE else self.warnings).append(notice)
        if not self._simulator.harness.scenario.takes_zeros:
            message = "the firmware stops when its public inputs are zero, so no class has those."
            self.warnings.append(Notice("refused-zeros", message))
        if needed := self._too_few(traces):
            message = (
                f"{traces:,} traces are too few for a pass at this order. Use --traces {needed} or more."
            )
            self.doubts.append(Notice("too-few-traces", message))
        result = audit_as_proved(
            self._simulator, self._classes[-1], is_empty=not instructions, is_proved=lambda: proof.is_complete
        )
        self.doubts += result.doubts
        self.warnings += result.warnings
        self.note_firmware()

    def note_unmasked(self, addresses: Iterable[int]) -> None:
        message = (
            "a secret is unmasked in code that too few traces reach for a test. Mend or waive it, "
            "or raise --traces."
        )
        self.doubts.append(Notice("rare-unmasking", message, self._sites(addresses)))

    def rest_on(self, proof: Proof) -> None:
        """Where the verdict is the prover's alone, it does not matter how little the test saw."""
        self.doubts = [doubt for doubt in self.doubts if doubt.kind not in ("too-few-traces", "untested")]
        self.doubts += proof.reasons

    def note_firmware(self) -> None:
        result = audit_firmware(self._simulator)
        self.doubts += result.doubts
        self.warnings += result.warnings

    def note_engines(self) -> None:
        log = self._simulator.log()
        if log.opaque:
            message = "the lane engine cannot replay some instructions, so traces ran under Unicorn."
            self.warnings.append(Notice("unicorn-only", message, self._sites(log.opaque)))
        if log.mismatches:
            message = (
                "the lifted form disagrees with Unicorn, whose results were used. "
                "Unless the code modifies itself, that is a bug in leaksim."
            )
            self.doubts.append(Notice("engine-mismatch", message, self._sites(log.mismatches)))

    def note_model(self) -> None:
        if borrowed := borrowed_model(self._simulator):
            self.warnings.append(Notice("borrowed-model", borrowed))
        for word, hint in unknown_mnemonics(self._simulator.model):
            message = f"the model names '={word}', which is no instruction and matches nothing.{hint}"
            self.warnings.append(Notice("unknown-mnemonic", message))

    def not_covered(self, span: int | None, *, is_probing: bool) -> tuple[str, ...]:
        model, order = self._simulator.model, self._order
        limits = [
            "probing security: the test compares mean weights"
            if order == 1
            else "probing security: the test compares moments of weights",
            f"orders above {order}",
        ][is_probing:]
        if order > 1:
            limits.append("control flow above the first order")
        if span:
            limits.append(f"combinations of points {span} or more instructions apart")
        if off := [component.name for component in model.components.values() if not component.enabled]:
            limits.append(f"components that are switched off: {', '.join(off)}")
        if self._simulator.harness.scenario.window is not None:
            limits.append("code outside the scenario's window")
        return (*limits, *model.blind_spots)

    def _too_few(self, traces: int) -> int:
        """The traces that a pass needs, if these are fewer, and otherwise 0."""
        needed = 2 * len(self._classes) * thresholds.FEWEST_TRACES[self._order]
        return needed if traces < needed else 0

    def _sites(self, addresses: Iterable[int]) -> tuple[Site, ...]:
        return tuple(site_of(self._simulator.program, a) for a in sorted(addresses)[:_SITES_IN_A_NOTICE])
