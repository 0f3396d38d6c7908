"""Says of one finding what kind of mistake it follows from, and where that is."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Sequence, Set
from enum import StrEnum
from typing import NamedTuple

from leaksim.analyse.explain.evidence import Encounter, Evidence
from leaksim.analyse.explain.flow import Dataflow, Occurrence, Term, is_node
from leaksim.analyse.explain.formulas import shares_in
from leaksim.results import causes
from leaksim.results.records import Finding
from leaksim.simulate.execute.simulator import Simulator
from leaksim.simulate.leak.model import CONTROL_FLOW, Leakage
from leaksim.target.lift.ir import Op
from leaksim.target.scenario.records import Scenario

_DEPTH_OF_A_CONDITION = 6
"""Micro-operations from the operands of a comparison to its outcome."""


class Mistake(StrEnum):
    """In the order of a report: what any device leaks comes first."""

    CLEAR_INPUT = causes.CLEAR_INPUT
    CONSTANT_SHARE = "constant-share"
    UNMASKED = "unmasked"
    SAME_MASK = "same-mask"
    TRANSITION = "transition"
    COMBINATION = "combination"
    TOO_FEW_SHARES = "too-few-shares"

    @property
    def rank(self) -> int:
        return [*Mistake].index(self)

    @property
    def general(self) -> Mistake:
        """A line in which values meet is one place to change, whatever masks they have."""
        return Mistake.TRANSITION if self is Mistake.SAME_MASK else self


class Blame(NamedTuple):
    finding: Finding
    mistake: Mistake
    address: int
    """Of the place to change."""
    encounter: Encounter | None
    root: Term | None = None
    """The first word that leaks, if the finding follows from one."""
    subject: str = ""
    """For a clear input, its name."""

    @property
    def time(self) -> tuple[int, int]:
        """Of the root, and of the finding."""
        if self.encounter is None:
            return 1 << 32, self.address
        step = self.encounter.points[-1].step
        return self.encounter.flow[self.root].step if self.root else step, step


class _Verdicts(NamedTuple):
    """What the findings say about the values of instructions."""

    cleared: Container[int]
    """No leak was found in these."""
    shared: Set[str]
    """The inputs that have shares."""
    unmasking: Container[int]
    """These leak such an input."""
    of_values: Container[str]
    """The components in which no two values meet."""


def blamed(findings: Sequence[Finding], evidence: Evidence, simulator: Simulator) -> list[Blame]:
    scenario, leaking = simulator.harness.scenario, {f.address for f in findings if f.value_leak}
    cleared = {
        address
        for address, (_, events) in simulator.program.bound.items()
        if address not in leaking
        and any(e.component.leaks is Leakage.WEIGHT and not e.silent for e in events)
    }
    shared = {variable.name for variable in scenario.inputs if variable.shares > 1}
    unmasking = {f.address for f in findings if f.value_leak and shared & {*f.secrets}}
    of_values = {CONTROL_FLOW, *(c.name for c in simulator.model.enabled if c.leaks is Leakage.WEIGHT)}
    verdicts = _Verdicts(cleared, shared, unmasking, of_values)
    strongest = [evidence.strongest(finding) for finding in findings]
    pairs = [*zip(findings, strongest, strict=True)]
    popularity = Counter(
        address
        for finding, encounter in pairs
        if finding.order > 1 and encounter
        for address in {_maker(encounter.flow, point) for point in encounter.points}
    )
    return [
        _at_higher_order(finding, encounter, popularity, scenario, verdicts)
        if finding.order > 1
        else _at_first_order(finding, [*evidence.earlier(finding), *filter(None, [encounter])], verdicts)
        for finding, encounter in pairs
    ]


def _at_first_order(finding: Finding, encounters: Sequence[Encounter], verdicts: _Verdicts) -> Blame:
    """Of its visits, the least obvious mistake wins. So waiving a clear key hides no overwrite of shares."""
    blames = [_inherited(finding, each, verdicts) or _own(finding, each, verdicts) for each in encounters]
    # A visit in which nothing shows is no evidence against one in which something does.
    shown = [b for b in blames if b.root or (b.encounter and b.encounter.points[0].is_exposed)]
    return max(shown or blames or [_own(finding, None, verdicts)], key=lambda blame: blame.mistake.rank)


def _inherited(finding: Finding, encounter: Encounter, verdicts: _Verdicts) -> Blame | None:
    flow, cleared = encounter.flow, verdicts.cleared
    nodes = [term for point in encounter.points for term in point.nodes]
    roots = [root for term in nodes if (root := flow[term].root)]
    # Traces that are forced along a path can compute wrong masks, and so show a bias that is not there.
    roots = [root for root in roots if not flow[root].signature.mask or flow[root].address not in cleared]
    if not roots and finding.component == CONTROL_FLOW:
        roots = _roots_of_condition(flow, nodes)
    branch = encounter.points[-1].branch
    if not roots and branch and not any(flow[term].signature.mask for term in nodes):
        roots = [flow[branch].root or branch]
    if not roots:
        return None
    root = min(roots, key=lambda term: (flow[term].op is Op.INPUT, term))
    node = flow[root]
    if node.op is Op.INPUT and (found := flow.variables.input_at(node.operands[0])):
        if not verdicts.shared & {*finding.secrets}:
            return Blame(finding, Mistake.CLEAR_INPUT, finding.address, encounter, root, found[0].name)
        # Shares have met as well, which making the clear input public would not mend.
        if (earliest := _earliest(flow, nodes, verdicts.unmasking)) is None:
            return None
        root, node = earliest, flow[earliest]
    if node.constant_share:
        return Blame(finding, Mistake.CONSTANT_SHARE, flow[node.constant_share].address, encounter, root)
    address = node.address if node.address not in flow.harness_addresses else finding.address
    return Blame(finding, Mistake.UNMASKED, address, encounter, root)


def _roots_of_condition(flow: Dataflow, terms: Sequence[Term]) -> list[Term]:
    """Flags are no value that a finding could mark, so a biased operand's root does not reach them."""
    for _ in range(_DEPTH_OF_A_CONDITION):
        parents = [parent for term in terms for parent in flow[term].parents]
        if parents and all(roots := [flow[parent].root or 0 for parent in parents]):
            return roots
        terms = [parent for parent in parents if not flow[parent].root]
    return []


def _earliest(flow: Dataflow, terms: Sequence[Term], addresses: Container[int]) -> Term | None:
    """Back from some words, for as long as these instructions made them."""
    earliest = None
    while made := [term for term in terms if flow[term].root and flow[term].address in addresses]:
        earliest = min(made)
        terms = flow[earliest].parents
    return earliest


def _own(finding: Finding, encounter: Encounter | None, verdicts: _Verdicts) -> Blame:
    if finding.value_leak or finding.component in verdicts.of_values:
        return Blame(finding, Mistake.UNMASKED, finding.address, encounter)
    is_same = encounter is not None and _under_one_mask(encounter.flow, encounter.points[0])
    return Blame(finding, Mistake.SAME_MASK if is_same else Mistake.TRANSITION, finding.address, encounter)


def _under_one_mask(flow: Dataflow, point: Occurrence) -> bool:
    """Whether they are different values, and not two shares of one."""
    return any(
        flow[new].signature.mask == flow[old].signature.mask
        and len({0, flow[new].signature.secret, flow[old].signature.secret}) == 3
        and flow.is_mask_reused(new)
        for new, old in zip(point.new, point.old, strict=True)
        if is_node(new) and is_node(old)
    )


def _at_higher_order(
    finding: Finding,
    encounter: Encounter | None,
    popularity: Counter[int],
    scenario: Scenario,
    verdicts: _Verdicts,
) -> Blame:
    """The point to change is the one that holds most shares, or else that most findings have."""
    shares = min((v.shares for v in scenario.inputs if v.name in finding.secrets), default=1)
    if inherited := encounter and _inherited(finding, encounter, verdicts):
        return inherited
    if finding.order >= (shares if shares > 1 else scenario.order + 1):
        return Blame(finding, Mistake.TOO_FEW_SHARES, finding.address, encounter)
    if encounter is None:
        return Blame(finding, Mistake.COMBINATION, finding.address, None)
    flow = encounter.flow
    point = max(encounter.points, key=lambda p: (_most_shares(encounter, p), popularity[_maker(flow, p)]))
    return Blame(finding, Mistake.COMBINATION, _maker(flow, point), encounter)


def _maker(flow: Dataflow, point: Occurrence) -> int:
    """The instruction in which two values meet, or else the one that computed the only value."""
    if len(point.nodes) != 1:
        return point.probe.address
    made = (flow[term].address for term in reversed([*flow.copies(point.nodes[0])]))
    return next((address for address in made if address not in flow.harness_addresses), point.probe.address)


def _most_shares(encounter: Encounter, point: Occurrence) -> int:
    total = encounter.names.change(point.new[0], point.old[0])
    # What is not linear mixes shares, as a rule.
    return max(map(len, shares_in(total.named).values()), default=0) if total else 2
