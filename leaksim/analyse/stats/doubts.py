"""Chooses what gets all traces after few: whether some code leaks at all, and which secrets it leaks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from leaksim.analyse.stats.leaks import Leaks, joined
from leaksim.base._native import KeySet
from leaksim.base.arrays import Keys

SURE = 2
"""In `Leaks.secrets`."""
_NEARLY_AS_STRONG = 2 / 3


def unanswered(hits: Leaks, certain: Keys, found: Leaks) -> Leaks:
    """The hits whose code is not `certain` to leak, or that may add a secret to the folded leaks `found`."""
    code, found_code, secrets = hits.code, found.code, hits.secrets.copy()
    is_found = KeySet(found_code).has(code)
    secrets[is_found] *= found.secrets[np.searchsorted(found_code, code[is_found])] != SURE
    return replace(hits, secrets=secrets).select(~KeySet(certain).has(code) | secrets.any(axis=1))


def covering(waiting: Sequence[Leaks]) -> list[int]:
    """Few tasks that between them have all the questions of these hits, at nearly their greatest strength."""
    best = joined(waiting).strongest(1)
    questions, floors = best.question, _NEARLY_AS_STRONG * np.abs(best.t)
    covers = np.zeros((len(waiting), len(best)), np.bool_)
    for row, hits in zip(covers, waiting, strict=True):
        places = np.searchsorted(questions, hits.question)
        row[places[np.abs(hits.t) >= floors[places]]] = True
    chosen: list[int] = []
    while covers.any():
        chosen.append(int(covers.sum(axis=1).argmax()))
        covers = covers[:, ~covers[chosen[-1]]]
    return chosen
