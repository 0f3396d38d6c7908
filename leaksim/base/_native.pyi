from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Words: TypeAlias = NDArray[np.uint32]
_Port: TypeAlias = tuple[int, int, int]
"""Unicorn's number for a register, and the shift and mask of a word in it."""
_Measure: TypeAlias = str | Sequence[int] | Callable[[_Words, _Words], _Words]
_Event: TypeAlias = tuple[int, int | None, _Measure, Sequence[int], Sequence[int], int | None, int | None]
"""Origin, condition, measure, new words, old words, the slot of the source, and the slot of the latch."""

SLOT: int
"""Added to the number of a slot, to tell it from a constant."""
FIRST_HARNESS: int
FIRST_LATCH: int
ZERO: int
FIRST_TEMP: int
"""Slots hold registers, the harness's registers, latches, a constant zero, and temporaries."""
WIDEST: int
"""The words of a latch, and of the widest value."""
NOBODY: int

def operations() -> list[str]:
    """The name of each micro-operation, at its code."""

def apply_op(op: int, a: int, b: int, c: int) -> int:
    """One pure micro-operation on one word."""

def random_words(key: int, first: int, traces: int, words: int) -> _Words:
    """One row for each trace from `first` on. A word depends on (key, trace, column) alone."""

def unmasked_columns(words: _Words) -> NDArray[np.uint64]:
    """32 keys for each row, which has a word in 64 fixed and 64 random traces. See native/src/exposure.rs."""

def probe_key(step: int, event: int, source: int) -> int:
    """The identity of a probe, from the key of its step."""

def guard_exits(guarded: bool) -> None:
    """While it is on, a library that ends the process does so with one message and exit code 2."""

def simd_levels() -> list[str]:
    """The instruction sets that the lane engine can use on this processor, fastest first."""

class Fault(Exception):
    """Its arguments: kind, address, calls (innermost first), addresses involved, and a cause or None."""

class Cancelled(Exception): ...

class Cancel:
    def set(self) -> None: ...

class Instruction:
    """An operand is a constant, or `SLOT` plus the number of a slot."""

    def __init__(
        self,
        address: int,
        size: int,
        ops: Sequence[tuple[int, int, int, int]],
        writes: Sequence[tuple[int, int, _Port | None]],
        events: Sequence[_Event],
        condition: int | None,
        flow: int,
        target: int | None,
        gate: int | None,
        guard: tuple[int, int] | None,
        block: int,
        emulated: bool,
        resume: int | None,
        is_firmware: bool,
        restarts: Sequence[tuple[int, int]],
    ) -> None: ...

class Target:
    def __init__(
        self,
        library: str,
        cpu: tuple[int, int, int, int, _Port | None, int, Sequence[tuple[int, int]], int],
        regions: Sequence[tuple[int, int, bytes, bool, bool]],
        devices: Sequence[tuple[int, int, tuple[int, int] | None]],
        bus: tuple[bool, bool, bool, bool],
        start: int,
        stop: int,
        input_words: int,
        output_words: int,
        instruction_limit: int,
        cancel: Cancel,
    ) -> None: ...

class KeySet:
    def __init__(self, keys: NDArray[np.uint64]) -> None: ...
    def __len__(self) -> int: ...
    def has(self, keys: NDArray[np.uint64]) -> NDArray[np.bool_]: ...

class Tally:
    """Sums of two groups. A statistic is a probe or, after `combine`, a combination of probes."""

    @property
    def instructions(self) -> int: ...
    @property
    def statistics(self) -> int: ...
    def reset(self) -> None: ...
    def clear(self, group: int) -> None: ...
    def combine(self, order: int, span: int, part: int, parts: int, excluded: NDArray[np.uint64]) -> None:
        """Turns to a higher order, centred on the traces so far and without the probes of these keys."""

    def focus(self, steps: NDArray[np.uint64]) -> None:
        """From now on, sums only what ends at these steps. A trace may end after them, without outputs."""

    def retire_below(self, bound: float, enough: int, share: float) -> None:
        """Stops summing what has `enough` samples and a |t| below the bound, after a share of the traces."""

    def retire_probes(self, keys: KeySet, enough: int, share: float) -> None: ...
    def stop_at_variation(self, traces: int) -> None:
        """Until the next reset, a trace may end, without outputs, as soon as some probe has varied.

        `traces` is how many will be fed. Only `varying` in the summary means anything then.
        """

    def revive(self, numbers: _Words) -> None: ...
    def export(self, group: int) -> tuple[NDArray[np.uint64], int]:
        """A group's sums and its count of instructions, in a form that holds for any tally."""

    def absorb(
        self, group: int, sums: NDArray[np.uint64], instructions: int, *, replace: bool = False
    ) -> None:
        """Adds what a tally of the same order exported, except to retired statistics, or replaces all."""

    def summary(self, enough: int) -> dict[str, Any]: ...
    def rare_visits(self, traces: int, bound: float, enough: int) -> tuple[list[int], list[list[int]]]:
        """Adds up the visits that only some traces make.

        Returns the addresses that then seem to leak, and the numbers of the probes of `RareCode`.
        """

    def hits(self, threshold: float) -> _Words:
        """The numbers of the statistics whose |z| is above the threshold."""

    def strongest(self, numbers: _Words, count: int) -> _Words:
        """Of the probes that differ only in their visit, keeps so many with the largest |t|."""

    def scores(self, numbers: _Words) -> NDArray[np.float64]:
        """[statistic, (t, z, first mean, second mean)]; zeros where a group has too few samples."""

    def points(self, numbers: _Words) -> NDArray[np.uint64]:
        """[statistic, point in the order of time, (probe key, step key, address, event, source)]"""

class Engine:
    def __init__(
        self,
        target: Target,
        lift: Callable[[int, bytes, bool], Sequence[Instruction]],
        use_lanes: bool,
        simd: str,
    ) -> None: ...
    def tally(self, rows: _Words, tally: Tally, group: int, compare: bool) -> _Words:
        """Adds traces to a group, and returns their output rows. It may compare the first with Unicorn."""

    def record(
        self,
        rows: _Words,
        with_values: bool,
        only: Sequence[int] | None,
        listed: Sequence[int] | None,
        is_sparse: bool,
    ) -> tuple[_Words, list[dict[str, Any]]]:
        """The output rows, and the samples of each set of traces that took the same path."""

    def lineup(self, rows: _Words, probes: NDArray[np.uint64]) -> NDArray[np.uint16]:
        """[probe, trace], as in `PathSamples`. `probes` is [probe, (step, event, source)], all different."""

    def power(
        self,
        rows: _Words,
        beats: Callable[[int], Sequence[tuple[float, int, int]]],
        timing: Callable[[int], tuple[int, int, int]],
        width: int | None,
        padding: int,
    ) -> tuple[_Words, dict[str, Any]]:
        """The output rows, and the fields of `Cycles`. native/src/power says what the functions give."""

    def columns(
        self,
        rows: _Words,
        steps: Sequence[int],
        probes: Sequence[int] | None,
        events: Sequence[tuple[int, int]] | None,
        with_outputs: bool,
        only_changes: bool,
    ) -> dict[str, Any]:
        """The fields of a `Replay`. With only changes, the XOR stands in place of both values."""

    def memory_after(self, start: int, row: Sequence[int]) -> list[bytes]: ...
    def path(self, row: Sequence[int]) -> tuple[list[int], list[int]]:
        """The address and the key of every step of one trace."""

    def repeated(self) -> int: ...
    def log(self) -> dict[str, Any]: ...

_Visit: TypeAlias = tuple[int, int]
"""A path, and a position in its list of blocks."""
_Place: TypeAlias = tuple[int, int, int]
"""A block, an instruction of it, and an event of that."""

class Rehearsal:
    """Judges edits of blocks along recorded paths. Each leak comes with whether a value leaks by itself."""

    def __init__(
        self, target: Target, rows: _Words, taints: Sequence[int], groups: tuple[int, int], higher_order: bool
    ) -> None:
        """`groups` counts the public values in the rows, and the secret values under each."""

    def add(self, instruction: Instruction) -> int: ...
    def set_program(self, blocks: Sequence[Sequence[int]], paths: Sequence[Sequence[int]]) -> None: ...
    def set_block(self, block: int, instructions: Sequence[int]) -> None: ...
    def survey(
        self, tested: Sequence[_Visit], rulings: Sequence[tuple[_Place, bool]]
    ) -> tuple[list[tuple[_Visit, _Place, bool]], list[tuple[int, int]]]:
        """The leaks at these visits, and the instructions that reach a device or move the gate."""

    def take_snapshots(self, visits: Sequence[_Visit]) -> None: ...
    def focus(self, visits: Sequence[_Visit], tail: int, unsettled: Sequence[int]) -> None: ...
    def trial(self, instructions: Sequence[int], limit: float) -> tuple[float, list[tuple[_Place, bool]]]:
        """The cost of the leaks with these in place of the block in focus: infinite beyond the limit."""

FLOW_TRACES: int

class Graph:
    """The data flow of one trace. A term is a constant, or `SLOT` plus the number of a node."""

    def __init__(
        self,
        engine: Engine,
        rows: _Words,
        steps: Sequence[int],
        codes: dict[tuple[int, int], bool],
        limits: tuple[int, int],
        snapshots: Sequence[tuple[int, Sequence[int], Sequence[tuple[int | None, int]]]],
        used: Sequence[int],
    ) -> None:
        """native/src/dataflow explains the arguments: `ensemble` the rows, and `Watch` what is kept."""

    def steps(self) -> int: ...
    def occurrences(self) -> list[tuple[Any, ...]]: ...
    def node(self, term: int) -> tuple[Any, ...]: ...
    def users(self, term: int) -> list[int]: ...
    def peers(self, term: int) -> list[int]:
        """A few nearby nodes with the same mask, each of which follows the secrets in its own way."""

    def linear(self, term: int, variables: Sequence[int]) -> tuple[list[list[int]], int] | None:
        """Each bit as an XOR of bits of variables, and a constant. The given nodes count as variables too."""

    def variable(self, number: int) -> tuple[str, int, int]:
        """("input", column, 0), ("draw", column, number), ("snapshot", visit, word), ("local", node, 0)"""

    def visits(self) -> list[int]:
        """Which snapshot each visit is to."""

class Verdicts:
    """What the prover decided. A status is the name of a rule or of a doubt, or "Leaks"."""

    def summary(self) -> dict[str, Any]: ...
    def probes(self) -> tuple[NDArray[np.uint64], list[str]]:
        """[probe, (key, step key, address, event, source, status)] in the order of time, and the statuses."""

    def leaks(self) -> list[dict[str, Any]]:
        """For each piece of code: its first leak, its strongest, and one that the outputs do not explain."""

    def proves(self, points: NDArray[np.uint64]) -> list[bool]:
        """For [statistic, point in the order of time, (step key, event)], within the span."""

def prove(engine: Engine, task: object, row_of: Callable[[Sequence[bytes]], Sequence[int]]) -> Verdicts: ...
