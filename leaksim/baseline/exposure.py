"""Counts the bits that each finding leaves unmasked, so that a baseline notices a leak that grows.

The traces depend on no option, so equal code gives equal counts whatever the seed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from leaksim.analyse.stats.classes import InputClass, input_classes
from leaksim.base import _native
from leaksim.base.arrays import Keys, Words, distinct
from leaksim.base.errors import LeaksimError
from leaksim.baseline.joining import joined_bits
from leaksim.baseline.operands import operand_observer
from leaksim.results.records import Exposure, Finding
from leaksim.simulate.execute.replay import common_changes, path_of
from leaksim.simulate.execute.simulator import Simulator
from leaksim.simulate.leak.model import CONTROL_FLOW

_Events = Sequence[tuple[int, int]] | None
"""Addresses and numbers of events, or None for all."""

_TRACES = 64
"""In a group: a column of them fills one key."""
_VISITS = (32, 256, 8192)
"""Of each instruction. Those that still bring new bits get the next number."""
_STEPS_AT_ONCE = 8192
_SEED = 0


def measured(findings: Sequence[Finding], simulator: Simulator) -> list[Finding]:
    """The same findings, each with its exposure."""
    if not findings:
        return []
    (input_class,) = input_classes(simulator.harness.scenario, _SEED, tvla=True)
    counts: dict[int, Exposure] = {}
    try:
        counter = _BitCounter(simulator, input_class)
        addresses = {index: _addresses(finding) for index, finding in enumerate(findings)}
        events = _events(simulator, findings)
        bare = counter.count(simulator, addresses, lambda changes, n: changes.of(findings[n]), events)
        observer, places = operand_observer(findings, simulator, counter.path)
        met = counter.count(observer, places, lambda changes, index: changes.at(places[index][0]))
        counts = {n: Exposure(*bare.get(n, (0, 0)), None, met.get(n, (0, 0))[0]) for n in addresses}
        for index, joined in joined_bits(findings, simulator, input_class, counter.path):
            counts[index] = replace(counts[index], joined=joined)
    except LeaksimError:
        # These are other public inputs than the test's, and the firmware may refuse them.
        simulator.recover()
    return [replace(finding, exposure=counts.get(index)) for index, finding in enumerate(findings)]


def _addresses(finding: Finding) -> list[int]:
    others = [site.address for site in finding.sources] if finding.order > 1 else []
    return [*(probe.address for probe in finding.witness.probes), *others]


def _events(simulator: Simulator, findings: Sequence[Finding]) -> _Events:
    """Those that the findings need. A higher order may need any."""
    if any(finding.order > 1 for finding in findings):
        return None
    return [
        (probe.address, number)
        for finding in findings
        for probe in finding.witness.probes
        for number, event in enumerate(simulator.program.bound[probe.address].events)
        if event.component.name == finding.component
    ]


class _BitCounter:
    def __init__(self, simulator: Simulator, input_class: InputClass) -> None:
        groups = (input_class.fixed("exposure"), input_class.random("exposure"))
        self._rows = np.concatenate([simulator.harness.draw(group, 0, _TRACES).rows for group in groups])
        self._secret_bits = 8 * sum(map(len, input_class.secrets.values()))
        self.path = path_of(simulator, self._rows[0])
        order = np.argsort(self.path.addresses, kind="stable")
        addresses, starts = np.unique(self.path.addresses[order], return_index=True)
        self._steps = dict(zip(addresses.tolist(), np.split(self.path.keys[order], starts[1:]), strict=False))

    def count(
        self,
        simulator: Simulator,
        places: Mapping[int, Sequence[int]],
        words_of: _WordsOf,
        events: _Events = None,
    ) -> dict[int, tuple[int, int]]:
        """The different unmasked bits at each finding's addresses, and the most in one occurrence."""
        counts = {}
        for visits in _VISITS:
            growing = {}
            for index, samples in self._samples(simulator, places, words_of, events, visits):
                columns = _unmasked_columns(samples)
                every = _kinds(columns)
                counts[index] = min(every, self._secret_bits), int((columns != 0).sum(axis=1).max())
                has_more = any(len(self._steps.get(at, ())) > visits for at in places[index])
                if has_more and every < self._secret_bits and _kinds(columns[: len(columns) // 2]) < every:
                    growing[index] = places[index]
            places = growing
        return counts

    def _samples(
        self,
        simulator: Simulator,
        places: Mapping[int, Sequence[int]],
        words_of: _WordsOf,
        events: _Events,
        visits: int,
    ) -> Iterator[tuple[int, Words]]:
        """[occurrence, word, trace] of each finding, in the fixed and the random group."""
        # Each replay runs the whole trace, so a long one gets few.
        at_once = max(_STEPS_AT_ONCE, len(self.path.keys) // 64)
        waiting: list[int] = []
        steps: set[int] = set()
        for number, (index, addresses) in enumerate(places.items(), 1):
            waiting.append(index)
            for address in filter(self._steps.__contains__, addresses):
                steps.update(_some(self._steps[address], visits))
            if len(steps) >= at_once or number == len(places):
                changes = _Changes(simulator, *common_changes(simulator, self._rows, steps, events))
                yield from ((n, words) for n in waiting if len(words := words_of(changes, n)))
                waiting, steps = [], set()


def _kinds(columns: Keys) -> int:
    """Zeros aside."""
    return len(distinct(columns[columns != 0]))


def _some(steps: Keys, count: int) -> list[int]:
    """The first ones, and a quarter spread over the rest, since a leak may begin late."""
    if len(steps) > count:
        first = 3 * count // 4
        steps = steps[np.r_[:first, np.linspace(first, len(steps) - 1, count - first, dtype=int)]]
    return list(steps.tolist())


class _Changes:
    """Of the probes that every trace has."""

    def __init__(self, simulator: Simulator, points: Keys, values: Words) -> None:
        self._program, self._values = simulator.program, values
        self._by_code: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
        for index, code in enumerate(zip(points[:, 1].tolist(), points[:, 2].tolist(), strict=True)):
            self._by_code[code].append(index)

    def of(self, finding: Finding) -> Words:
        if finding.component == CONTROL_FLOW or not finding.witness.probes:
            return self._values[:0]
        last = finding.witness.probes[-1]
        indices = self._at(last.address, finding.component)
        if finding.order == 1:
            return self._values[sorted(indices)]
        if finding.order == 2:
            # The strongest pair is a matter of chance, so every source gets its turn.
            sources = {last.address, *(site.address for site in finding.sources)}
            others = [self._values[[n for at in sorted(sources) for n in self._at(at, None, 2)]]]
        else:
            others = [
                self._values[self._by_code[p.address, p.event][:2]] for p in finding.witness.probes[:-1]
            ]
        words = self._values[indices[:2]]
        for other in others:
            words = (words[:, None] ^ other).reshape(-1, *words.shape[1:])
        return words

    def at(self, address: int) -> Words:
        return self._values[sorted(self._at(address, None))]

    def _at(self, address: int, component: str | None, visits: int | None = None) -> list[int]:
        # An observer knows only the code on the paths that it has replayed.
        events = enumerate(self._program.bound[address].events if address in self._program.bound else ())
        chosen = (number for number, event in events if component in (None, event.component.name))
        return [index for number in chosen for index in self._by_code[address, number][:visits]]


_WordsOf = Callable[[_Changes, int], Words]


def _unmasked_columns(samples: Words) -> Keys:
    """[occurrence, bit]: how each bit follows the secrets in the random group. 0 if masks move it too."""
    columns = _native.unmasked_columns(np.ascontiguousarray(samples).reshape(-1, 2 * _TRACES))
    return columns.reshape(len(samples), -1)
