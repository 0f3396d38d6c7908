"""The result of a run. Every rendering is made from these records."""

from __future__ import annotations

import builtins
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from leaksim.results.engine_log import EngineLog
from leaksim.target.load.image import Location


class Verdict(StrEnum):
    CLEAN = "clean"
    LEAKING = "leaking"
    INCONCLUSIVE = "inconclusive"

    @property
    def exit_code(self) -> int:
        return {Verdict.CLEAN: 0, Verdict.LEAKING: 1, Verdict.INCONCLUSIVE: 3}[self]


@dataclass(frozen=True, slots=True)
class Site:
    """An instruction of the firmware."""

    address: int
    instruction: str
    location: Location
    macro_body: Location | None = field(default=None, compare=False)
    """Its line in the body of an assembler macro, where the source tells that for certain."""


@dataclass(frozen=True, slots=True)
class Probe:
    """One sample of a trace, by what identifies it in any trace."""

    step: int
    """The key of the step, which stands for its call context, address and visit count."""
    address: int
    event: int
    source: int


@dataclass(frozen=True, slots=True)
class Witness:
    """The strongest occurrence of a finding, from which it can be replayed."""

    input_class: int
    label: str
    probes: tuple[Probe, ...]
    """One per order, in the order of time."""
    fixed_mean: float
    random_mean: float

    @property
    def has_class(self) -> bool:
        """Where only the prover found the leak, the two means are those of its counterexample."""
        return self.label != "counterexample"


@dataclass(frozen=True, slots=True)
class Value:
    """What a register, a memory cell or a latch held."""

    name: str | None
    """In terms of shares, as `key[3].share0 ^ r`. None where no such name was found and verified."""
    place: str
    """Where it is or comes from, as `r4` or `the loaded data`."""
    left_by: Site | None
    """None for what was there from the start: an input, or initial content."""
    input: str | None
    """The input that the scenario placed there, if no instruction left it."""
    example: str
    """In hex, from one trace."""


@dataclass(frozen=True, slots=True)
class Point:
    """One sample of a leak: the weight of a value, or its distance from the one before."""

    site: Site
    component: str
    old: Value | None
    """None for a weight, and for a decision."""
    new: Value


@dataclass(frozen=True, slots=True)
class Explanation:
    """What met in a finding's witness. `leaksim.report.phrases` puts it into words."""

    points: tuple[Point, ...]
    """One per order, in the order of time."""
    exposed: str | None
    """The XOR of all those values in terms of unshared inputs, as `key[3]`, where it has such a name."""
    bits: int | None
    """How many bits of that XOR depend on the secrets. None where no single bit shows it."""
    width: int
    """The bits of the widest value."""
    unnamed: str | None = None
    """Why a value has no name."""
    legend: tuple[str, ...] = ()
    """What the names mean, as `key[n] counts bytes`."""
    step: int = 0
    """The key of its last step. That is the witness's, unless only the first visit has names."""
    common_mask: str | None = None
    """As `the same mask (m)`, where the values are different words whose masks cancel."""


@dataclass(frozen=True, slots=True)
class Outline:
    """A function, as a short hash for each instruction that ran and for each source line of those."""

    instructions: tuple[str, ...]
    lines: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Anchor:
    """Where a finding lies, in terms that outlast addresses and line numbers."""

    outline: Outline = field(repr=False, hash=False)
    instruction: int
    line: int | None
    """None in assembly, and without the source."""
    statement: str
    """A hash of its source line, and of those that it was inlined through."""


@dataclass(frozen=True, slots=True)
class Exposure:
    """The bits of a finding that the secrets change and the masks do not."""

    bits: int
    """The different ones in its occurrences, up to the size of the secrets."""
    at_once: int
    """In the widest of them."""
    joined: int | None = None
    """The secret bits all of whose shares move it, unmasked or not. None where that would take long."""
    operands: int | None = None
    """The different unmasked bits in the XOR of what its instruction adds, multiplies or compares."""


@dataclass(frozen=True, slots=True)
class Counterexample:
    """Two values of all secret and public inputs, by name: unshared, and as hex in the order of memory."""

    first: Mapping[str, str] = field(hash=False)
    second: Mapping[str, str] = field(hash=False)
    difference: float
    """The exact mean for the first, less that for the second. Above order 1, of the centred product."""
    bits: tuple[tuple[int, ...], ...] = ()
    """For the probing property, some bits of each point. The mean is then that of their XOR."""


@dataclass(frozen=True, slots=True)
class Finding:
    """One instruction, component and order, however often the instruction ran."""

    site: Site
    component: str
    order: int
    t: float
    """The magnitude of Welch's t for the witness."""
    secrets: tuple[str, ...]
    sources: tuple[Site, ...]
    """The instructions that left the first value, or the other points of a higher order; strongest first."""
    witness: Witness
    mend: str = ""
    """The released name of `fix`."""
    value_leak: bool = False
    """Whether the weight of a value leaks at first order, as it does on any device."""
    explanation: Explanation | None = None
    """None beyond the first several hundred findings of a run."""
    fingerprint: str = ""
    """Unique in its run, and the same after relinking."""
    anchor: Anchor | None = None
    waiver: str | None = None
    """The reason, if it is waived."""
    cause: str = ""
    """The name of its cause."""
    exposure: Exposure | None = None
    """None where no single bit shows the leak."""
    counterexample: Counterexample | None = None
    """None where only the test found it."""

    @property
    def address(self) -> int:
        return self.site.address

    @property
    def fix(self) -> str:
        """What to change, in one line."""
        return self.mend


@dataclass(frozen=True, slots=True)
class SliceStep:
    """One instruction on the way from the inputs to a leak."""

    site: Site
    text: str
    """What it computes, as `r4 = x.share0 ^ r`, or what meets in it."""
    note: str = ""
    """As `the last mask, r, cancels here`."""


@dataclass(frozen=True, slots=True)
class Cause:
    """One mistake, from which findings follow. `leaksim.results.causes.by_cause` gives those."""

    name: str
    """What a waiver calls it. Unique in its run, and the same after relinking."""
    kind: str
    summary: str
    """One sentence, without its full stop."""
    site: Site
    """The place to change."""
    exposed: str
    """A formula, or else the names of the secrets."""
    fix: str
    steps: tuple[SliceStep, ...] = ()
    """A backward slice, in the order of time."""
    inputs: tuple[str, ...] = ()
    masks: tuple[str, ...] = ()
    cancelled_at: Site | None = None
    """Where the last mask cancelled. None if there never was one, or if no one instruction does it."""
    notes: tuple[str, ...] = ()
    """What the compiler did, and what the names mean."""


@dataclass(frozen=True, slots=True)
class Notice:
    kind: str
    message: str
    sites: tuple[Site, ...] = ()


@dataclass(frozen=True, slots=True)
class Coverage:
    """What the test of one order could see."""

    order: int
    window: int | None
    """The span, in instructions. None at first order, and where it is the whole trace."""
    tested: int
    """Probes or combinations, in the class that had most."""
    untested: int
    threshold: float
    detectable_difference: float
    """The smallest difference of means that the noisiest tested statistic would show with 99% power."""


@dataclass(frozen=True, slots=True)
class Proof:
    """What the prover made of the probes and, above order 1, of their combinations."""

    proved: int
    leaking: int
    undecided: int
    """These were only tested."""
    property: str = "mean"
    reasons: tuple[Notice, ...] = ()
    """Why they are undecided."""
    why: Mapping[tuple[int, str], str] = field(default_factory=dict, compare=False, repr=False)
    """By address and component, at order 1: why it is proved, or why not."""

    @builtins.property
    def is_complete(self) -> bool:
        return self.probes > 0 and not self.undecided and not self.reasons

    @builtins.property
    def probes(self) -> int:
        return self.proved + self.leaking + self.undecided


@dataclass(frozen=True, slots=True, eq=False)
class Timeline:
    """A step is one instruction of a trace. Where paths vary, the steps of them all are listed."""

    addresses: NDArray[np.uint32]
    """[step]"""
    t: NDArray[np.float32]
    """[order - 1, step]: the largest |t| of any class and component, before confirmation."""
    sites: Mapping[int, Site] = field(repr=False)
    """By address."""
    keys: NDArray[np.uint64] | None = field(default=None, repr=False)
    """[step]: as in `Probe.step`, which tells the visits of an instruction apart."""


@dataclass(frozen=True, slots=True)
class Variant:
    """The choices of a scenario's matrix that made the firmware."""

    compiler: str | None = None
    optimisation: str | None = None

    def label(self, scenario: str, model: str | None) -> str:
        choices = ", ".join(filter(None, (model, self.compiler, self.optimisation)))
        return f"{scenario} ({choices})" if choices else scenario


@dataclass(frozen=True, slots=True)
class Report:
    scenario: str
    elf: str
    elf_sha256: str
    core: str
    model: str
    components: Mapping[str, str]
    """The description of each component that was tested."""
    seed: int
    traces: int
    classes: int
    order: int
    claimed_order: int
    instructions_per_trace: int
    outputs_checked: bool
    findings: tuple[Finding, ...]
    coverage: tuple[Coverage, ...]
    doubts: tuple[Notice, ...]
    """Reasons why a pass would mean nothing."""
    warnings: tuple[Notice, ...]
    not_covered: tuple[str, ...]
    engines: EngineLog
    declassified: tuple[Finding, ...] = ()
    """Results that depend only on released outputs and public inputs. They are no findings."""
    baselined: tuple[Finding, ...] = ()
    waived: tuple[Finding, ...] = ()
    variant: Variant = Variant()
    path: Path | None = field(default=None, compare=False)
    """Of the scenario file."""
    timeline: Timeline | None = field(default=None, compare=False)
    causes: tuple[Cause, ...] = ()
    """Of all its leaks, the most basic first. Empty in a report of leaksim 0.1."""
    secrets: tuple[str, ...] = ()
    """The inputs that were tested as secrets."""
    proof: Proof | None = None
    """None in a report of leaksim 0.1."""

    @property
    def label(self) -> str:
        return self.variant.label(self.scenario, self.model)

    @property
    def leaks(self) -> tuple[Finding, ...]:
        """The findings, with those that are baselined or waived."""
        return (*self.findings, *self.baselined, *self.waived)

    @property
    def verdict(self) -> Verdict:
        if self.findings:
            return Verdict.LEAKING
        return Verdict.INCONCLUSIVE if self.doubts else Verdict.CLEAN

    @property
    def engine(self) -> str:
        return "lanes" if self.engines.on_lanes else "unicorn"

    @property
    def observed_order(self) -> int | None:
        """The masking order that the code really has; None when no tested order leaks."""
        return min((finding.order - 1 for finding in self.leaks), default=None)


@dataclass(frozen=True, slots=True)
class Failure:
    """A run that could not be done."""

    scenario: str
    message: str
    model: str | None = None
    variant: Variant = Variant()
    path: Path | None = field(default=None, compare=False)

    @property
    def label(self) -> str:
        return self.variant.label(self.scenario, self.model)


@dataclass(frozen=True, slots=True)
class Review:
    """The runs of several scenarios, or of a matrix."""

    runs: tuple[Report | Failure, ...]

    @property
    def reports(self) -> tuple[Report, ...]:
        return tuple(run for run in self.runs if isinstance(run, Report))

    @property
    def failures(self) -> tuple[Failure, ...]:
        return tuple(run for run in self.runs if isinstance(run, Failure))

    @property
    def only(self) -> Report | None:
        """The report, if there was just one run."""
        return self.runs[0] if len(self.runs) == 1 and isinstance(self.runs[0], Report) else None

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(finding for report in self.reports for finding in report.findings)

    @property
    def verdict(self) -> Verdict:
        """A run that failed counts as an inconclusive one."""
        if self.findings:
            return Verdict.LEAKING
        is_clean = not self.failures and all(report.verdict is Verdict.CLEAN for report in self.reports)
        return Verdict.CLEAN if is_clean else Verdict.INCONCLUSIVE

    @property
    def could_not_run(self) -> bool:
        """A finding outweighs a run that failed."""
        return bool(self.failures) and not self.findings

    @property
    def exit_code(self) -> int:
        return 2 if self.could_not_run else self.verdict.exit_code
