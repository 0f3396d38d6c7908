"""Runs a whole test on one version of the firmware, and traces its findings back to lines."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from leaksim.analyse.prover.budget import budget_of
from leaksim.base.options import OnProgress, Options
from leaksim.baseline.waivers import with_waivers
from leaksim.pipeline.analysis import analyse
from leaksim.results.records import Finding, Report
from leaksim.rewriter.listing import AccessGuard, Block, Line
from leaksim.rewriter.notes import place_of
from leaksim.rewriter.records import Figures, Remaining
from leaksim.rewriter.search.sweeps import LONGEST_GADGET, Leaking
from leaksim.simulate.execute.observers import observing
from leaksim.simulate.execute.simulator import Simulator
from leaksim.simulate.harness.abi import abi_of
from leaksim.simulate.harness.inputs import Group
from leaksim.simulate.leak.model import CONTROL_FLOW, Leakage
from leaksim.target.lift.ir import Reg
from leaksim.target.scenario.records import Waiver
from leaksim.traces.cost import measure

_STEPS_OF_THE_PROVER = (300_000_000, 1_000_000_000)
"""For a gadget, and for a cipher."""


@dataclass(frozen=True, slots=True)
class Judgement:
    simulator: Simulator
    report: Report
    lines: Mapping[int, tuple[Block, Line]]
    """By address."""

    @property
    def causes(self) -> list[Finding]:
        """The findings, without the transitions to and from a bare value."""
        findings = self.report.findings
        values = [finding for finding in (*findings, *self.report.waived) if finding.value_leak]
        bare, causes = {f.address for f in values}, {f.cause for f in values if f.cause}
        # It also leaks in each instruction that reads it, and in the one after that.
        bare |= {f.address for f in findings if any(site.address in bare for site in f.sources)}
        return [
            f
            for f in findings
            if f.value_leak
            or (f.cause not in causes and bare.isdisjoint({f.address, *(s.address for s in f.sources)}))
        ]

    def places(self, findings: Iterable[Finding]) -> Leaking:
        """A leak of higher order counts against each of its transitions."""
        places = set()
        for finding in findings:
            points = [(finding.address, finding.component)]
            for probe in finding.witness.probes[:-1]:
                events = self.simulator.program.bound[probe.address].events
                points += [(probe.address, event.component.name) for event in events[probe.event :][:1]]
            for address, name in points:
                component = self.simulator.model.components.get(name)
                if (
                    address in self.lines
                    and component
                    and (finding.order == 1 or component.leaks is not Leakage.WEIGHT)
                ):
                    places.add((self.lines[address][1], name))
        return places

    def note_leaks(self) -> None:
        """Tells each statement what has leaked there, for the comments."""
        for finding in filter(lambda finding: finding.address in self.lines, self.report.findings):
            leaks = self.lines[finding.address][1].origin.leaks
            leaks += [finding.component] * (finding.component not in leaks)

    def figures(self) -> Figures:
        cost, harness = measure(self.simulator), self.simulator.harness
        sp = Reg(abi_of(harness.setup.image.core).sp)
        observer = observing(self.simulator, lambda _: [(sp, None)])
        recording = observer.once(lambda worker: worker.record(harness.draw(Group(0), 0, 1), values=True))
        depths = (harness.stack_top - run.values[:, 0, 0].astype(int) for run in recording.runs)
        stack = max(
            (int(depth[depth <= harness.scenario.stack].max(initial=0)) for depth in depths), default=0
        )
        return Figures(len(self.report.findings), cost.instructions, cost.cycles, cost.code_bytes, stack)

    def remaining(self, left_alone: Mapping[Path, str]) -> tuple[Remaining, ...]:
        found, causes = [], set(map(id, self.causes))
        for finding in self.report.findings:
            block, line = self.lines.get(finding.address, (None, None))
            reason = _reason(finding, block, line and line.origin.guard, id(finding) in causes, left_alone)
            found.append(Remaining(finding, reason, (line and place_of(line.origin)) or None))
        return tuple(found)


def judged(
    simulator: Simulator, options: Options, progress: OnProgress, waivers: Sequence[Waiver] = ()
) -> Report:
    return analyse(simulator, options, progress, lambda report: with_waivers(report, waivers))


def judged_afresh(
    simulator: Simulator, options: Options, progress: OnProgress, waivers: Sequence[Waiver], before: Report
) -> Report:
    """By proof as far as that goes, with more steps than a run gives it, and by new traces elsewhere."""
    is_gadget = before.instructions_per_trace <= LONGEST_GADGET
    of_a_run = budget_of(options, before.traces * before.instructions_per_trace)
    budget = max(of_a_run, _STEPS_OF_THE_PROVER[not is_gadget]) if options.budget is None else options.budget
    # Above order 1, only a proof looks at points that lie far apart.
    whole = is_gadget and budget and options.order > 1
    report = judged(
        simulator, replace(options, budget=budget, prove="mean" if whole else None), progress, waivers
    )
    if whole and report.proof and report.proof.undecided:
        doubts = tuple(doubt for doubt in report.doubts if doubt not in report.proof.reasons)
        return replace(report, doubts=doubts, not_covered=before.not_covered)
    return report


def carry_waivers(before: Judgement, after: Judgement) -> tuple[Judgement, list[dict[str, object]]]:
    """A waiver may name a line of the original, so it is written anew for the findings that it stood for."""
    earlier = {
        (before.lines[f.address][1].origin, f.component, f.order): f
        for f in before.report.waived
        if f.address in before.lines
    }
    waived = []
    waivers: list[dict[str, object]] = []
    for finding in after.report.findings:
        origin = after.lines[finding.address][1].origin if finding.address in after.lines else None
        old = earlier.get((origin, finding.component, finding.order)) if origin else None
        if old and {*finding.secrets} <= {*old.secrets}:
            waived.append(replace(finding, waiver=old.waiver))
            place = {"file": Path(finding.site.location.file or "").name, "line": finding.site.location.line}
            leak = {"component": finding.component, "order": finding.order, "secrets": [*old.secrets]}
            waivers.append({"reason": old.waiver, **place, **leak})
    left = tuple(
        f for f in after.report.findings if all(f is not w and replace(w, waiver=None) != f for w in waived)
    )
    return replace(
        after, report=replace(after.report, findings=left, waived=(*after.report.waived, *waived))
    ), waivers


def _reason(
    finding: Finding,
    block: Block | None,
    guard: AccessGuard | None,
    is_cause: bool,
    left_alone: Mapping[Path, str],
) -> str:
    if finding.component == CONTROL_FLOW:
        return "a secret decides what runs, which only another algorithm can change"
    if block is None:
        why = left_alone.get(finding.site.location.path or Path(), "it has no source in [build]")
        return f"this code could not be edited: {why}"
    if block.function.frozen:
        return f"{block.function.name} could not be edited: {block.function.frozen}"
    if finding.value_leak:
        barrier = '. If the source does, keep the compiler off each masked term with asm("" : "+r"(term))'
        bare = "the value itself depends on a secret, in each order of its terms that was tried. Mask it"
        return bare + barrier * block.function.is_compiled
    if not is_cause:
        return "it follows from a value that depends on a secret by itself. Mask that one"
    if block.is_timed:
        return "an added instruction would upset the balance of a branch on data. Compute without that branch"
    if guard:
        return guard.value
    if finding.order > 1:
        return f"{finding.order} values together reveal a secret. Add shares or fresh masks"
    return (
        "no edit that was tried keeps the values apart. They may meet in one instruction, or be poorly masked"
    )
