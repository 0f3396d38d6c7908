"""Every statistical constant of the test. docs/reference/statistics.md gives the reasons."""

from __future__ import annotations

import math
from statistics import NormalDist

SCREENING_ALPHA = 0.01
"""The chance, per order, that a clean program has any hit at all."""
CONFIRMING_ALPHA = 1e-4
"""The chance that fresh traces then repeat a false hit."""
ATTRIBUTION_ALPHA = 1e-4
LIKELY_SECRET = 3.0
"""The |z| that names a secret where none reaches the threshold for that."""
STRONG = 12.0
"""The |z| of a leak in few traces from which those are also enough to find its secrets."""
NEAR_MISS = 0.75
"""Visits that together come so near to the threshold are tested again, counted through the whole call."""
TIMES_FOR_RARE_CODE = 16
"""At most so many times a run's traces go into a second test of code that it seldom met."""
TVLA_THRESHOLD = 4.5

ENOUGH_SAMPLES = 100
"""A probe with fewer samples in a group is untested."""
LARGEST_UNTESTED_SHARE = 0.05
"""Of all samples. Beyond it, a pass would mean too little."""

FEWEST_TRACES = {1: 128, 2: 512, 3: 2048}
"""In a group, for a pass at each order."""
_DEFAULT_TRACES = {1: 2048, 2: 16384, 3: 131072}
_INTERACTING_TRACES = 32768
"""Where bits interact, a sample is a sum of products, and as noisy as a statistic of the second order."""
_POWER_OF_EACH_STAGE = 0.995

_BATCH = 256
"""Fewer traces take nearly as long."""
CHECKING_TRACES = _BATCH
"""In a group, for a probe whose verdict is known."""
_CHEAP_INSTRUCTIONS = 4_000_000
"""A stage of one class that runs no more than these takes milliseconds, and gets all its traces."""
_RARE_CODE_WORK = 1 << 28
_COST_OF_A_TRACE = 256
"""Of drawing its inputs, in instructions."""
_FEW = 1 / 16
_PAUSES = (3 / 8, 5 / 8)
_LOST_AT_A_PAUSE = 5e-4
"""The chance that a statistic is given up which all traces would have taken just to the threshold."""


def default_group_size(order: int, probe_words: int, *, interacting: bool = False) -> int:
    """The noise grows with the width of a probe, and of each factor of a product, and so must the traces."""
    size = _DEFAULT_TRACES[order] * int(probe_words ** max(order - 1, 1))
    return max(size, _INTERACTING_TRACES * probe_words) if interacting else size


def affordable_traces(instructions: float) -> int:
    """For meeting rare code: as many as take a fraction of a second."""
    return int(_RARE_CODE_WORK / (instructions + _COST_OF_A_TRACE))


def screening_threshold(statistics: int) -> float:
    return two_sided(SCREENING_ALPHA / max(statistics, 1))


def pauses(size: int, instructions: float) -> list[int]:
    """After how many of a group's traces to give up the statistics that are far from a hit."""
    if size < 4 * _BATCH or 2 * size * instructions <= _CHEAP_INSTRUCTIONS:
        return []
    return sorted({_BATCH * math.ceil(share * size / _BATCH) for share in _PAUSES})


def hopeless_below(threshold: float, share: float) -> float:
    """The |z|, after a share of the traces, that a statistic all but surely passes if it ends as a hit.

    Given its end, its course is a Brownian bridge, whatever the size of the leak.
    """
    return threshold * math.sqrt(share) + NormalDist().inv_cdf(_LOST_AT_A_PAUSE) * math.sqrt(1 - share)


def few_traces(size: int, instructions: float, secrets: int) -> int:
    """In a group, for the first attempt to confirm and attribute."""
    cheap = _CHEAP_INSTRUCTIONS / (max(instructions, 1) * (2 + secrets))
    return _BATCH * math.ceil(max(size * _FEW, cheap) / _BATCH)


def confirming_threshold(hits: int, screening: float, looks: int = 1) -> float:
    """One-sided, as a hit must repeat with its sign. Never above the first, which bounds the power lost."""
    return min(two_sided(2 * CONFIRMING_ALPHA / (hits * looks)), screening)


def attribution_threshold(comparisons: int) -> float:
    return two_sided(ATTRIBUTION_ALPHA / comparisons)


def detectable_difference(threshold: float, standard_error: float) -> float:
    """The difference of means that passes both stages in 99% of runs."""
    return (threshold + NormalDist().inv_cdf(_POWER_OF_EACH_STAGE)) * standard_error


def two_sided(alpha: float) -> float:
    """The |z| that chance passes so often."""
    return -NormalDist().inv_cdf(alpha / 2)
