"""Converts between shares and the rows of words that the engines read and write."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from leaksim.base.arrays import Bytes, Words
from leaksim.base.errors import LeaksimError
from leaksim.simulate.harness import sharing
from leaksim.simulate.harness.assembler import COUNTERS, Stream
from leaksim.simulate.harness.inputs import Batch, Group, draw_input, stream
from leaksim.simulate.harness.layout import (
    MAX_STORED_BYTES,
    UNUSED,
    BitMap,
    Gather,
    copy_rows,
    in_order,
    inverse,
    stored_bits,
)
from leaksim.simulate.harness.placement import Placement
from leaksim.simulate.harness.script import Script
from leaksim.target.scenario.records import SEED_CSR, Input, Output, Variable

_MANY_INPUTS = 8


def storage(variable: Variable, script: Script) -> BitMap:
    """The bits that a variable stores: of its shares, or of what its Python function gives or takes."""
    function = _function(variable)
    if function is None:
        return stored_bits(variable)
    if variable.layout:
        raise LeaksimError(f"{variable.where}: give either 'layout' or a Python function.")
    call = script.function(function, variable.where)
    if isinstance(variable, Input):
        result = call(draw_input(variable, Group(0), 0, 2)[1])
        length = script.as_bytes(result, 2, f"the result of {function}()").shape[1]
        rows = result.shape[1] if isinstance(result, np.ndarray) and result.ndim == 3 else 1
        length //= rows
    elif isinstance(variable, Output) and variable.stored is not None:
        rows, length = max(len(variable.at), 1), variable.stored
    else:
        rows, length = variable.shares, variable.bytes
    if rows * length > MAX_STORED_BYTES:
        raise LeaksimError(f"{variable.where}: it stores more than the limit of {MAX_STORED_BYTES:,} bytes.")
    return in_order(rows, length)


def _function(variable: Variable) -> str | None:
    if isinstance(variable, Input):
        return variable.encode
    return variable.decode if isinstance(variable, Output) else None


class _Drawn(NamedTuple):
    numbers: tuple[int, int]
    recipes: dict[str, object]
    batch: Batch


def _recipe(variable: Input, group: Group) -> object:
    """All of a group that the input's shares depend on."""
    pattern, frozen = variable.value or group.fixed.get(variable.name), variable.name in group.frozen
    return pattern, frozen, group.carrier, None if frozen and pattern else group.key


class Rows:
    """An input row holds each input, then each stream's key. An output row ends with each stream's count."""

    def __init__(
        self, inputs: Sequence[Placement], outputs: Sequence[Placement], hooked: Sequence[str], script: Script
    ) -> None:
        keys = inputs[-1].end if inputs else 0
        self._counts = outputs[-1].end if outputs else 0
        self.streams = {name: Stream(keys + 2 * n, COUNTERS[n]) for n, name in enumerate(hooked)}
        self.input_words = keys + 2 * len(hooked)
        self.output_words = self._counts + len(hooked)
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        self._inputs = [(p.variable, p, _encoder(p, script)) for p in inputs if isinstance(p.variable, Input)]
        self._outputs = [(p, _decoder(p, script)) for p in outputs]
        self._last = threading.local()

    def draw(self, group: Group, first: int, count: int) -> Batch:
        """Inputs that are drawn as in this thread's last batch are taken from it.

        Many groups differ in one input alone, so drawing all would cost the square of their number.
        """
        last: _Drawn | None = getattr(self._last, "drawn", None)
        if last is None or last.numbers != (first, count):
            empty = Batch(np.empty((count, self.input_words), np.uint32), {}, {}, {})
            last = _Drawn((first, count), {}, empty)
        self._last.drawn = None
        rows, values, shares = last.batch.rows, dict(last.batch.values), dict(last.batch.shares)
        for variable, placement, encoder in self._inputs:
            name, recipe = variable.name, _recipe(variable, group)
            if last.recipes.get(name) != recipe:
                values[name], shares[name] = draw_input(variable, group, first, count)
                last.recipes[name] = recipe
                if count:
                    copy_rows(rows[:, placement.first : placement.end], encoder(shares[name]))
        keys = {name: stream(group, name, name in group.frozen, first, count, 2) for name in self.streams}
        for name, source in self.streams.items():
            rows[:, source.column : source.column + 2] = keys[name]
        if len(self._inputs) < _MANY_INPUTS:
            return Batch(rows, values, shares, keys)
        self._last.drawn = last._replace(batch=Batch(rows, values, shares, keys))
        return Batch(rows.copy(), dict(values), dict(shares), keys)

    def encode(
        self, shares: Mapping[str, Bytes], keys: Mapping[str, Words], count: int | None = None
    ) -> Words:
        if count is None:
            count = max([*map(len, shares.values()), *map(len, keys.values())], default=0)
        rows = np.empty((count, self.input_words), np.uint32)
        for variable, placement, encoder in self._inputs if count else ():
            stored = shares.get(variable.name)
            shape = (count, variable.shares, variable.bytes)
            if stored is None or stored.shape != shape or stored.dtype != np.uint8:
                raise LeaksimError(f"the shares of '{variable.name}' must be a uint8 array of shape {shape}.")
            copy_rows(rows[:, placement.first : placement.end], encoder(stored))
        for name, source in self.streams.items():
            # No scenario declares that one, and data may only look like a read of it.
            key = keys.get(name, np.zeros((count, 2), np.uint32) if name == SEED_CSR else None)
            if key is None or key.shape != (count, 2) or key.dtype != np.uint32:
                raise LeaksimError(f"the keys of '{name}' must be a uint32 array of shape {(count, 2)}.")
            copy_rows(rows[:, source.column : source.column + 2], key)
        return rows

    def decode(self, outputs: Words) -> dict[str, Bytes]:
        if not len(outputs):
            return {p.variable.name: np.empty((0, p.variable.bytes), np.uint8) for p, _ in self._outputs}
        return {
            p.variable.name: decoder(outputs[:, p.first : p.end].copy().view(np.uint8))
            for p, decoder in self._outputs
        }

    def draws(self, outputs: Words) -> dict[str, Words]:
        return {name: outputs[:, column] for column, name in enumerate(self.streams, self._counts)}


def _stored_bytes(placement: Placement) -> int:
    return int(np.count_nonzero(placement.bits != UNUSED)) // 8


def _encoder(placement: Placement, script: Script) -> Callable[[Bytes], Bytes]:
    length, function = _stored_bytes(placement), _function(placement.variable)
    gather = Gather(placement.bits, length)
    if function is None:
        return lambda shares: gather(shares.reshape(len(shares), -1))
    call, what = script.function(function, placement.variable.where), f"the result of {function}()"
    return lambda shares: gather(script.as_bytes(call(shares.copy()), len(shares), what, length))


def _decoder(placement: Placement, script: Script) -> Callable[[Bytes], Bytes]:
    variable, function = placement.variable, _function(placement.variable)
    gather = Gather(inverse(placement.bits, _stored_bytes(placement)), placement.bits.size // 8)
    if function is None:
        return lambda row: sharing.combine(
            variable.sharing, gather(row).reshape(len(row), variable.shares, -1)
        )
    call, what = script.function(function, variable.where), f"the result of {function}()"
    return lambda row: script.as_bytes(call(gather(row)), len(row), what, variable.bytes)
