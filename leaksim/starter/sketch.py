"""A scenario in the making: the inputs that a trial run found, and where they lie."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from leaksim.starter.accesses import Marks
from leaksim.starter.functions import Functions, plain_name, words_of
from leaksim.starter.signatures import Shape
from leaksim.starter.trial import (
    Area,
    Footprint,
    Surroundings,
    TrialArgument,
    TrialCall,
    buffer_of,
    content_of,
)
from leaksim.target.load.roles import draws_randomness
from leaksim.target.scenario.records import DEFAULT_INSTRUCTIONS, Role

KEY = re.compile(r"key|secret|\b(r?ks?|sk)\d*\b")
_RANDOM = re.compile(r"\b(rand\w*|rnd\w*|[pt]?rng|seed|fresh|entropy|r\d*|masks?\d*)\b")
_PUBLIC = re.compile(r"nonce|npub|plain|ptext|\b(iv|pt|ct|msg|ads?|pk|counter|tweak)\d*\b")
_INPUT_VARIABLE = re.compile(r"key|share|mask|state|secret|plain|text|nonce|\bin(put)?\d*\b")


@dataclass(eq=False, slots=True)
class InputPiece:
    """Bytes that the code reads and that nothing before it wrote."""

    name: str
    home: Area | TrialArgument
    call: TrialCall
    is_named: bool
    read: Marks
    offset: int = 0
    shape: Shape = field(default_factory=Shape)

    @property
    def size(self) -> int:
        return len(self.read)


@dataclass(eq=False, slots=True)
class GuessedInput:
    name: str
    pieces: list[InputPiece]
    """One for all shares, or one for each."""
    role: Role = Role.SECRET
    role_reason: str = "nothing says otherwise"
    sharing: dict[str, Any] = field(default_factory=dict)
    """A scenario's keys for it."""
    sharing_reason: str = "the trial found no shares"
    suggestion: dict[str, Any] = field(default_factory=dict)
    """The keys for shares that only names and types speak for."""

    @property
    def size(self) -> int:
        shares: int = self.sharing.get("shares", 1)
        return self.pieces[0].size * len(self.pieces) // shares

    @property
    def unread(self) -> Marks:
        """The bytes of the unshared value that the trial did not read in every share."""
        shares, layout = self.sharing.get("shares", 1), " ".join(self.sharing.get("layout", ()))
        interleaved = re.search(r"interleave u(\d+)", layout)
        read = np.concatenate([piece.read for piece in self.pieces])
        parts = read.reshape(-1, shares, int(interleaved[1]) // 8 if interleaved else self.size)
        return np.ravel(~parts.all(axis=1))


class Sketch:
    def __init__(
        self, calls: Sequence[TrialCall], around: Surroundings, footprint: Footprint, functions: Functions
    ) -> None:
        self.calls, self.around, self.footprint = calls, around, footprint
        self._functions = functions
        self._taken: set[str] = set()
        self._buffers: dict[Area, str] = {}
        self.inputs: list[GuessedInput] = []
        for call in calls:
            for argument in call.arguments:
                self._add_argument(call, argument)
        has_arguments = bool(self.inputs)
        for area in footprint.reads:
            words = words_of(area.name)
            is_named = (
                KEY.search(words) if area.is_table else not has_arguments or _INPUT_VARIABLE.search(words)
            )
            if area.symbol and (is_named or self._is_seed(area)):
                self._add(_pieces(area, calls[-1], footprint.reads[area], True))
        self._guess_roles()

    @property
    def idle_variables(self) -> list[Area]:
        """Those that the code reads, and that stay as the file has them."""
        homes = {piece.home for guess in self.inputs for piece in guess.pieces}
        return [a for a, read in self.footprint.reads.items() if a.symbol and read.any() and a not in homes]

    def unique(self, name: str) -> str:
        name = re.sub(r"^(?=\d)|\W+", "_", name, flags=re.ASCII)
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def place(self, area: Area, offset: int = 0) -> str:
        name = self._buffers.get(area) or area.name
        if area.symbol and ((name in self._taken and name not in self._symbol_inputs()) or "+" in name):
            name = f"{area.symbol.address:#010x}"
        return f"{name}+{offset}" if offset else name

    def table(self, *, all_in_buffers: bool = False, is_roomy: bool = False) -> dict[str, Any]:
        """If it `is_roomy`, its buffers are as the trial had them."""
        spelled: dict[Area | TrialArgument, str] = {}
        inputs: dict[str, dict[str, Any]] = {}
        for guess in self.inputs:
            inputs[guess.name] = {"role": str(guess.role), "bytes": guess.size, "shares": 1, **guess.sharing}
            areas = [(p.home, p.offset) for p in guess.pieces if isinstance(p.home, Area)]
            if areas and (all_in_buffers or not all(map(self._fills_its_area, guess.pieces))):
                places = [self.place(*each) for each in areas]
                inputs[guess.name]["at"] = places if len(places) > 1 else places[0]
                continue
            for n, piece in enumerate(guess.pieces):
                spelled[piece.home] = "*" * (not areas) + guess.name + f".share{n}" * (len(guess.pieces) > 1)

        def argument(each: TrialArgument) -> object:
            if isinstance(each.value, Area):
                return spelled.get(each.value, self._buffers[each.value])
            value = spelled.get(each, each.function or each.value or 0)
            return {"u64": value} if each.size == 8 and isinstance(value, int) else value

        def buffer(area: Area) -> object:
            words = {
                at: spelled.get(word, self._buffers[word]) if isinstance(word, Area) else word
                for at, word in self._fields(area).items()
            }
            if is_roomy:
                return buffer_of(content_of(area), words)
            return buffer_of(bytes(self._room(area)), words) if words else self._room(area)

        calls = [{"entry": call.entry, "args": [*map(argument, call.arguments)]} for call in self.calls]
        table: dict[str, Any] = {
            "calls": [*({**call, "run": "unrecorded"} for call in calls[:-1]), calls[-1]],
            "inputs": inputs,
            "buffers": {name: buffer(area) for area, name in self._buffers.items() if area not in spelled},
            **self.around.table(),
        }
        if 2 * self.footprint.instructions > DEFAULT_INSTRUCTIONS:
            table["instruction_limit"] = 2 * self.footprint.instructions
        return table

    def _symbol_inputs(self) -> set[str]:
        """An input may have the name of the variable that it lies in."""
        return {p.name for g in self.inputs for p in g.pieces if isinstance(p.home, Area) and p.home.symbol}

    def _add_argument(self, call: TrialCall, argument: TrialArgument) -> None:
        area = argument.value
        if area is None:
            self._add(
                [InputPiece(argument.name, argument, call, argument.is_named, np.ones(argument.size, bool))]
            )
        elif isinstance(area, Area):
            self._add_area(call, area, argument.is_named)

    def _add_area(self, call: TrialCall, area: Area, is_named: bool) -> None:
        if area in self._buffers:
            return
        read = self.footprint.reads[area].copy()
        for offset, word in self._fields(area).items():
            read[offset : offset + 4] = False
            if isinstance(word, Area):
                self._add_area(call, word, is_named)
        pieces = [] if area.is_zero else [*_pieces(area, call, read, is_named)]
        self._add(pieces)
        self._buffers[area] = self.unique(area.name + "_buffer" * bool(pieces))

    def _fields(self, area: Area) -> dict[int, Area | int]:
        return {at: word for at, word in area.fields.items() if self.footprint.reads[area][at]}

    def _add(self, pieces: Iterator[InputPiece] | list[InputPiece]) -> None:
        self.inputs += [GuessedInput(self.unique(piece.name), [piece]) for piece in pieces]

    def _room(self, area: Area) -> int:
        used = np.flatnonzero(self.footprint.reads[area] | self.footprint.writes[area])
        return max(int(used[-1]) + 1 if len(used) else 4, area.shape.size)

    def _fills_its_area(self, piece: InputPiece) -> bool:
        home = piece.home
        return isinstance(home, Area) and not home.symbol and piece.size == self._room(home)

    def _is_seed(self, area: Area | TrialArgument) -> bool:
        """The state of a generator that no stub can replace."""
        if not isinstance(area, Area) or not area.symbol:
            return False
        readers = (self._functions.around(at) for at in self.footprint.readers[area])
        is_drawn = any(reader and draws_randomness(plain_name(reader.name)) for reader in readers)
        return bool((is_drawn and self.footprint.writes[area].any()) or _RANDOM.search(words_of(area.name)))

    def _guess_roles(self) -> None:
        """Only a secret is tested, so another role needs a reason."""
        keyed = [
            g for g in self.inputs if KEY.search(words_of(g.name)) or g.pieces[0].call is not self.calls[-1]
        ]
        for guess in self.inputs:
            (piece,), words = guess.pieces, words_of(guess.name)
            home = piece.home
            span = slice(piece.offset, piece.offset + piece.size)
            is_in_place = isinstance(home, Area) and self.footprint.writes[home][span].any()
            if KEY.search(words):
                guess.role_reason = "from its name"
            elif self._is_seed(home) or (_RANDOM.search(words) and not is_in_place):
                guess.role, guess.role_reason = Role.RANDOM, "from its name or its readers'"
            elif _PUBLIC.search(words):
                guess.role, guess.role_reason = Role.PUBLIC, "from its name"
            elif len(self.calls) > 1 and keyed and guess not in keyed:
                guess.role, guess.role_reason = Role.PUBLIC, "the key comes in through the first call"
        if self.inputs and all(guess.role is not Role.SECRET for guess in self.inputs):
            first = min(self.inputs, key=lambda guess: guess.role is Role.RANDOM)
            first.role, first.role_reason = Role.SECRET, "no other input is"


def _pieces(area: Area, call: TrialCall, read: Marks, is_named: bool) -> Iterator[InputPiece]:
    """One for each member of a struct, each from the first byte that was read to the last."""
    name = plain_name(area.name).rpartition("::")[2]
    parts = [(name, 0, len(read), area.shape)]
    if area.shape.members and not read[area.shape.size :].any():
        parts = [(f"{name}_{member}", at, at + shape.size, shape) for member, at, shape in area.shape.members]
    for part, start, end, shape in parts:
        if len(used := np.flatnonzero(read[start:end]) + start):
            first, last = int(used[0]), int(used[-1])
            yield InputPiece(part, area, call, is_named, read[first : last + 1], first, shape)
