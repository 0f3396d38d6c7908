"""Counts the bits of a leak that the secrets change and the masks do not, on real traces of its class."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from leaksim.analyse.stats.classes import InputClass
from leaksim.base.arrays import Words
from leaksim.base.gf2 import varying_bits
from leaksim.results.records import Probe
from leaksim.simulate.execute.program import Program
from leaksim.simulate.execute.replay import columns_of, event_of
from leaksim.simulate.execute.simulator import Simulator

_GROUP_TRACES = 64
_FEWEST_IN_A_GROUP = 12
_ROW_BYTES = 96 << 20


def is_condition(program: Program, probe: Probe) -> bool:
    """Whether its sample is the one bit that says if an instruction runs."""
    instruction = program.bound[probe.address].instruction
    return event_of(program, probe) is None and isinstance(instruction.target, int | None)


def unmasked_bits(simulator: Simulator, leaks: Sequence[tuple[InputClass, Sequence[Probe]]]) -> list[int]:
    """Of the XOR of all the values at the points of each leak."""
    harness = simulator.harness
    most = max(1, _ROW_BYTES // (8 * _GROUP_TRACES * harness.setup.input_words + 1))
    used = [*{input_class.index: input_class for input_class, _ in leaks}.values()][:most]
    groups = [group for each in used for group in (each.fixed("explain"), each.random("explain"))]
    rows = np.concatenate([harness.draw(group, 0, _GROUP_TRACES).rows for group in groups])
    probes = {probe for _, points in leaks for probe in points}
    columns = columns_of(simulator, rows, probes)
    starts = {each.index: 2 * _GROUP_TRACES * number for number, each in enumerate(used)}

    def count(input_class: InputClass, points: Sequence[Probe]) -> int:
        if any(probe not in columns for probe in points):
            return 0
        start = starts.get(input_class.index, 0)
        traces = slice(start, start + 2 * _GROUP_TRACES)
        present = reduce(np.logical_and, (columns[probe].present[traces] for probe in points))
        total = np.zeros((max(len(columns[probe].new) for probe in points), len(present)), np.uint32)
        for probe in points:
            change = columns[probe].new[:, traces] ^ columns[probe].old[:, traces]
            total[: len(change)] ^= change != 0 if is_condition(simulator.program, probe) else change
        fixed, random = total[:, :_GROUP_TRACES], total[:, _GROUP_TRACES:]
        return sum(map(_unmasked, fixed[:, present[:_GROUP_TRACES]], random[:, present[_GROUP_TRACES:]]))

    return [count(*leak) for leak in leaks]


def _unmasked(fixed: Words, random: Words) -> int:
    masked = varying_bits(fixed)
    if min(len(fixed), len(random)) < _FEWEST_IN_A_GROUP * (2 if masked else 1):
        return 0
    changes = (((random ^ fixed[0]) & ~np.uint32(masked))[:, None] >> np.arange(32, dtype=np.uint32) & 1).sum(
        0
    )
    # Beside masked bits, one that is rarely set could be constant by chance.
    return int(np.count_nonzero(changes >= (len(random) // 4 if masked else 1)))
