"""Tests whether inputs are shares, from the outputs alone.

Masked code gives the same unshared result however its inputs are shared. If the shares of its output combine
by XOR, in whatever layout, some sums of output bits then stay constant, and the outputs span fewer dimensions
than when the same masks are applied out of place.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from leaksim.base.arrays import Bytes
from leaksim.base.gf2 import Span, integers
from leaksim.base.tomlfile import Table
from leaksim.simulate.harness.inputs import Group, draw_input
from leaksim.simulate.harness.layout import stored_bits
from leaksim.simulate.harness.sharing import split
from leaksim.starter.sketch import InputPiece, Sketch
from leaksim.starter.trial import simulator_of
from leaksim.target.lift import registers
from leaksim.target.load.image import Image
from leaksim.target.scenario.records import Role
from leaksim.target.scenario.variables import read_inputs

_WHOLE_BYTES, _SAMPLED_BYTES = 128, 32
_SHARE_STARTS = (0, 1 / 4, 1 / 3, 1 / 2, 2 / 3, 3 / 4)
_FEWEST_TESTS = 20
_NOISE = 4
_GROUP, _SPARE_TRACES = 4, 24
_INSTRUCTION_BUDGET = 1_500_000_000
"""For each input."""

Values = Mapping[InputPiece, Bytes]


class SharingBench:
    """Traces come in small groups. Only what is under test, and randomness, varies inside a group."""

    def __init__(self, image: Image, sketch: Sketch) -> None:
        """The sketch's inputs must have one piece each. Raises `LeaksimError` if random inputs do not run."""
        table = sketch.table(all_in_buffers=True)
        table["inputs"] = {name: {**keys, "role": "public"} for name, keys in table["inputs"].items()}
        table["outputs"] = {f"output {n}": keys for n, keys in enumerate(_outputs(image, sketch))}
        self._simulator = simulator_of(image, table)
        self._names = {guess.pieces[0]: guess.name for guess in sketch.inputs}
        self._fresh = {guess.pieces[0] for guess in sketch.inputs if guess.role is Role.RANDOM}
        bits = 8 * sum(keys["bytes"] for keys in table["outputs"].values())
        bits += min(8 * max(piece.size for piece in self._names), bits) // 2
        self._traces = _GROUP * ((bits + _SPARE_TRACES) // (_GROUP - 1))
        self._most_tests = _INSTRUCTION_BUDGET // (self._traces * (sketch.footprint.instructions + 1))
        self._tests: Counter[tuple[InputPiece, ...]] = Counter()
        self._ranks: dict[object, int] = {}
        self._batch = self._simulator.harness.draw(Group(1), 0, self._traces)
        if self._most_tests:
            self._run(self._anything([*self._names]))

    @property
    def is_too_long(self) -> bool:
        return self._most_tests < _FEWEST_TESTS

    def support(
        self, pieces: Sequence[InputPiece], sharing: dict[str, Any], masks: Sequence[InputPiece] = ()
    ) -> int:
        """The dimensions that the outputs lose under this sharing, or 0 if too few. `masks` vary too."""
        self._tests[tuple(pieces)] += 1
        if self._tests[tuple(pieces)] > self._most_tests:
            return 0
        lost, wrong = self._loss(pieces, sharing, masks)
        bits = 8 * sum(piece.size for piece in pieces) // sharing["shares"]
        return lost if lost >= max(_NOISE, wrong // 64, min(bits, wrong // 2) // 4) else 0

    def refutes(self, pieces: Sequence[InputPiece], sharing: dict[str, Any]) -> bool:
        """For a sharing without support. Code that is linear in the masks fits any, and so refutes none."""
        if not self._most_tests:
            return False
        # A few sums that hold are the lowest bits of some other sharing.
        if self._loss(pieces, sharing, ())[0] >= _NOISE:
            return True
        fitting = self._shared(pieces, sharing, False)
        masks, outputs = np.hstack([*fitting.values()]), self._run(fitting)
        still, right = _rank(self._run({})), _rank(outputs)
        is_linear = _rank(np.hstack([masks, outputs])) < still + _rank(masks) + _NOISE
        return right > still + _NOISE and (not is_linear or right >= _rank(self._run(self._anything(pieces))))

    def is_linear_in(self, pieces: Sequence[InputPiece]) -> bool:
        """Whether the outputs only add up bits of these, whatever the other inputs and the randomness are."""

        def run(*shifts: int) -> Bytes:
            drawn = self._anything(pieces).items()
            return self._run({p: np.bitwise_xor.reduce([np.roll(v, n, 0) for n in shifts]) for p, v in drawn})

        return np.array_equal(run(0) ^ run(1), run(2) ^ run(0, 1, 2))

    def is_random(self, masks: Sequence[InputPiece]) -> bool:
        """Whether the outputs change with the randomness, or with these inputs."""
        return _rank(self._run(self._anything(masks))) > 0

    def changed_bytes(self, pieces: Sequence[InputPiece]) -> set[int]:
        """The output bytes that follow these inputs, whatever the randomness."""
        changed = self._run(self._anything(pieces)) != self._run({})
        return set(np.flatnonzero(changed.any(axis=0)).tolist())

    def _loss(
        self, pieces: Sequence[InputPiece], keys: dict[str, Any], masks: Sequence[InputPiece]
    ) -> tuple[int, int]:
        """With the dimensions that it is lost from."""

        def rank(values: Values, name: str) -> int:
            if (key := (tuple(pieces), tuple(masks), name)) not in self._ranks:
                self._ranks[key] = _rank(self._run({**self._anything(masks), **values}))
            return self._ranks[key]

        fitting, skewed = (self._shared(pieces, keys, is_skewed) for is_skewed in (False, True))
        # How far a share is rotated makes no difference when it is out of place anyway.
        wrong = rank(skewed, "skewed " + re.sub(r"'rotate[^']*'(, )?", "", repr(keys)))
        lost = wrong - rank(fitting, repr(keys))
        if "word" in keys:
            # The lowest bits of a sum are an XOR, which even a plain copy keeps.
            lost -= _rank(np.hstack([*skewed.values()])) - _rank(np.hstack([*fitting.values()]))
        return lost, wrong

    def _anything(self, pieces: Sequence[InputPiece]) -> dict[InputPiece, Bytes]:
        return {piece: self._batch.values[self._names[piece]] for piece in pieces}

    def _shared(
        self, pieces: Sequence[InputPiece], keys: dict[str, Any], is_skewed: bool
    ) -> dict[InputPiece, Bytes]:
        """One value for each group, under fresh masks. If skewed, the first share does not fit the others."""
        shape = {"role": "secret", "bytes": sum(piece.size for piece in pieces) // keys["shares"], **keys}
        (variable,) = read_inputs(Table({self._names[pieces[0]]: shape}, "the trial"))
        values, drawn = draw_input(variable, Group(2), 0, self._traces)
        shares = split(variable.sharing, _held(values), [*drawn.swapaxes(0, 1)[1:]], 0)
        bits = np.unpackbits(shares, axis=2, bitorder="little")
        if is_skewed:
            # Arithmetic shares must stay in range, so they come from another trace.
            bits[:, 0] = np.roll(bits[:, 0], 1, axis=0 if variable.sharing.additive else 1)
        # The top planes of bitsliced words are zero, and the code does not read them.
        layout = stored_bits(variable).ravel()[: 8 * sum(piece.size for piece in pieces)]
        stored = bits.reshape(self._traces, -1)[:, layout]
        parts = np.hsplit(np.packbits(stored, axis=1, bitorder="little"), len(pieces))
        return dict(zip(pieces, parts, strict=True))

    def _run(self, values: Values) -> Bytes:
        harness, shares = self._simulator.harness, {}
        for piece, name in self._names.items():
            drawn = self._batch.values[name]
            given = values.get(piece, drawn if piece in self._fresh else _held(drawn))
            shares[name] = np.ascontiguousarray(given[:, None])
        batch = harness.replay(shares, self._batch.keys)
        outputs = self._simulator.once(lambda worker: worker.record(batch, only=()).outputs)
        return np.hstack([*harness.decode(outputs).values()])


def _held(rows: Bytes) -> Bytes:
    return np.repeat(rows[::_GROUP], _GROUP, axis=0)


def _rank(rows: Bytes) -> int:
    """Over GF(2), of the differences inside groups."""
    span = Span()
    return sum(span.add(vector) is None for vector in integers(rows ^ _held(rows)))


def _outputs(image: Image, sketch: Sketch) -> Iterator[dict[str, Any]]:
    """What the code writes. Of a large area, only where its shares may start."""
    has_memory = False
    seeds = {guess.pieces[0].home for guess in sketch.inputs if guess.role is Role.RANDOM}
    for area, written in sketch.footprint.writes.items():
        # What the first call makes for the second is no result.
        if not written.any() or sum(area in call.areas for call in sketch.calls) > 1:
            continue
        has_memory |= area.symbol is None or (written.sum() > 4 and area not in seeds)
        first, last = np.flatnonzero(written)[[0, -1]].tolist()
        size = last + 1 - first
        spans = [(first + int(size * part) // 4 * 4, _SAMPLED_BYTES) for part in _SHARE_STARTS]
        for start, length in spans if size > _WHOLE_BYTES else [(first, size)]:
            yield {"bytes": length, "at": sketch.place(area, start)}
    if not has_memory:
        for number in sorted(sketch.footprint.registers):
            yield {"bytes": 4, "at": [registers.name_of(image.core, [number])]}
