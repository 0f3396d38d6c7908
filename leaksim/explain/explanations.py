"""Says of each finding which values met, where they came from, and what they expose."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from operator import xor
from typing import NamedTuple

import numpy as np

from leaksim.execute.recording import NOBODY
from leaksim.execute.simulator import Simulator
from leaksim.explain.evidence import Evidence, most_classes
from leaksim.explain.findings import site_of
from leaksim.explain.formulas import UNSHARED, Formula
from leaksim.explain.gf2 import Flags
from leaksim.explain.places import new_place, old_place
from leaksim.explain.replay import Column, Path, event_of, recorded_as, usual_path
from leaksim.explain.spelling import Speller
from leaksim.harness.layout import Words
from leaksim.leak.model import CONTROL_FLOW
from leaksim.report.folding import in_reading_order
from leaksim.report.records import Explanation, Finding, Point, Probe, Value
from leaksim.stats.classes import InputClass

MOST_EXPLAINED = 500
_MOST_TERMS = 400_000
"""Named bits in all explanations together. A dense linear layer has thousands in each word."""


class Sample(NamedTuple):
    """A probe's values in every trace, and their formulas."""

    probe: Probe
    column: Column
    new: tuple[Formula, ...] | None
    old: tuple[Formula, ...] | None

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return (*(self.new or ()), *(self.old or ()))


def explained(
    findings: Sequence[Finding], simulator: Simulator, classes: Sequence[InputClass]
) -> list[Finding]:
    """The findings in the same order, of which those that a reader meets first have their explanation."""
    first = in_reading_order(findings)[:MOST_EXPLAINED]
    used = list(dict.fromkeys(finding.witness.input_class for finding in first))[: most_classes(simulator)]
    if not (first := [finding for finding in first if finding.witness.input_class in used]):
        return list(findings)
    path = usual_path(simulator)
    choices = _occurrences(first, simulator, path)
    probes = [probe for occurrences in choices for occurrence in occurrences for probe in occurrence]
    evidence = Evidence(simulator, path, [classes[n] for n in used], [p.step for p in probes], probes)
    explainer, explanations = Explainer(simulator, evidence), {}
    for finding, (strongest, *others) in zip(first, choices, strict=True):
        if explainer.terms > _MOST_TERMS:
            break
        explanation = explainer.explain(strongest, finding.witness.input_class)
        for occurrence in others:
            if explanation is None or explanation.unnamed:
                other = explainer.explain(occurrence, finding.witness.input_class)
                explanation = other if other and other.bits and not other.unnamed else explanation
        explanations[id(finding)] = explanation
    return [replace(f, explanation=explanations[id(f)]) if id(f) in explanations else f for f in findings]


def _occurrences(
    findings: Sequence[Finding], simulator: Simulator, path: Path
) -> list[list[tuple[Probe, ...]]]:
    """Each witness, and the same code at its first visit, where values are closest to the inputs."""
    addresses, positions = np.unique(path.addresses, return_index=True)
    first_visit = dict(zip(addresses.tolist(), path.keys[positions].tolist(), strict=True))
    choices = []
    for finding in findings:
        strongest = tuple(recorded_as(simulator.program, probe) for probe in finding.witness.probes)
        earliest = tuple(replace(p, step=first_visit.get(p.address, p.step)) for p in strongest)
        choices.append(list(dict.fromkeys((strongest, earliest))))
    return choices


class Explainer:
    def __init__(self, simulator: Simulator, evidence: Evidence) -> None:
        self._harness = simulator.harness
        self._program = simulator.program
        self._evidence = evidence
        self.terms = 0

    def explain(self, probes: Sequence[Probe], input_class: int) -> Explanation | None:
        """None if no replayed trace has all of these probes."""
        evidence = self._evidence
        if any(probe not in evidence.columns for probe in probes):
            return None
        samples = [self.sample(probe, probes[-1].step) for probe in probes]
        present = reduce(np.logical_and, (sample.column.present for sample in samples))
        if not present.any():
            return None
        total = np.zeros((max(len(sample.column.new) for sample in samples), len(present)), np.uint32)
        for sample in samples:
            total[: len(sample.column.new)] ^= sample.column.change * present
        masks = [evidence.unmasked(word, present, input_class) for word in total]
        exposed = self._exposed(samples, total, masks, present)
        speller = Speller([*(f for sample in samples for f in sample.formulas), *(exposed or ())])
        unnamed = [sample for sample in samples if sample.new is None or sample.old is None]
        return Explanation(
            tuple(self.point(sample, speller, int(present.argmax())) for sample in samples),
            speller.value(exposed) if exposed else None,
            sum(mask.bit_count() for mask in masks) or None,
            1 if self._is_condition(probes[-1]) else 32 * len(total),
            evidence.why_unnamed(unnamed[0].column.present, probes[-1].step) if unnamed else None,
            speller.legend,
            probes[-1].step,
        )

    def sample(self, probe: Probe, step: int) -> Sample:
        """Named as of a step, which may be a later one."""
        column = self._evidence.columns[probe]
        if self._is_condition(probe):
            column = replace(column, new=(column.new != 0).astype(np.uint32))
        new, old = (
            self._evidence.formulas(words, column.present, step) for words in (column.new, column.old)
        )
        sample = Sample(probe, column, new, old)
        self.terms += sum(len(bits) for formula in sample.formulas for bits in formula.bits)
        return sample

    def point(self, sample: Sample, speller: Speller, trace: int) -> Point:
        probe, program = sample.probe, self._program
        event = event_of(program, probe)
        site = site_of(program, event.origin if event else probe.address)

        def value(formulas: tuple[Formula, ...] | None, words: Words, place: str) -> Value:
            example = "0x" + "_".join(f"{word:08x}" for word in words[::-1, trace].tolist())
            return Value((formulas and speller.value(formulas)) or None, place, site, None, example)

        new = value(sample.new, sample.column.new, new_place(program, probe))
        if event is None or not event.old:
            return Point(site, event.component.name if event else CONTROL_FLOW, None, new)
        old = value(sample.old, sample.column.old, old_place(program, probe))
        if probe.source == NOBODY or probe.source in self._harness.setup.harness:
            inputs = {
                bit.source.name for word in sample.old or () for bit in word.named if bit.source.is_input
            }
            old = replace(old, left_by=None, input=inputs.pop() if len(inputs) == 1 else None)
        else:
            old = replace(old, left_by=site_of(program, probe.source))
        return Point(site, event.component.name, old, new)

    def _is_condition(self, probe: Probe) -> bool:
        instruction = self._program.bound[probe.address].instruction
        return event_of(self._program, probe) is None and isinstance(instruction.target, int | None)

    def _exposed(
        self, samples: Sequence[Sample], total: Words, masks: Sequence[int], present: Flags
    ) -> list[Formula] | None:
        """From the formulas of the parts or, if those give no unshared value, from that of their XOR."""

        def unshared(words: Iterable[Formula] | None) -> list[Formula] | None:
            exposed = [word.only(mask).unshared() for word, mask in zip(words or (), masks, strict=False)]
            named = [bit for word in exposed for bit in word.named]
            return exposed if named and all(bit.share == UNSHARED for bit in named) else None

        if not any(masks):
            return None
        parts = [part for sample in samples for part in (sample.new, sample.old)]
        if all(part and len(part) == len(total) for part in parts):
            sums = (reduce(xor, words) for words in zip(*filter(None, parts), strict=True))
            if exposed := unshared(sums):
                return exposed
        unmasked = total & np.array(masks, np.uint32)[:, None]
        return unshared(self._evidence.formulas(unmasked, present, samples[-1].probe.step))
