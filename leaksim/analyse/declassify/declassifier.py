"""Sets apart the hits that depend on nothing but released outputs and public inputs.

Each hit is judged alone, on the very traces that showed it. Either all of its bits are known to an attacker,
or the known part is taken out and the rest must pass the test, or it is the same for other secrets that give
the same outputs.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from leaksim.analyse.declassify.knowledge import MARGIN, MOST_LINEAR_BITS, Knowledge
from leaksim.analyse.declassify.residues import Residues, Stripper
from leaksim.analyse.declassify.stripping import Stripping, stripping_of
from leaksim.analyse.declassify.twins import Twins
from leaksim.analyse.stats.classes import InputClass
from leaksim.analyse.stats.leaks import PROBE, STEP, combination_keys
from leaksim.analyse.stats.search import Released, Task
from leaksim.base.arrays import Bytes, Keys, Words
from leaksim.base.gf2 import Flags, varying_bits
from leaksim.results.records import Probe
from leaksim.simulate.execute.observers import every_value, observing
from leaksim.simulate.execute.replay import Column, Replay, event_of, path_of, recorded_as, replay
from leaksim.simulate.execute.simulator import Simulator, Worker
from leaksim.target.lift.ir import WORD_MASK

# These bound the cost. What they leave out stays a finding.
_MOST_STEPS = 8192
_MOST_COMBINATIONS = 8192
_LAST_STEPS = 1024
_NEAR_A_HIT = 64
_NEAR_A_RELEASE = 32
_SHARES_BEFORE_A_RELEASE = 256

_SCOUTING_CLASSES = 4
_SCOUTING_TRACES = 256
_SCOUTING_THRESHOLD = 6.0
_HITS_AT_ONCE = 1 << 18
_FEW_TRACES = 16
_STEPS_AT_ONCE = 1024
_RANDOM_AT_LEAST = 1024
_GROUP_AT_ONCE = 2048
_STEP_TRACES_AT_ONCE = 1 << 20
_MOST_VARIED_SECRETS = 8
_NEAR_MISSES = 32
_MOST_RARE_OUTCOMES = 2


class Declassifier:
    """Finds the steps that handle released values once, so that each class need replay only those."""

    def __init__(self, simulator: Simulator, classes: Sequence[InputClass]) -> None:
        self._simulator = simulator
        self._tracer = observing(simulator, every_value)
        self._outputs = [output for output in simulator.harness.scenario.outputs if output.released]
        bits = 8 * sum(output.bytes for output in self._outputs)
        self._fewest_random = max(320, bits + MARGIN + _FEW_TRACES if bits <= MOST_LINEAR_BITS else 0)

        self._twins = Twins(simulator, classes[-1], self._fewest_random)
        variables = (*simulator.harness.scenario.inputs, *self._outputs)
        self._moduli = sorted(
            {1 << 32, *(v.sharing.modulus for v in variables if v.sharing.additive)} - {1 << 64}
        )

        rows, random = self._rows(classes[-1], 0, _FEW_TRACES, self._fewest_random)
        path = path_of(simulator, rows[random][0])
        last = path.keys[-_LAST_STEPS:].tolist()
        hits = set() if len(last) == len(path.keys) else simulator.once(partial(_suspects, classes))
        scouted = path.around({*hits, *last}, _NEAR_A_HIT, _NEAR_A_HIT)[-_MOST_STEPS:]
        handling: set[int] = set()
        related: set[int] = set()
        for each in ((rows, random), *self._rare_outcomes(classes, rows)):
            knowledge, steps = self._scout(*each, set(scouted))
            handling |= steps
            start = next((n for n, step in enumerate(scouted) if step in steps), 0)
            for first in range(max(start - _SHARES_BEFORE_A_RELEASE, 0), len(scouted), _STEPS_AT_ONCE):
                related |= knowledge.revealing(
                    replay(simulator, each[0], scouted[first : first + _STEPS_AT_ONCE])
                )
        self._handling = handling | set(path.around(handling, 0, _NEAR_A_RELEASE))
        related |= self._handling
        # Arithmetic shares reveal no bit, and meet shortly before they are added.
        related.update(path.around(handling, _NEAR_A_RELEASE, 0))
        self._unrelated = np.setdiff1d(path.keys, np.fromiter(related, np.uint64))
        self._late = np.array(path.around({*handling, *last[-1:]}, _SHARES_BEFORE_A_RELEASE, 0), np.uint64)

    def __call__(self, task: Task, points: Keys, threshold: float) -> Released:
        program = self._simulator.program
        hits = {
            index: tuple(recorded_as(program, Probe(*point)) for point in points[index, :, STEP:].tolist())
            for index in self._candidates(points).tolist()
        }
        residues = Residues(hits, points.shape[1])
        steps = len(self._handling) + len({probe.step for probes in hits.values() for probe in probes})
        at_once = min(_GROUP_AT_ONCE, max(_STEP_TRACES_AT_ONCE // (steps + 1), self._fewest_random))
        fewest = max(min(at_once, _RANDOM_AT_LEAST), self._fewest_random)
        first = 0
        while residues.hits and first < max(task.sizes):
            wanted = {probe for probes in residues.hits.values() for probe in probes}
            # Where nothing is left to learn, the traces need no closer look, and more of them fit.
            size = at_once if residues.is_learning else max(_STEP_TRACES_AT_ONCE // len(wanted), at_once)
            fixed = min(size, max(task.sizes) - first)
            rows, random = self._rows(task.input_class, first, fixed, max(fixed, fewest))
            replayed = replay(self._simulator, rows, {probe.step for probe in wanted}, wanted)
            groups = np.arange(len(rows)) < fixed, random
            residues.add(replayed.columns, groups, partial(self._stripper, rows, replayed, groups))
            first += fixed
        declassified, whole = np.zeros((2, len(points)), np.bool_)
        declassified[residues.passing(threshold)] = whole[residues.whole()] = True
        others = np.flatnonzero(~declassified)
        alike = others[self._twins.alike(task.input_class, points[others], task.sizes[0], threshold)]
        declassified[alike] = whole[alike] = True
        return Released(declassified, declassified & whole)

    def _stripper(self, rows: Words, replayed: Replay, groups: tuple[Flags, Flags]) -> Stripper:
        sampled, knowledge = replayed.columns, self._knowledge(replayed, groups[1])
        unknown = self._parts(knowledge, sampled)
        if any(mask is None or (sampled[probe].change & mask).any() for probe, mask in unknown.items()):
            knowledge.follow(self._trace(rows, self._handling), self._tracer.program)
            unknown = self._parts(knowledge, sampled)

        def stripping(probes: Sequence[Probe], present: Flags) -> Stripping | None:
            columns, masks = [sampled[p] for p in probes], [unknown[p] for p in probes]
            return stripping_of(knowledge, columns, masks, present, present & groups[0], self._moduli)

        return Stripper(stripping, unknown)

    def _candidates(self, points: Keys) -> NDArray[np.intp]:
        steps = points[:, -1, STEP]
        if points.shape[1] > 1:
            chosen, most = np.flatnonzero(np.isin(steps, self._late)), _MOST_COMBINATIONS
            order = np.argsort(combination_keys(points[chosen, :, PROBE]))
            return chosen[order[:most]]
        # Steps on paths that scouting did not take are candidates too, after the others.
        related = np.unique(steps[~np.isin(steps, self._unrelated)])
        ranks = np.argsort(~np.isin(related, np.fromiter(self._handling, np.uint64)), kind="stable")
        return np.flatnonzero(np.isin(steps, related[ranks[:_MOST_STEPS]]))

    def _rows(self, input_class: InputClass, first: int, fixed: int, random: int) -> tuple[Words, Flags]:
        """The fixed group comes first. Traces in which one secret varies tell equal fixed secrets apart."""
        draw, names = self._simulator.harness.draw, list(input_class.secrets)
        varied = names[:_MOST_VARIED_SECRETS] if len(names) > 1 else []
        rows = np.concatenate(
            [
                draw(input_class.fixed(), first, fixed).rows,
                *(draw(input_class.varying(name), first, _FEW_TRACES).rows for name in varied),
                *(draw(near.fixed(), first + n, 1).rows for n, near in enumerate(_near_misses(input_class))),
                draw(input_class.random(), first, random).rows,
            ]
        )
        return rows, np.arange(len(rows)) >= len(rows) - random

    def _rare_outcomes(self, classes: Sequence[InputClass], usual: Words) -> Iterator[tuple[Words, Flags]]:
        """Rows of classes that set released bits which random secrets never do, such as an accept bit."""
        fixed = [self._simulator.harness.draw(each.fixed(), 0, 1).rows for each in classes]
        released = self._released(replay(self._simulator, np.concatenate([*fixed, usual[-MARGIN:]]), ()))
        changes = released ^ released[-1]
        rare = changes[: len(classes)] & ~np.bitwise_or.reduce(changes[len(classes) :])
        firsts = np.sort(np.unique(rare, axis=0, return_index=True)[1]).tolist()
        for index in [index for index in firsts if rare[index].any()][:_MOST_RARE_OUTCOMES]:
            yield self._rows(classes[index], 0, _FEW_TRACES, self._fewest_random)

    def _scout(self, rows: Words, random: Flags, steps: set[int]) -> tuple[Knowledge, set[int]]:
        traced = self._trace(rows, steps)
        knowledge = self._knowledge(traced, random)
        return knowledge, knowledge.follow(traced, self._tracer.program)

    def _knowledge(self, replayed: Replay, random: Flags) -> Knowledge:
        return Knowledge(self._released(replayed), random)

    def _released(self, replayed: Replay) -> Bytes:
        outputs = self._simulator.harness.decode(replayed.outputs)
        return np.hstack([outputs[output.name] for output in self._outputs])

    def _trace(self, rows: Words, steps: set[int]) -> Replay:
        """Every value of the steps, and of those that their decisions lead to."""
        traced = replay(self._tracer, rows, steps)
        detours = {
            step
            for probe, column in traced.columns.items()
            if event_of(self._tracer.program, probe) is None and varying_bits(column.new[0][column.present])
            for step in traced.detours[probe.step]
        }
        if detours := detours - steps:
            traced = replay(self._tracer, rows, steps | set(sorted(detours)[:_MOST_STEPS]))
        return traced

    def _parts(self, knowledge: Knowledge, sampled: Mapping[Probe, Column]) -> dict[Probe, Words | None]:
        return {probe: self._unknown(knowledge, probe, column) for probe, column in sampled.items()}

    def _unknown(self, knowledge: Knowledge, probe: Probe, column: Column) -> Words | None:
        """A mask of the bits that are not known. None if they cannot be measured apart from the others."""
        event = event_of(self._simulator.program, probe)
        measure = event.component.measure if event else None
        known = []
        for new, old in zip(column.new, column.old, strict=True):
            # A model's own code may look at more than the XOR.
            bits = 0 if callable(measure) else knowledge.known(new ^ old, column.present)
            if bits != WORD_MASK:
                bits |= knowledge.known(new, column.present) & knowledge.known(old, column.present)
            known.append(bits)
        if measure != "weight" and any(bits != WORD_MASK for bits in known):
            return None
        return ~np.array(known, np.uint32)[:, None]


def _near_misses(input_class: InputClass) -> Iterator[InputClass]:
    """Secrets that differ in one bit. They tell an accept bit from one that says that a part is right."""
    secrets = list(input_class.secrets.items())[:_MOST_VARIED_SECRETS]
    for name, value in secrets:
        for bit in np.unique(
            np.linspace(0, 8 * len(value) - 1, _NEAR_MISSES // len(secrets), dtype=int)
        ).tolist():
            changed = (int.from_bytes(value, "little") ^ 1 << bit).to_bytes(len(value), "little")
            yield replace(input_class, secrets={**input_class.secrets, name: changed})


def _suspects(classes: Sequence[InputClass], worker: Worker) -> set[int]:
    """The steps that leak plainly enough to show in a few traces."""

    def steps(input_class: InputClass) -> Iterator[int]:
        worker.tally.reset()
        worker.feed(0, input_class.fixed(), _SCOUTING_TRACES)
        worker.feed(1, input_class.random(), _SCOUTING_TRACES)
        hits = worker.tally.hits(_SCOUTING_THRESHOLD)
        for first in range(0, len(hits), _HITS_AT_ONCE):
            yield from np.unique(
                worker.tally.points(hits[first : first + _HITS_AT_ONCE])[:, 0, STEP]
            ).tolist()

    half = _SCOUTING_CLASSES // 2
    return {step for input_class in (*classes[:half], *classes[half:][-half:]) for step in steps(input_class)}
