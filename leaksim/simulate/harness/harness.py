"""A prepared scenario: what the engines run, the rows that they read, and the meaning of those they write."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from leaksim.base.arrays import Bytes, Words
from leaksim.base.errors import LeaksimError, suggestion
from leaksim.simulate.harness import sharing
from leaksim.simulate.harness.assembler import Stream
from leaksim.simulate.harness.calls import CallPlan
from leaksim.simulate.harness.inputs import Batch, Group, draw_input
from leaksim.simulate.harness.names import Extent
from leaksim.simulate.harness.placement import Placement
from leaksim.simulate.harness.rows import Rows
from leaksim.simulate.harness.script import Script
from leaksim.simulate.harness.setup import Setup
from leaksim.simulate.harness.snapshots import Watch
from leaksim.target.scenario.records import Peripheral, Role, Scenario, Window

_MASKINGS_PER_VECTOR = 4
_SHOWN_BYTES = 64


@dataclass(frozen=True, slots=True)
class Harness:
    scenario: Scenario
    setup: Setup
    call_plan: CallPlan
    stack_top: int
    """The stack pointer at a call that has no arguments on the stack."""
    _rows: Rows
    _script: Script
    _reference: Callable[[object], object] | None
    extents: Sequence[Extent]
    """What leaksim added to the firmware's memory."""
    snapshots: tuple[Watch, ...] = ()

    @property
    def sources(self) -> tuple[str, ...]:
        """Everything random that the scenario declares: inputs that pin no value, stubs and devices."""
        inputs = (v.name for v in self.scenario.inputs if v.role is Role.RANDOM and v.value is None)
        return (*inputs, *self._rows.streams)

    @property
    def placements(self) -> tuple[Placement, ...]:
        """Which bit of which share each bit of an input row holds."""
        return self._rows.inputs

    @property
    def output_placements(self) -> tuple[Placement, ...]:
        return self._rows.outputs

    @property
    def streams(self) -> Mapping[str, Stream]:
        """Where an input row has the key of each random stub and device."""
        return self._rows.streams

    @property
    def python_files(self) -> tuple[Path, ...]:
        """The scenario's Python file, then the neighbours that it imported."""
        return tuple(self._script.files)

    @property
    def checks_outputs(self) -> bool:
        return self._reference is not None or bool(self.scenario.vectors)

    def with_window(self, window: Window | None) -> Scenario:
        """The scenario with another window. The devices that this one's triggers imply stay."""
        declared = {device.address for device in self.scenario.devices}
        implied = (device.address for device in self.setup.devices if device.address not in declared)
        devices = (Peripheral(at, 0, "window") for at in implied)
        return replace(self.scenario, window=window, devices=(*self.scenario.devices, *devices))

    def draw(self, group: Group, first: int, count: int) -> Batch:
        return self._rows.draw(group, first, count)

    def encode(self, shares: Mapping[str, Bytes], keys: Mapping[str, Words] | None = None) -> Words:
        """The rows of traces whose `Batch.shares` and `Batch.keys` were stored."""
        return self._rows.encode(shares, keys or {})

    def replay(self, shares: Mapping[str, Bytes], keys: Mapping[str, Words] | None = None) -> Batch:
        """As `encode`, with the unshared values that `verify` needs."""
        return self._batch(shares, keys or {}, None)

    def decode(self, outputs: Words) -> dict[str, Bytes]:
        """The unshared value of each output."""
        return self._rows.decode(outputs)

    def draws(self, outputs: Words) -> dict[str, Words]:
        """How many words each trace drew from each random stub and device."""
        return self._rows.draws(outputs)

    def known_answers(self) -> Batch | None:
        """The scenario's vectors, each under a few maskings."""
        vectors, count = self.scenario.vectors, _MASKINGS_PER_VECTOR
        if not vectors:
            return None
        batch = self.draw(Group(0), 0, count * len(vectors))
        shares = {name: array.copy() for name, array in batch.shares.items()}
        for n, vector in enumerate(vectors):
            for variable in self.scenario.inputs:
                if variable.name in vector.inputs:
                    pinned = replace(variable, value=vector.inputs[variable.name])
                    shares[variable.name][n * count : (n + 1) * count] = draw_input(
                        pinned, Group(n), 0, count
                    )[1]
        expected = tuple(vector.outputs for vector in vectors for _ in range(count))
        return replace(self._batch(shares, batch.keys, len(batch.rows)), expected=expected)

    def verify(self, batch: Batch, outputs: Words) -> None:
        """Raises `LeaksimError` where an output differs from a known answer or from the reference."""
        if not batch.expected and self._reference is None:
            return
        actual = self.decode(outputs)
        for trace, answers in enumerate(batch.expected):
            for name, expected in answers.items():
                if actual[name][trace].tobytes() != expected:
                    source = f"vectors[{trace // _MASKINGS_PER_VECTOR}]"
                    raise _mismatch(name, source, batch, trace, expected, actual[name])
        for name, results in self._referenced(batch, actual).items():
            if not np.array_equal(results, actual[name]):
                trace = int(np.argmax((results != actual[name]).any(axis=1)))
                raise _mismatch(name, "the reference", batch, trace, results[trace].tobytes(), actual[name])

    def describe(self, address: int) -> str | None:
        """What the harness has at an address, such as "input x", "stub rand" or "stack"."""
        return next((e.label for e in self.extents if 0 <= address - e.address < e.size), None)

    def _batch(self, shares: Mapping[str, Bytes], keys: Mapping[str, Words], count: int | None) -> Batch:
        rows = self._rows.encode(shares, keys, count)
        values = {v.name: sharing.combine(v.sharing, shares[v.name]) for v in self.scenario.inputs}
        return Batch(rows, values, shares, keys)

    def _referenced(self, batch: Batch, actual: Mapping[str, Bytes]) -> dict[str, Bytes]:
        count = len(batch.rows)
        if self._reference is None or not count:
            return {}
        results = self._reference({name: value.copy() for name, value in batch.values.items()})
        if not isinstance(results, Mapping) and len(actual) == 1:
            results = dict.fromkeys(actual, results)
        if not isinstance(results, Mapping) or not results:
            raise LeaksimError(f"{self._script.path}: the reference must return a dict of outputs by name.")
        for name in results:
            if name not in actual:
                raise LeaksimError(
                    f"{self._script.path}: the reference returns '{name}', which is not in [outputs]."
                    + suggestion(str(name), actual)
                )
        return {
            name: self._script.as_bytes(result, count, f"the reference's '{name}'", actual[name].shape[1])
            for name, result in results.items()
        }


def _mismatch(
    name: str, source: str, batch: Batch, trace: int, expected: bytes, actual: Bytes
) -> LeaksimError:
    found = actual[trace].tobytes()
    first = next(n for n, (a, b) in enumerate(zip(expected, found, strict=True)) if a != b)
    start = first - first % _SHOWN_BYTES
    lines = [(f"input {key}", _hex(value[trace].tobytes(), 0)) for key, value in batch.values.items()]
    lines += [("expected", _hex(expected, start)), ("actual", _hex(found, start))]
    width = max(len(label) for label, _ in lines)
    return LeaksimError(
        f"the output '{name}' differs from {source}, first at byte {first}. Check the arguments, and the "
        "layout of the inputs and outputs.\n" + "\n".join(f"  {a:{width}}  {b}" for a, b in lines)
    )


def _hex(data: bytes, start: int) -> str:
    end = start + _SHOWN_BYTES
    return "... " * (start > 0) + data[start:end].hex(" ", -4) + " ..." * (end < len(data))
