"""Says where a cause is: in which function and macro, and under which call."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from textwrap import shorten

import numpy as np

from leaksim.analyse.causes.blame import Mistake
from leaksim.analyse.causes.grouping import Lineage
from leaksim.analyse.explain.evidence import Encounter
from leaksim.analyse.explain.explanations import Explainer
from leaksim.base.wording import counted
from leaksim.results import phrases
from leaksim.results.records import Cause
from leaksim.simulate.execute.replay import path_of
from leaksim.target.source.macros import Macros
from leaksim.target.source.text import line_of, source_line

_LONGEST_MACRO = 300
_LONGEST_LIBRARY_CALL = 1 << 14
_REPAIR = (
    "Have 'leaksim repair' rewrite this function, or schedule it so that no register, latch or bus takes two "
    "related values in a row. --all lists each place."
)


class Locator:
    def __init__(self, explainer: Explainer) -> None:
        self._explainer = explainer
        self._macros = Macros()
        self._path = cache(lambda flow: path_of(explainer.simulator, flow.row))

    def located(self, cause: Cause, lineage: Lineage, encounter: Encounter) -> Cause:
        return _with_function(self._with_macro(self._with_caller(cause, encounter)), lineage)

    def _with_macro(self, cause: Cause) -> Cause:
        """Where the line within a macro is unknown, as always in C, the whole macro is the place."""
        if cause.site.macro_body or not (macro := self._macros.used_at(cause.site.location)):
            return cause
        summary = f"in the macro {macro.name} of {line_of(macro.definition)}, {cause.summary}"
        body = [shorten(macro.text, _LONGEST_MACRO, placeholder=" ...")] if macro.text else []
        return replace(cause, summary=summary, notes=(*cause.notes, *body))

    def _with_caller(self, cause: Cause, encounter: Encounter) -> Cause:
        """A library's code, as that of memcpy, is mended where it is called."""
        if source_line(cause.site.location) is not None:
            return cause
        path = self._path(encounter.flow)
        end = max(path.positions([encounter.points[-1].probe.step]), default=0)
        visits = np.flatnonzero(path.addresses[: end + 1] == cause.site.address)
        before = path.addresses[: max(visits, default=0)][-_LONGEST_LIBRARY_CALL:]
        sites = map(self._explainer.site, dict.fromkeys(before[::-1].tolist()))
        if (caller := next((s for s in sites if source_line(s.location) is not None), None)) is None:
            return cause
        place = phrases.short_place(caller)
        fix = f"This code has no source here, so change or replace its call at {place}. {cause.fix}"
        return replace(cause, summary=f"called from {place}, {cause.summary}", fix=fix)


def _with_function(cause: Cause, lineage: Lineage) -> Cause:
    function, count = cause.site.location.function, len({blame.address for blame in lineage.blames})
    if not lineage.is_crowd:
        # The other copies expose other elements.
        others = f", at one of {count:,} such instructions" * (count > 1 and "[" in cause.exposed)
        return replace(cause, summary=f"in {function}, " * bool(function) + cause.summary + others)
    places = counted(count, "instruction")
    is_meeting = lineage.blames[0].mistake.general is Mistake.TRANSITION
    what = "lets related values follow each other" if is_meeting else "has one kind of leak"
    summary = f"{function or 'the code'} {what} at {places}. For one, {cause.summary}"
    return replace(cause, summary=summary, fix=_REPAIR if is_meeting else cause.fix)
