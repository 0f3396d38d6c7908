"""Holds the prover to enumeration on seeded random programs, and stops at the first wrong verdict.

PYTHONPATH=tests python -m benchmarks.enumeration [--seed S] [KIND...]
"""

from __future__ import annotations

import argparse
import tempfile
from collections import Counter
from itertools import cycle, islice
from pathlib import Path

from support.enumeration import KINDS, compare_random  # type: ignore[import-not-found]
from support.masked_programs import CORES  # type: ignore[import-not-found]

_IN_ONE_ELF = 20
_ELVES = {
    "means": 84,
    "cuts": 54,
    "dense sums": 6,
    "probing": 24,
    "probing with cuts": 30,
    "releases": 18,
    "order 3": 1,
}
_ELVES_OTHERWISE = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=[*KINDS])
    parser.add_argument("--seed", type=int, default=200_000)
    arguments = parser.parse_args()
    total: Counter[str] = Counter()
    for kind in arguments.kinds:
        counts: Counter[str] = Counter()
        first = arguments.seed + 10_000 * [*KINDS].index(kind)
        for core in islice(cycle(CORES), _ELVES.get(kind, _ELVES_OTHERWISE)):
            seeds = range(first + counts["programs"], first + counts["programs"] + _IN_ONE_ELF)
            with tempfile.TemporaryDirectory() as folder:
                counts += compare_random(Path(folder), KINDS[kind], core, seeds)
            counts["programs"] += len(seeds)
        print(f"{kind}: {dict(counts)}", flush=True)
        total += counts
    print(f"all, with no wrong verdict: {dict(total)}")


if __name__ == "__main__":
    main()
