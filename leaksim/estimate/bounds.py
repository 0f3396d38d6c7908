"""Equations 1 to 5 of Mainka and Papagiannopoulos, "Combined Masking and Shuffling for Side-Channel Secure
Ascon on RISC-V": an attack needs at least c * F / (the product of the shares' information) traces.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import StrEnum

_LARGEST_EXPONENT = 1000


class Scheme(StrEnum):
    UNSHUFFLED = "unshuffled"
    TUPLES = "shuffle-tuples"
    SHARES = "shuffle-shares"
    LIGHT = "shuffle-everything-light"

    def equation(self, shares: int) -> int:
        """Shuffling without masking is the case of one share, which the paper numbers on its own."""
        if self is Scheme.TUPLES:
            return 2 if shares == 1 else 3
        return {Scheme.UNSHUFFLED: 1, Scheme.SHARES: 4, Scheme.LIGHT: 5}[self]

    def gain(self, operations: int, shares: int) -> int:
        """F, for an attacker who must find so many shares among so many shuffled operations."""
        choices = {Scheme.UNSHUFFLED: 1, Scheme.LIGHT: 2 * operations}.get(self, operations)
        return choices if self is Scheme.TUPLES else int(choices**shares)


def attack_traces(
    scheme: Scheme, information: Sequence[float], entropy: float, operations: int
) -> float | None:
    """From the information in each share that the attack needs. None where one of them gives none away."""
    if min(information) <= 0:
        return None
    exponent = _log_numerator(scheme, len(information), entropy, operations) - sum(
        map(math.log2, information)
    )
    return 2 ** min(max(exponent, 0.0), _LARGEST_EXPONENT)


def tolerable_information(scheme: Scheme, shares: int, entropy: float, operations: int, traces: int) -> float:
    """The most that each share may give away, if an attack is to need so many traces."""
    return 2 ** ((_log_numerator(scheme, shares, entropy, operations) - math.log2(traces)) / shares)


def _log_numerator(scheme: Scheme, shares: int, entropy: float, operations: int) -> float:
    return math.log2(entropy) + math.log2(scheme.gain(operations, shares))
