"""The data flow of one trace: which instruction made each word, from which others, and whether it leaks."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from leaksim.analyse.explain.variables import Variables
from leaksim.base import _native
from leaksim.base.arrays import Words
from leaksim.results.records import Probe
from leaksim.simulate.execute.simulator import Simulator
from leaksim.simulate.harness.inputs import Batch, Group
from leaksim.target.lift.ir import WORD_MASK, Op, Reg, Value
from leaksim.target.scenario.records import Role

Term: TypeAlias = int
"""A constant, or else a node."""
Code: TypeAlias = tuple[int, int]
"""An instruction's address, and the number of its event."""

_FEW_PEERS = 12
"""The sharings in a gadget on whole words may inherit one mask, and so many are no sign of more."""
_MOST_NEW_NODES = 2_000_000
"""About 150 MB. Then the flow forgets what is far from every sample, and goes on."""
_MASKS = 0x5EED
"""The key of both halves of an ensemble, which so get the same masks."""


class Imprint(NamedTuple):
    """Equal for equal words."""

    mask: int
    """How the masks change it. 0 if they do not."""
    secret: int
    """How the secrets change it. 0 if they do not."""
    example: int


class Node(NamedTuple):
    """A word that follows from an input."""

    op: Op
    """Loads and stores are moves. `LOAD` is a look-up at an address that varies."""
    operands: tuple[Term, Term, Term]
    step: int
    """The position in the path of the instruction that made it."""
    address: int
    register: int | None
    value: int
    signature: Imprint
    is_exposed: bool
    """Whether it has a bit that the secrets change and the masks do not."""
    root: Term | None
    """If it leaks: the earliest word on the way to it that does."""
    constant_share: Term | None
    """A product shortly before it, which had an unmasked factor where it mostly has a share."""

    @property
    def parents(self) -> list[Term]:
        return [*filter(is_node, self.operands)]


class Occurrence(NamedTuple):
    """One sample."""

    probe: Probe
    step: int
    is_present: bool
    is_exposed: bool
    """Of the XOR of its words."""
    new: list[Term]
    old: list[Term]
    branch: Term | None
    """The condition of a recent branch on a secret."""

    @property
    def nodes(self) -> list[Term]:
        return [*filter(is_node, (*self.new, *self.old))]


def is_node(term: Term) -> bool:
    return term >= _native.SLOT


class Dataflow:
    def __init__(
        self,
        simulator: Simulator,
        batch: Batch,
        steps: Collection[int],
        codes: Mapping[Code, bool] | None = None,
        fewest_steps: int = 0,
        draw: int = 0,
    ) -> None:
        """Of the first trace of a batch. It keeps the samples of the steps.

        With `codes` it keeps only theirs, and also their first visits and the first that show a leak.
        True marks those whose value leaks by itself. Each `draw` sets other masks beside that trace.
        """
        harness = simulator.harness
        self.variables = Variables(harness)
        self.harness_addresses = harness.setup.harness.keys()
        rows = _ensemble(simulator, batch, _MASKS + draw)
        self.row: Words = batch.rows[0]
        snapshots = [(w.address, w.registers, [_cell(*cell) for cell in w.cells]) for w in harness.snapshots]
        limits = fewest_steps, _MOST_NEW_NODES
        arguments = [*steps], dict(codes or {}), limits, snapshots, self.variables.used
        with simulator.explaining_faults():
            self.native = simulator.once(lambda worker: _native.Graph(worker.engine, rows, *arguments))
        self.occurrences = [Occurrence(Probe(*probe), *rest) for probe, *rest in self.native.occurrences()]
        self.peers = cache(self.native.peers)
        self._nodes: dict[Term, Node] = {}

    def __getitem__(self, term: Term) -> Node:
        if term not in self._nodes:
            op, operands, step, address, register, value, signature, *rest = self.native.node(term)
            made = Op(op), tuple(operands), step, address, register, value, Imprint(*signature)
            self._nodes[term] = Node._make((*made, *rest))
        return self._nodes[term]

    def value(self, term: Term) -> int:
        return self[term].value if is_node(term) else term

    def copies(self, term: Term) -> Iterator[Term]:
        """A word, and each that it is a copy of, back to the one that was computed."""
        yield term
        while is_node(term) and (parent := self.copied(term)):
            yield (term := parent)

    def copied(self, term: Term) -> Term | None:
        node = self[term]
        first = node.operands[0]
        is_whole = node.op in (Op.EXTRACT_U, Op.AND) and node.parents == [first] and node.signature.mask
        return first if node.op is Op.MOVE or (is_whole and self[first].signature == node.signature) else None

    def original(self, term: Term) -> Term:
        *_, last = self.copies(term)
        return last

    def is_mask_reused(self, term: Term) -> bool:
        """Whether more words nearby have its mask than the two shares of one value."""
        peers = self.peers(term) if self[term].signature.mask else []
        is_plain = self[term].signature.example < 256 or not all(self[p].signature.secret for p in peers)
        return len(peers) > (1 if is_plain else _FEW_PEERS)


def _cell(base: Value, offset: int) -> tuple[int | None, int]:
    if isinstance(base, int):
        return None, base + offset
    assert isinstance(base, Reg)
    return base.number, offset & WORD_MASK


def _ensemble(simulator: Simulator, batch: Batch, key: int) -> Words:
    harness, half = simulator.harness, _native.FLOW_TRACES // 2
    secrets = harness.draw(Group(~key), 0, 1).values
    publics, fixed = (
        {v.name: values[v.name][0].tobytes() for v in harness.scenario.inputs if v.role is role}
        for role, values in ((Role.PUBLIC, batch.values), (Role.SECRET, secrets))
    )
    rows = np.concatenate([harness.draw(Group(key, publics | held), 0, half).rows for held in (fixed, {})])
    rows[0] = batch.rows[0]
    return rows
