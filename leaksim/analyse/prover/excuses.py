"""Asks declassification about the prover's leaks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress

from leaksim.analyse.prover.counterexamples import Claim, points_of
from leaksim.analyse.stats.tasks import Released, Task
from leaksim.base.arrays import Keys
from leaksim.base.gf2 import Flags


@dataclass(frozen=True, slots=True)
class Excuses:
    declassify: Callable[[Task, Keys], Released]
    task: Task
    """Of a random class."""
    tested: Collection[tuple[int, str]]
    """The addresses and components at which the test has found a leak, released or not."""

    def on_random_inputs(self, points: Keys) -> Flags:
        return self.declassify(self.task, points).declassified

    def refused(self, unseen: Sequence[Claim]) -> Iterator[Claim]:
        """A leak that the test has missed is rare or faint, and so passes on random inputs whatever it holds.

        It is judged on those of its counterexample. At first order, none of its bits may be left to the test.
        """
        by_inputs = defaultdict(list)
        for claim in unseen:
            for values in (claim.example.first, claim.example.second):
                by_inputs[tuple(values.items())].append(claim)
        usual = self.task.input_class
        for inputs, claims in by_inputs.items():
            secrets, publics = (
                {name: bytes.fromhex(text) for name, text in inputs if name in names}
                for names in (usual.secrets, usual.publics)
            )
            task = replace(self.task, input_class=replace(usual, secrets=secrets, publics=publics))
            order = len(claims[0].probes)
            judged = self.declassify(task, points_of(claims, order))
            yield from compress(claims, ~(judged.whole if order == 1 else judged.declassified))
