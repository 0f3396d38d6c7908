"""Counts the secret bits whose shares all meet in a finding. A sum leaks them, and bares few."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from leaksim.analyse.stats.classes import InputClass
from leaksim.base.arrays import Words
from leaksim.results.records import Finding
from leaksim.simulate.execute.replay import WindowPath, columns_of, recorded_as
from leaksim.simulate.execute.simulator import Simulator

_BASES = 8
"""Traces in which each bit is flipped. Half have secrets of zero, where comparisons of shares turn."""
_MOST_INSTRUCTIONS = 1 << 25
_CHEAP_TRACES = 4200
"""Enough for 32 bytes in two shares. However long they are, the shortest test runs as many."""
_MOST_SAMPLES = 1 << 20


def joined_bits(
    findings: Sequence[Finding], simulator: Simulator, input_class: InputClass, path: WindowPath
) -> Iterator[tuple[int, int]]:
    """By the index of a finding of the first order. It gives nothing if that would take long."""
    harness, program = simulator.harness, simulator.program
    secrets = [v for v in harness.scenario.inputs if v.name in input_class.secrets and v.shares > 1]
    traces = _BASES * (2 + sum(8 * v.bytes * v.shares for v in secrets))
    probes = {n: f.witness.probes[0] for n, f in enumerate(findings) if len(f.witness.probes) == 1}
    if not secrets or not 0 < traces * len(probes) <= _MOST_SAMPLES:
        return
    if traces > _CHEAP_TRACES and traces * len(path.keys) > _MOST_INSTRUCTIONS:
        return
    # The witness is the strongest visit, which depends on the seed.
    firsts = dict(zip(path.addresses[::-1].tolist(), path.keys[::-1].tolist(), strict=True))
    wanted = {
        n: recorded_as(program, replace(probe, step=firsts.get(probe.address, probe.step)))
        for n, probe in probes.items()
    }
    rows = np.concatenate([*_flipped(simulator, input_class, [v.name for v in secrets])])
    columns = columns_of(simulator, rows, {*wanted.values()})
    for index, probe in wanted.items():
        if column := columns.get(probe):
            values = column.change.reshape(len(column.change), -1, _BASES)
            present = column.present.reshape(-1, _BASES)
            changes = (values ^ values[:, :1]) * (present & present[:1])
            # What fresh randomness moves is masked.
            masked = np.bitwise_or.reduce(changes[:, 1], axis=1)[:, None, None]
            moves = (changes[:, 2:] & ~masked).any(axis=(0, 2))
            each = np.split(moves, np.cumsum([8 * v.bytes * v.shares for v in secrets])[:-1])
            met = (m.reshape(v.shares, -1).all(axis=0).sum() for v, m in zip(secrets, each, strict=True))
            # None at all means that fresh randomness hid them.
            if count := int(sum(met)):
                yield index, count


def _flipped(simulator: Simulator, input_class: InputClass, names: Sequence[str]) -> Iterator[Words]:
    """The bases, the same with other randomness, and then with each bit of each share flipped."""
    harness = simulator.harness
    zeros = replace(input_class, secrets={name: bytes(len(v)) for name, v in input_class.secrets.items()})
    base, other = (
        harness.draw(group, 0, _BASES) for group in (input_class.random("joined"), zeros.fixed("joined"))
    )
    half = (np.arange(_BASES) % 2 == 0)[:, None, None]
    shares = {
        name: np.where(half, other.shares[name], v) if name in names else v for name, v in base.shares.items()
    }
    yield harness.encode(shares, base.keys)
    yield harness.encode(shares | {n: v for n, v in other.shares.items() if n in harness.sources}, other.keys)
    for name in names:
        count = 8 * shares[name][0].size
        flips = np.packbits(np.eye(count, dtype=np.uint8), axis=1, bitorder="little")
        many = {n: np.tile(v, (count, 1, 1)) for n, v in shares.items()}
        many[name] ^= np.repeat(flips, _BASES, axis=0).reshape(many[name].shape)
        yield harness.encode(many, {n: np.tile(v, (count, 1)) for n, v in base.keys.items()})
