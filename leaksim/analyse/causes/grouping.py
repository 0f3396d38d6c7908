"""Gathers the findings that one change would mend."""

from __future__ import annotations

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from leaksim.analyse.causes.blame import Blame, Mistake
from leaksim.analyse.causes.compiler import is_compiled
from leaksim.analyse.explain.explanations import Explainer
from leaksim.results.causes import CauseName
from leaksim.results.folding import grouped
from leaksim.results.records import Site
from leaksim.target.source.macros import Macros
from leaksim.target.source.text import source_line

_MOST_IN_A_FUNCTION = 24
"""More places of one kind than this are no separate mistakes: the function ignores that kind of leak."""
_MOST_CAUSES = 40
"""While there are more, functions with fewer places are merged too."""
_COPIED = 4
"""So many equal instructions in a row are a copy, as of an unrolled round."""
_NEAR = 4
_SHARE_OF_A_PLACE = 0.3
"""A place is put down to a shared mask if so many of its findings show one."""
_NUMBER = re.compile(r"(?<![A-Za-z_\d])-?(?:0x[0-9a-fA-F]+|\d+)")


class Lineage(NamedTuple):
    """The findings of one cause, the one to explain first."""

    name: str
    blames: Sequence[Blame]
    is_crowd: bool


def lineages(blames: Sequence[Blame], explainer: Explainer) -> list[Lineage]:
    """In the order of a report."""
    places = _Kinship(explainer)
    groups = _connected(blames, [[*places.keys(blame)] for blame in blames])
    groups = [*map(_ranked, _by_shared_masks(groups, places))]
    most = _MOST_IN_A_FUNCTION
    while len(folded := [*_folded(groups, places, most)]) > _MOST_CAUSES and most > 1:
        most //= 2
    taken, named = Counter[str](), []
    for group, is_crowd in sorted(folded, key=lambda pair: min(blame.address for blame in pair[0])):
        name = places.name(group, is_crowd=is_crowd)
        taken[name] += 1
        stem = name if taken[name] == 1 else f"{name}-{taken[name]}"
        size = None if group[0].mistake is Mistake.CLEAR_INPUT else len(group)
        named.append(Lineage(str(CauseName(stem, size)), group, is_crowd))
    return sorted(named, key=_importance)


def _importance(lineage: Lineage) -> tuple[int, ...]:
    """A value may leak because an earlier one does, so those go by time. The others go by their size."""
    first = lineage.blames[0]
    size = 0 if first.mistake.rank <= Mistake.UNMASKED.rank else len(lineage.blames)
    return first.mistake.general.rank, -size, *first.time


def _connected(blames: Sequence[Blame], keys: Sequence[Iterable[Hashable]]) -> list[list[Blame]]:
    """Those of one kind that have a key in common belong together."""
    leaders, owners = [*range(len(blames))], dict[Hashable, int]()

    def leader(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = leaders[leaders[index]]
            index = leaders[index]
        return index

    for index, blame in enumerate(blames):
        for key in keys[index]:
            leaders[leader(index)] = leader(owners.setdefault((blame.mistake.general, key), index))
    return [[blames[index] for index in group] for group in grouped(range(len(blames)), leader)]


def _by_shared_masks(groups: Sequence[list[Blame]], places: _Kinship) -> Iterator[list[Blame]]:
    """Where a function keeps many values under one mask, that is the mistake, and not each meeting."""
    functions: defaultdict[Hashable, list[Blame]] = defaultdict(list)
    for group in groups:
        same = [blame for blame in group if blame.mistake is Mistake.SAME_MASK]
        if _SHARE_OF_A_PLACE * len(group) <= len(same):
            functions[places.innermost(same[0].address) or same[0].address] += group
        else:
            yield [blame._replace(mistake=blame.mistake.general) for blame in group]
    for group in functions.values():
        yield group


def _ranked(blames: Iterable[Blame]) -> list[Blame]:
    """The one that tells most comes first: it is early, shows without statistics, and is on any device."""

    def claim(blame: Blame) -> tuple[int, ...]:
        finding, encounter = blame.finding, blame.encounter
        if blame.root:
            # A library's code, as that of memcpy, is no place to send a reader to.
            is_foreign = bool(blame.subject) and source_line(finding.site.location) is None
            return is_foreign, blame.time[0], not finding.value_leak, blame.time[1]
        is_exposed = encounter is not None and encounter.points[-1].is_exposed
        masks = {encounter.flow[t].signature.mask for t in encounter.points[-1].nodes} if encounter else ()
        doubts = blame.mistake.rank, not is_exposed, len(masks) != 1, "overwrite" not in finding.component
        return 1 << 40, *doubts, *blame.time

    return sorted(blames, key=claim)


def _folded(groups: Sequence[list[Blame]], places: _Kinship, most: int) -> Iterator[tuple[list[Blame], bool]]:
    """Each says whether it is a crowd."""
    for alike in grouped(groups, lambda group: (group[0].mistake, places.function(group[0].address))):
        if len(alike) <= most or alike[0][0].mistake is Mistake.CLEAR_INPUT:
            yield from ((group, False) for group in alike)
        else:
            yield _ranked(blame for group in alike for blame in group), True


class _Kinship:
    def __init__(self, explainer: Explainer) -> None:
        self._site = explainer.site
        self._macro_at = cache(Macros().used_at)
        self._bound = explainer.simulator.program.bound
        self._addresses = sorted(self._bound)
        self._positions = {address: position for position, address in enumerate(self._addresses)}
        self._keys: dict[int, list[Hashable]] = {}

    def function(self, address: int) -> str:
        """As the linker sees it, without what a compiler appends to a clone."""
        where = self._site(address).location
        return ((where.inlined_in[-1] if where.inlined_in else where).function or "").partition(".")[0]

    def keys(self, blame: Blame) -> Iterator[Hashable]:
        finding, address = blame.finding, blame.address
        if blame.mistake is Mistake.CLEAR_INPUT:
            yield blame.subject
        elif blame.mistake is Mistake.TOO_FEW_SHARES:
            yield finding.order
        elif blame.mistake is Mistake.CONSTANT_SHARE:
            yield self.function(address)
        else:
            yield self._line(self._site(address))
            yield from ((finding.secrets, copy) for copy in self._copies(address))
        if blame.mistake is Mistake.UNMASKED and (position := self._positions.get(address)) is not None:
            # A state is unmasked word by word.
            mnemonic = self._bound[address].instruction.mnemonic
            yield from ((finding.secrets, mnemonic, "beside", position + n) for n in (0, 1))
        if blame.mistake.general is Mistake.TRANSITION and blame.encounter:
            yield from _neighbours(blame)

    def name(self, blames: Sequence[Blame], *, is_crowd: bool) -> str:
        """It has no address or line number, so that it outlasts relinking and edits elsewhere.

        It changes with the secrets, so that a waiver covers no new one.
        """
        secrets = "+".join(sorted({secret for blame in blames for secret in blame.finding.secrets}))
        first = min((b for b in blames if b.mistake is blames[0].mistake), key=lambda blame: blame.address)
        function, site = self.innermost(first.address), self._site(first.address)
        if first.mistake is Mistake.CLEAR_INPUT:
            parts = [first.subject]
        elif first.mistake is Mistake.TOO_FEW_SHARES:
            parts = [f"order-{first.finding.order}", secrets]
        elif first.mistake in (Mistake.CONSTANT_SHARE, Mistake.SAME_MASK):
            parts = [function, secrets]
        elif is_crowd:
            parts = [self.function(first.address), "all", secrets]
        else:
            # A compiler may choose other instructions for the same line.
            source = site.macro_body or (site.location if is_compiled(site.location) else None)
            text = (source and source_line(source)) or _NUMBER.sub("", site.instruction)
            parts = [function, hashlib.sha256(ascii((text.split(), secrets)).encode()).hexdigest()[:6]]
        return ":".join(filter(None, (first.mistake, *parts)))

    def innermost(self, address: int) -> str:
        return (self._site(address).location.function or "").partition(".")[0]

    def _line(self, site: Site) -> Hashable:
        where = site.macro_body or site.location
        if not site.macro_body and (macro := self._macro_at(where)):
            return macro
        return (where.path, where.file, where.line) if where.line else site.address

    def _copies(self, address: int) -> list[Hashable]:
        """What is the same for each copy of a round, whether that was unrolled in C or in assembly."""
        if address not in self._keys:
            keys: list[Hashable] = []
            site, position = self._site(address), self._positions.get(address)
            if is_compiled(site.location) and (text := source_line(site.location)):
                keys.append(re.sub(r"[\d\s]", "", text))
            elif position is not None and not site.macro_body:
                for side, start in enumerate((position - _COPIED + 1, position)):
                    run = self._addresses[max(start, 0) : start + _COPIED]
                    keys.append((side, *(_NUMBER.sub("", self._bound[at].instruction.text) for at in run)))
            self._keys[address] = [(self.function(address), key) for key in keys]
        return self._keys[address]


def _neighbours(blame: Blame) -> Iterator[Hashable]:
    """Two values that meet, and meet again as the next instruction undoes that, are one mistake."""
    assert blame.encounter is not None
    flow, (point,) = blame.encounter.flow, blame.encounter.points
    pair = frozenset(flow[term].signature for term in point.nodes)
    is_near = all(point.step - flow[term].step <= _NEAR for term in point.nodes)
    addresses = (point.probe.address, point.probe.source) if is_near else (point.probe.address,)
    yield from ((pair, address) for address in addresses)
