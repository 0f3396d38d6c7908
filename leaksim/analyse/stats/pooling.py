"""Pools the samples of an instruction that runs in most traces, but from so many call sites, or over the
values of so many other instructions, that each probe has too few.

The pooled test is a second one, on a simulator that tells no sources and, if need be, no calls apart. A trace
still gives each probe one sample at most, so the samples stay independent.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from leaksim.analyse.stats.census import ADDRESS, EFFECT, EVENT, POOLED, STEP, VISIT, census, frequencies
from leaksim.analyse.stats.classes import InputClass
from leaksim.analyse.stats.findings import MOST_SOURCES, sources_of
from leaksim.analyse.stats.scattered import Scattered
from leaksim.results.records import Finding, Probe
from leaksim.simulate.execute.replay import event_of
from leaksim.simulate.execute.simulator import Simulator
from leaksim.simulate.execute.sites import site_of
from leaksim.simulate.leak.bind import Bound
from leaksim.target.lift.ir import Flow, Instruction

_LONG_TRACE = 100_000


class _Pilot(NamedTuple):
    traces: int
    most: int
    """How many of the traces count as most, with room for chance."""


_USUAL_PILOT, _SHORT_PILOT = _Pilot(64, 26), _Pilot(16, 12)


class SamplePool(NamedTuple):
    simulator: Simulator
    members: dict[tuple[int, int], list[Probe]]
    """By address and event: some of the probes that are too rare, the most frequent first."""

    def translated(self, findings: Iterable[Finding]) -> Iterator[Finding]:
        """Those that needed the pooling, with sources and a witness that the first simulator knows."""
        program = self.simulator.program
        for finding in findings:
            members = [self.members.get((p.address, p.event), [p]) for p in finding.witness.probes]
            if not any((p.address, p.event) in self.members for p in finding.witness.probes):
                continue
            if finding.order == 1:
                sources = dict.fromkeys(at for probe in members[0] for at in sources_of(program, [probe]))
                finding = replace(
                    finding, sources=tuple(site_of(program, at) for at in [*sources][:MOST_SOURCES])
                )
            yield replace(
                finding, witness=replace(finding.witness, probes=tuple(each[0] for each in members))
            )


def pool(
    simulator: Simulator, classes: Sequence[InputClass], untested: Collection[int], rare: float, steps: float
) -> tuple[SamplePool | None, Scattered | None]:
    """A probe in under the share `rare` of the traces is untested. A trace has so many `steps`."""
    pilot = _USUAL_PILOT if steps < _LONG_TRACE else _SHORT_PILOT
    often = min(max(1.0, 1.5 * rare * pilot.traces), pilot.traces - 1)
    members: defaultdict[tuple[int, int], Counter[Probe]] = defaultdict(Counter)
    scattered: dict[tuple[int, int], Probe] = {}
    over_calls = False
    # Public inputs of zero can steer the code another way.
    zeros = [c for c in classes if c.has_zero_publics]
    for input_class in (classes[-1], *zeros[-1:]) if untested else ():
        rows = simulator.harness.draw(input_class.random("pooling"), 0, pilot.traces).rows
        seen = census(simulator, rows, untested)
        rare_steps, split = map(seen.fields, seen.rare(often))
        split = split[frequencies(split[:, [ADDRESS, POOLED, EVENT]]) >= pilot.most]
        over_calls |= bool((frequencies(rare_steps[:, [ADDRESS, POOLED, EVENT]]) >= pilot.most).any())
        strays = seen.fields(seen.effects >= 0)
        # A visit may vary and still be the same step, where visits count afresh.
        strays = strays[frequencies(strays[:, [STEP, EVENT]]) < pilot.most]
        strays = strays[frequencies(strays[:, [ADDRESS, VISIT, EVENT]]) <= often]
        strays = strays[frequencies(strays[:, [ADDRESS, EFFECT, EVENT]]) >= pilot.most]
        for probe in (Probe(*fields) for fields in strays[:, STEP:].tolist()):
            # Without a condition every visit has an effect, whatever a pilot that skips visits makes of it.
            if (event := event_of(simulator.program, probe)) and event.when is not None:
                scattered[probe.address, probe.event] = probe
        for probe in (Probe(*fields) for fields in split[:, STEP:].tolist()):
            members[probe.address, probe.event][probe] += 1
    ranked = {code: [probe for probe, _ in probes.most_common()] for code, probes in members.items()}
    return (
        SamplePool(_pooling(simulator, over_calls), ranked) if members else None,
        Scattered([*scattered.values()]) if scattered else None,
    )


def _pooling(simulator: Simulator, over_calls: bool) -> Simulator:
    def bind(instruction: Instruction) -> Bound:
        bound = simulator.program.bind(instruction)
        return Bound(bound.instruction, tuple(event._replace(pooled=True) for event in bound.events))

    if not over_calls:
        return Simulator(simulator.harness, simulator.model, simulator.engine, simulator, bind)
    setup = simulator.harness.setup
    flat = replace(
        setup,
        alignment=replace(setup.alignment, iterations={}),
        harness={address: _as_jump(instruction) for address, instruction in setup.harness.items()},
        instrument=lambda instruction: _as_jump(setup.instrument(instruction)),
    )
    return Simulator(replace(simulator.harness, setup=flat), simulator.model, simulator.engine, bind=bind)


def _as_jump(instruction: Instruction) -> Instruction:
    return (
        replace(instruction, flow=Flow.JUMP) if instruction.flow in (Flow.CALL, Flow.RETURN) else instruction
    )
