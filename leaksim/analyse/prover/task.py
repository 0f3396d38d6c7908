"""Describes a scenario's inputs to the prover, and runs it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from leaksim.base import _native
from leaksim.simulate.execute.simulator import Simulator, Worker
from leaksim.simulate.harness import sharing
from leaksim.simulate.harness.harness import Harness
from leaksim.simulate.harness.inputs import Group
from leaksim.simulate.harness.placement import Placement
from leaksim.target.scenario.records import Draw, Input, Output, Role, Scenario

SHORTEST_PATH_TO_CUT = 2048
"""Cuts keep a cipher's expressions small. A gadget's are small anyway, and easier to count as they are."""
_WHOLE_TRACE = 1 << 40
_NEARLY_UNIFORM = 2.0**-20
"""A stub's draw below a bound is biased by up to 2^-32, which must not pass for a leak."""


@dataclass(frozen=True, slots=True)
class InputBits:
    bytes: int
    shares: int
    additive: bool
    word: int
    modulus: int
    column: int
    bits: Sequence[int]
    role: str = Role.PUBLIC
    encoded: bool = False
    encodings: Sequence[Sequence[int]] = ()
    pinned: Sequence[int] | None = None


class ProofTask(NamedTuple):
    """native/src/prover/mod.rs explains the fields."""

    inputs: Sequence[InputBits]
    released: Sequence[InputBits]
    publics: Sequence[bytes]
    order: int
    span: int
    probing: bool
    budget: int
    hurried: bool
    cut_from: int
    negligible: float


def decide(
    simulator: Simulator,
    budget: int,
    *,
    order: int = 1,
    span: int | None = None,
    probing: bool = False,
    hurried: bool = False,
    cut_from: int = SHORTEST_PATH_TO_CUT,
    bare: bool = False,
) -> _native.Verdicts:
    """`bare` takes each share and random input for a secret, so that every use of one leaks."""
    harness = simulator.harness
    inputs = harness.scenario.inputs
    first = harness.draw(Group(0), 0, 1).values
    bits = [_bits(harness, *pair) for pair in zip(inputs, harness.placements, strict=True)]
    bits = [*map(_bared, bits)] if bare else bits
    task = ProofTask(
        bits,
        [] if bare else _released(harness),
        [first[v.name][0].tobytes().ljust(each.bytes, b"\0") for v, each in zip(inputs, bits, strict=True)],
        order,
        span or _WHOLE_TRACE,
        probing,
        budget,
        hurried,
        cut_from,
        _NEARLY_UNIFORM if _has_bounded_draws(harness.scenario) else 0.0,
    )

    def row_of(values: Sequence[bytes]) -> list[int]:
        publics = {v.name: value for v, value in zip(inputs, values, strict=True) if v.role is Role.PUBLIC}
        return list(harness.draw(Group(0, publics), 0, 1).rows[0].tolist())

    def work(worker: Worker) -> _native.Verdicts:
        with simulator.explaining_faults():
            return _native.prove(worker.engine, task, row_of)

    return simulator.once(work)


def _placed(placement: Placement) -> InputBits:
    variable, scheme = placement.variable, placement.variable.sharing
    shape = (variable.bytes, variable.shares, scheme.additive, scheme.word, scheme.modulus)
    return InputBits(*shape, placement.first, placement.bits.tolist())


def _bits(harness: Harness, variable: Input, placement: Placement) -> InputBits:
    value = variable.value
    return replace(
        _placed(placement),
        role=variable.role,
        encoded=variable.encode is not None,
        encodings=_encodings(harness, variable, placement),
        pinned=None if value is None else sharing.reduced(variable.sharing, value).tobytes(),
    )


def _released(harness: Harness) -> list[InputBits]:
    """Nothing, unless each is made of plain bits."""
    outputs = [(p.variable, p) for p in harness.output_placements if isinstance(p.variable, Output)]
    outputs = [(output, placement) for output, placement in outputs if output.released]
    is_plain = all(v.decode is None and v.sharing.modulus.bit_count() == 1 for v, _ in outputs)
    return [_placed(placement) for _, placement in outputs if is_plain]


def _bared(bits: InputBits) -> InputBits:
    if bits.role == Role.PUBLIC or bits.pinned is not None or bits.encoded:
        return bits
    size = bits.bytes * bits.shares
    return replace(bits, role=Role.SECRET, bytes=size, shares=1, additive=False, word=1, modulus=256)


def _encodings(harness: Harness, variable: Input, placement: Placement) -> list[list[int]]:
    """What a Python encoder makes of each value of one random byte. With more values it stays unknown."""
    values = variable.sharing.modulus
    is_a_free_byte = (
        variable.shares == variable.bytes == 1 and not values & values - 1 and variable.value is None
    )
    if variable.encode is None or variable.role is not Role.RANDOM or not is_a_free_byte:
        return []
    batch = harness.draw(Group(0), 0, values)
    shares = {**batch.shares, variable.name: np.arange(values, dtype=np.uint8).reshape(-1, 1, 1)}
    return list(harness.encode(shares, batch.keys)[:, placement.first : placement.end].tolist())


def _has_bounded_draws(scenario: Scenario) -> bool:
    draws = (stub.returns for stub in scenario.stubs if isinstance(stub.returns, Draw))
    return any(draw.below & draw.below - 1 for draw in draws)
