"""What a run proved or tested, and under which conditions, as two columns of named lists."""

from __future__ import annotations

from collections import Counter

from leaksim.base.wording import counted
from leaksim.baseline.shapes import outermost
from leaksim.report import brief
from leaksim.results.phrases import place_of
from leaksim.results.records import Notice, Report

_SHOWN_FUNCTIONS = 12
_SHOWN_PLACES = 8
_UNUSED = "not used"

Facts = dict[str, list[str]]


def outcome(report: Report) -> str:
    """Beside the verdict. A pass says at once how much of it is a proof."""
    if report.findings or not (proof := report.proof):
        return brief.outcome(report)
    excused = " (the leaking ones are listed below as accepted)" if proof.leaking else ""
    return f"{brief.outcome(report)}; {brief.proof(proof)}{excused}"


def with_places(notice: Notice) -> str:
    places = [*dict.fromkeys(map(place_of, notice.sites))]
    if len(places) > _SHOWN_PLACES:
        places[_SHOWN_PLACES:] = ["and more"]
    return f"{notice.message} At {', '.join(places)}." if places else notice.message


def scope(report: Report) -> Facts:
    proof = report.proof
    return {
        "Secrets": [", ".join(report.secrets)],
        "Proof": [f"{brief.proof(proof)}.", *map(with_places, proof.reasons)] if proof else [],
        "Test": [f"Order {each.order}: {brief.power(each)}." for each in brief.only_tested(report)],
        "Not covered": ["; ".join(report.not_covered)],
    }


def components(report: Report) -> list[tuple[str, str, str]]:
    """The name of each, what became of it, and what it stands for."""
    return [(name, _standing(report, name), about) for name, about in report.components.items()]


def _standing(report: Report, component: str) -> str:
    found = {"leaks": report.leaks, "declassified": report.declassified}
    places = {word: {f.address for f in each if f.component == component} for word, each in found.items()}
    parts = [f"{word} at {counted(len(at), 'instruction')}" for word, at in places.items() if at]
    rest = _proved(report, component)
    if not parts or rest == _UNUSED:
        return ", ".join(parts) or rest
    return f"{', '.join(parts)}; otherwise {rest}"


def _proved(report: Report, component: str) -> str:
    proof = report.proof
    if proof is None or not proof.proved:
        return "only tested" if any(coverage.tested for coverage in report.coverage) else "not tested"
    reasons = [why for (_, name), why in proof.why.items() if name == component]
    if not proof.undecided:
        # A leak of higher order is filed under its last point, and may begin in any component.
        is_combined = any(finding.order > 1 for finding in (*report.leaks, *report.declassified))
        return f"proved{' at order 1' * is_combined}" if reasons or not proof.why else _UNUSED
    # Undecided probes may be of a higher order, or lie beyond where the prover stopped.
    if proved := sum(why.startswith("proved:") for why in reasons):
        order = " at order 1" * (report.order > 1)
        return f"proved{order} for {proved:,} of {counted(len(reasons), 'instruction')}"
    return "partly proved" if any(why.startswith("proved") for why in reasons) else "only tested"


def conditions(report: Report) -> Facts:
    traces = f"up to {report.traces:,} in {counted(report.classes, 'class')}, with the seed {report.seed}"
    return {
        "Model": [f"{report.model}, up to order {report.order}"],
        "Traces": [traces] if report.traces else [],
        "Code": [f"{counted(report.instructions_per_trace, 'instruction')} a trace{_functions(report)}"],
        "Outputs": ["right" if report.outputs_checked else "not checked"],
        "Firmware": [f"{report.elf} ({report.core})"],
        "SHA-256": [report.elf_sha256],
    }


def _functions(report: Report) -> str:
    sites = report.timeline.sites.values() if report.timeline else ()
    sizes = Counter(filter(None, (outermost(site.location).function for site in sites)))
    names = ", ".join(name for name, _ in sizes.most_common(_SHOWN_FUNCTIONS))
    more = f" and {len(sizes) - _SHOWN_FUNCTIONS:,} more" if len(sizes) > _SHOWN_FUNCTIONS else ""
    return f", in {names}{more}" if names else ""
