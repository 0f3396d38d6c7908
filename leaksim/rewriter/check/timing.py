"""Code may branch on a share and still take constant time. A repair must keep that balance."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from leaksim.analyse.stats.classes import input_classes
from leaksim.base.errors import LeaksimError
from leaksim.simulate.execute.simulator import Simulator
from leaksim.simulate.harness.harness import Harness
from leaksim.simulate.harness.inputs import Batch, Group

_TRACES, _FEWEST_TRACES, _STEPS = 32, 6, 100_000
_KEY = 0x71AE


def balanced_addresses(simulator: Simulator, seed: int) -> set[int]:
    """Those whose visits depend on shares or masks, provided that the total of cycles does not."""
    paths = _paths(simulator, seed)
    if len(paths) < 2 or len({_cycles(simulator, path) for path in paths}) > 1:
        return set()
    first, *others = map(Counter, paths)
    return {address for other in others for address in (first - other) + (other - first)}


def check_balance(repaired: Simulator, seed: int) -> None:
    """For firmware whose original is balanced."""
    if len({_cycles(repaired, path) for path in _paths(repaired, seed)}) > 1:
        raise LeaksimError(
            "the repair would upset the balance of a branch that depends on data, so nothing was written. "
            "Compute without that branch."
        )


def with_the_same_publics(harness: Harness, seed: int) -> Batch:
    return harness.draw(Group(_KEY + seed, input_classes(harness.scenario, seed)[-1].publics), 0, _TRACES)


def _paths(simulator: Simulator, seed: int) -> set[tuple[int, ...]]:
    paths = set()
    with simulator.borrowed() as worker:
        for n, row in enumerate(with_the_same_publics(simulator.harness, seed).rows, 1):
            paths.add(path := tuple(worker.path(row).addresses))
            if n >= _FEWEST_TRACES and n * len(path) > _STEPS:
                break
    return paths


def _cycles(simulator: Simulator, path: Sequence[int]) -> int:
    total, before = 0, None
    for address, following in zip(path, (*path[1:], None), strict=True):
        if address not in simulator.harness.setup.harness:
            instruction = simulator.program.bound[address].instruction
            total += simulator.model.cycles(instruction, following != address + instruction.size, before)
            before = instruction
    return total
