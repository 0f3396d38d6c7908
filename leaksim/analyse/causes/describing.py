"""Puts each cause into words."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from leaksim.analyse.causes.blame import Blame, Mistake
from leaksim.analyse.causes.compiler import REGROUPED, CompiledCode
from leaksim.analyse.causes.grouping import Lineage
from leaksim.analyse.causes.locating import Locator
from leaksim.analyse.causes.slices import Slice, cancelled
from leaksim.analyse.explain.evidence import Encounter
from leaksim.analyse.explain.explanations import Explainer, all_leaves, exposed_in
from leaksim.analyse.explain.expressions import Expression
from leaksim.analyse.explain.flow import Occurrence, Term, is_node
from leaksim.analyse.explain.formulas import is_secret
from leaksim.analyse.explain.masks import common_mask
from leaksim.analyse.explain.naming import Namer, names_for
from leaksim.analyse.explain.spelling import Speller
from leaksim.base.wording import counted
from leaksim.results import phrases
from leaksim.results.records import Cause, Finding, Point, Site, SliceStep, Value
from leaksim.simulate.leak.model import CONTROL_FLOW
from leaksim.target.lift.ir import Op
from leaksim.target.scenario.records import Role

_REORDER = "Reorder the computation so that a mask goes in first, or add a fresh one."
_RELEASE = "If this is a result that the attacker sees anyway, declare it as an output with released = true."
_FULL_MASK = "Use a mask that is fresh, and uniform in every bit of the value."
_MASKED_TABLE = "Mask the table's entries too, uniformly and in every bit."
_BARRIER = (
    'Keep the order of the source with a value barrier, such as __asm__("" : "+r"(t)) after the XOR with '
    "the mask, or write the gadget in assembly."
)
_FRESH_SHARES = (
    "Give every operand of the gadget a uniform sharing with fresh masks: constants and zeros too."
)
_OWN_MASKS = "Give each value a mask of its own, or pass an unrelated value through between any two of them."
_SPILL = "The source cannot steer spills: keep fewer values alive here, or write the gadget in assembly."


class Describer:
    def __init__(self, explainer: Explainer) -> None:
        self._explainer = explainer
        self._harness = explainer.simulator.harness
        self._code = CompiledCode(explainer)
        self._locator = Locator(explainer)

    def cause(self, lineage: Lineage) -> Cause:
        first, findings = lineage.blames[0], [blame.finding for blame in lineage.blames]
        secrets = ", ".join(name for name in self._secrets() if any(name in f.secrets for f in findings))
        site, finding = self._explainer.site(first.address), first.finding
        summary = f"{finding.component} leaks {secrets}, on a path that could not be followed"
        cause = Cause(lineage.name, first.mistake.value, summary, site, secrets, finding.fix)
        if first.encounter is None:
            return cause
        if first.mistake is Mistake.CLEAR_INPUT:
            return self._clear_input(cause, first.subject, first.encounter)
        if first.root:
            cause = self._unmasked(cause, first.encounter, first.root)
        else:
            cause = self._meeting(cause, first, first.encounter)
        cause = _with_branches(_without_idle_names(cause), findings)
        if first.root and first.mistake is Mistake.CONSTANT_SHARE:
            return self._constant_share(cause, first.encounter, first.root)
        if first.mistake is Mistake.TOO_FEW_SHARES:
            return _too_few_shares(cause, secrets, finding.order)
        return self._locator.located(cause, lineage, first.encounter)

    def _secrets(self) -> list[str]:
        return [variable.name for variable in self._harness.scenario.inputs if variable.role is Role.SECRET]

    def _clear_input(self, cause: Cause, name: str, encounter: Encounter) -> Cause:
        cause = self._meeting(cause, None, encounter)
        *before, last = cause.steps
        return replace(
            cause,
            summary=f"{name} is unmasked from the start, and so is all that follows from it: "
            "share it, or declare it public",
            exposed=name,
            fix=f'Pass {name} in shares. If it is meant to be known, declare it public: role = "public" in '
            f"[inputs.{name}], or --public in place of --secret.",
            steps=(*before, replace(last, note=f"this follows from {name}, and no mask was ever on it")),
            inputs=(name,),
            cancelled_at=None,
        )

    def _unmasked(self, cause: Cause, encounter: Encounter, root: Term) -> Cause:
        flow, node = encounter.flow, encounter.flow[root]
        names = names_for(encounter.names, [root], self._explainer.site, opened=True)
        exposed = exposed_in([[word] if (word := names.expression(root)) else None])
        sliced = Slice(self._explainer, names, [root, *node.parents], node.step)
        speller = Speller([*sliced.formulas, *all_leaves(exposed)])
        how = cancelled([*map(names.expression, node.parents)], speller) if node.op is Op.XOR else ""
        site = (
            self._explainer.site(node.address) if node.address not in flow.harness_addresses else cause.site
        )
        note = _cancelling(how, is_bare=bool(exposed) or not node.signature.mask)
        text, what = sliced.text(root, speller), _exposed(exposed, speller, cause.exposed)
        if node.op is Op.LOAD and not node.signature.mask:
            note = "no mask is on this entry"
        if node.op is Op.FLAGS_ADD:
            summary = f"{text} depend on {what}"
        elif not node.signature.mask:
            summary = f"{text} is unmasked" + (f", and exposes {what}" if what != text else "")
            if what.startswith(f"{text}, "):
                summary = f"{what}, is unmasked" + (f" as {how}" if how else "")
        elif exposed:
            summary = f"{text} is only partly masked, and exposes {what}"
        else:
            summary = f"{text} is not masked uniformly, and so depends on {what}"
        regrouping = None if node.constant_share else self._code.regrouping(names, root)
        is_regrouped = regrouping is not None and regrouping.startswith(REGROUPED)
        fix = _REORDER
        if node.op is Op.LOAD:
            fix = _MASKED_TABLE
        elif not node.signature.mask and not regrouping:
            fix = f"{_REORDER} {_RELEASE}"
        elif sliced.masks(speller) and not regrouping:
            fix = _FULL_MASK
        return replace(
            cause,
            summary=f"the compiler regrouped the source, so that {summary}" if is_regrouped else summary,
            exposed=what,
            fix=_BARRIER if is_regrouped else fix,
            steps=(
                *sliced.steps(speller, self._code),
                SliceStep(site, sliced.assignment(root, speller), note),
            ),
            inputs=tuple(sliced.inputs(speller)),
            masks=tuple(sliced.masks(speller)),
            cancelled_at=site,
            notes=(*filter(None, [regrouping]), *speller.legend),
        )

    def _constant_share(self, cause: Cause, encounter: Encounter, root: Term) -> Cause:
        flow = encounter.flow
        product = flow[flow[root].constant_share or root]
        share = next(
            t for t in product.operands[:2] if t not in product.parents or not flow[t].signature.mask
        )
        word = encounter.names.expression(share)
        text = Speller(all_leaves([word])).value([word]) if word else "a public value"
        text = (
            f"the constant {text}" if share not in product.parents else f"the public {text}" if word else text
        )
        sources = (source for leaf in all_leaves([word] if word else None) for source in leaf.sources)
        names = sorted({source.name for source in sources if source.is_input})
        function = cause.site.location.function or "a gadget"
        step = SliceStep(cause.site, f"one factor is {text}", "in most visits that is a masked share")
        return replace(
            cause,
            summary=f"{function} gets {text} where it expects a share: an operand is not shared uniformly, "
            f"and later values depend on {cause.exposed}",
            fix=f"Pass {' and '.join(names)} in shares too, although public." if names else _FRESH_SHARES,
            steps=(step, *cause.steps),
        )

    def _meeting(self, cause: Cause, blame: Blame | None, encounter: Encounter) -> Cause:
        explainer, last = self._explainer, encounter.points[-1]
        names = explainer.names(encounter)
        ends = [term for point in encounter.points for term in point.nodes]
        values = [names.words(words) for point in encounter.points for words in (point.new, point.old)]
        sliced, exposed = Slice(explainer, names, ends, last.step), exposed_in(values)
        speller = Speller([*sliced.formulas, *all_leaves(exposed)])
        points = [self._point(point, names, speller) for point in encounter.points]
        what = _exposed(exposed, speller, cause.exposed)
        how = (
            cancelled([words[0] if words else None for words in values], speller) if len(points) == 1 else ""
        )
        note = _cancelling(how, is_bare=last.is_exposed)
        steps = [SliceStep(point.site, f"{phrases.meeting(point)} in {point.component}") for point in points]
        earlier = [
            step
            for step in sliced.steps(speller, self._code)
            if step.site not in [s.site for s in steps[:-1]]
        ]
        common = common_mask(values[1], values[0], speller)
        if len(points) > 1:
            chosen = next((step for step in steps if step.site == cause.site), None)
            chosen = chosen or next((step for step in earlier if step.site == cause.site), steps[-1])
            summary = f"{chosen.text}, which with {counted(len(points) - 1, 'more point')} exposes {what}"
            note = "together, these points cancel the last mask"
        elif blame and (common or blame.mistake is Mistake.SAME_MASK):
            masked = f"values under {common or 'the same mask'}"
            summary = f"{masked} follow each other: {steps[0].text}, which exposes {what}"
            cause = replace(cause, fix=_OWN_MASKS)
        else:
            summary = f"{steps[0].text}{', which' if points[0].old else ''} exposes {what}"
        spills = self._spills(points[-1].site, *(p.old.left_by for p in points if p.old and p.old.left_by))
        if spills and blame:
            summary, cause = (
                f"{summary}, through a compiler's spill",
                replace(cause, fix=f"{cause.fix} {_SPILL}"),
            )
        # A transition has two instructions, and the first need not have computed anything.
        first = points[-1].old.left_by if blame and points[-1].old else None
        is_shown = first is None or first in [step.site for step in (*earlier, *steps)]
        left = first and f"the first value was left by {phrases.short_place(first)} ({first.instruction})"
        return replace(
            cause,
            summary=summary,
            exposed=what,
            steps=(*earlier, *steps[:-1], replace(steps[-1], note=note)),
            inputs=tuple(sliced.inputs(speller)),
            masks=tuple(sliced.masks(speller)),
            cancelled_at=points[-1].site,
            notes=(*([left] if left and not is_shown else []), *spills, *speller.legend),
        )

    def _point(self, occurrence: Occurrence, names: Namer, speller: Speller) -> Point:
        """A value with no formula is called after the instruction that made it."""
        point, flow = self._explainer.point(occurrence, names, speller), names.flow

        def named(value: Value, term: Term) -> Value:
            if value.name or not is_node(term):
                return value
            address = flow[flow.original(term)].address
            place = phrases.short_place(self._explainer.site(address))
            return (
                value if address in flow.harness_addresses else replace(value, name=f"the result of {place}")
            )

        old = point.old and named(point.old, occurrence.old[0])
        return replace(point, old=old, new=named(point.new, occurrence.new[0]))

    def _spills(self, *sites: Site) -> Sequence[str]:
        spills = ((site, self._code.spill(site)) for site in dict.fromkeys(sites))
        return [f"{phrases.short_place(site)} ({site.instruction}) is {why}" for site, why in spills if why]


def _cancelling(how: str, *, is_bare: bool) -> str:
    """A value that is only biased still has masks in it."""
    if is_bare:
        return f"the last mask cancels here{': ' * bool(how)}{how}"
    return f"the last uniform mask cancels here: {how}" if how else "the masks stop hiding the secret here"


def _with_branches(cause: Cause, findings: Sequence[Finding]) -> Cause:
    """A branch is the worst use of a value, and would be lost among its copies."""
    if (branch := next((f for f in findings if f.component == CONTROL_FLOW), None)) is None:
        return cause
    note = f"the path depends on it, at {phrases.short_place(branch.site)} ({branch.site.instruction})"
    is_only_branches = all(finding.component == CONTROL_FLOW for finding in findings)
    return replace(cause, notes=(note, *cause.notes), fix=branch.fix if is_only_branches else cause.fix)


def _without_idle_names(cause: Cause) -> Cause:
    """A slice shows only some words of a vector, and so needs only some of the names."""
    shown = set(re.findall(r"\w+", " ".join((cause.summary, *(step.text for step in cause.steps)))))

    def is_used(text: str) -> bool:
        local = re.match(r"[tvm]\d+\b", text)
        return local is None or local[0] in shown

    return replace(cause, notes=(*filter(is_used, cause.notes),), inputs=(*filter(is_used, cause.inputs),))


def _exposed(words: Sequence[Expression] | None, speller: Speller, secrets: str) -> str:
    if not words:
        return secrets
    sources = {bit.source for leaf in all_leaves(words) for bit in leaf.named if is_secret(bit)}
    if not (inputs := {source.name for source in sources if source.is_input}):
        return f"{speller.value(words)}, derived from {secrets}"
    others = [name for name in secrets.split(", ") if name not in inputs]
    is_all = not others or len(inputs) < len(sources)
    return speller.value(words) + ("" if is_all else f" (at other times {', '.join(others)})")


def _too_few_shares(cause: Cause, secrets: str, order: int) -> Cause:
    summary = f"the masking of {secrets} ends below order {order}: {order} points can hold all its shares"
    fix = f"Use at least {order + 1} shares, or test only the orders below {order}."
    return replace(cause, summary=summary, exposed=secrets, fix=fix)
