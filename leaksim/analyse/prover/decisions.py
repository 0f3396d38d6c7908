"""What the prover decided in one run, and how that meets the statistics."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from leaksim.analyse.prover.counterexamples import Claim, points_of, replayed
from leaksim.analyse.prover.excuses import Excuses
from leaksim.analyse.prover.reasons import DOUBTS, LEAKS, RULES
from leaksim.analyse.prover.task import decide
from leaksim.analyse.stats.classes import InputClass
from leaksim.analyse.stats.findings import MOST_SOURCES, findings_of, place_of
from leaksim.analyse.stats.leaks import ADDRESS, EVENT, PROBE, STEP, Leaks
from leaksim.analyse.stats.plan import Survey
from leaksim.analyse.stats.tasks import Settled
from leaksim.base import _native
from leaksim.base.arrays import Keys
from leaksim.base.errors import LeaksimError
from leaksim.base.gf2 import Flags
from leaksim.base.options import Options
from leaksim.base.wording import counted
from leaksim.results.records import Counterexample, Finding, Notice, Probe, Proof
from leaksim.simulate.execute.replay import event_of
from leaksim.simulate.execute.simulator import Simulator
from leaksim.simulate.execute.sites import site_of
from leaksim.target.scenario.records import Role

_SITES_IN_A_NOTICE = 32
_SURE_T = 20.0
"""From here on, the test's own choice of a finding's secrets can be trusted."""
_PROBING_FIX = "Keep the bits that this sample combines under independent masks."


class Decisions:
    def __init__(
        self, simulator: Simulator, options: Options, budget: int, span: int | None, seen: Survey
    ) -> None:
        self._simulator, self._options, self._seen = simulator, options, seen
        self._verdicts = decide(
            simulator,
            budget,
            order=options.order,
            span=span,
            probing=options.prove == "probing",
            hurried=not options.prove and options.budget is None,
        )
        self._summary = self._verdicts.summary()
        table, self._names = self._verdicts.probes()
        self._points = table[:, :-1]
        self._statuses = table[:, -1].astype(np.intp)
        self._claims = [*map(self._claim, self._verdicts.leaks())]

    def _having(self, *names: str) -> Flags:
        """Whether each probe has one of these statuses."""
        return np.isin(self._names, names)[self._statuses]

    def _keys(self, *names: str) -> Keys:
        return self._points[:, PROBE][self._having(*names)]

    @property
    def _lacks_paths(self) -> bool:
        """Whether a probe that leaks may leak other secrets on a path that was not followed."""
        return self._summary["stop"] is not None and self._summary["forks"]

    @property
    def leaking_keys(self) -> Keys:
        return self._keys(LEAKS)

    def settled(self, *, with_leaks: bool) -> Settled:
        with_leaks &= not self._lacks_paths
        keys, leaking = self._keys(*RULES, *[LEAKS] * with_leaks), self._keys(*[LEAKS] * with_leaks)
        is_complete = len(keys) == len(self._points) and self._summary["stop"] is None
        return Settled(_native.KeySet(keys), _native.KeySet(leaking), is_complete)

    def check(self, leaks: Leaks) -> None:
        """Raises where the test has confirmed a leak in something that is proved."""
        points = np.ascontiguousarray(leaks.points[:, :, [STEP, EVENT]])
        for index in np.flatnonzero(self._verdicts.proves(points))[:1].tolist():
            raise LeaksimError(
                f"this is a bug in leaksim: a probe at {leaks.points[index, -1, ADDRESS]:#010x} is proved, "
                f"and yet fresh traces confirm a leak there, with t = {abs(leaks.t[index]):.1f}. Chance does "
                "that once in a million runs. '--budget 0' runs without the prover."
            )

    def findings(
        self,
        order: int,
        tested: Sequence[Finding],
        classes: Sequence[InputClass],
        excuses: Excuses | None,
    ) -> tuple[list[Finding], list[Finding]]:
        """The test's findings of one order with the prover's added, and the prover's declassified ones."""
        claims = [claim for claim in self._claims if len(claim.probes) == order]
        released, standing = self._split(order, claims, excuses) if excuses and claims else ((), ())
        claims.sort(key=lambda c: (c.is_unreleased, c.probes[-1] in standing, c.example.difference))
        strongest = {self._place(claim.probes[-1]): claim for claim in claims}
        with_released = {*map(self._place, released)}
        excused = with_released - {*map(self._place, standing)}
        known = {(finding.address, finding.component): finding for finding in tested}
        weak = {claim for place, claim in strongest.items() if place not in known}
        measured = replayed(
            self._simulator, [*strongest.values()], weak, self._seen.instructions, self._options.seed
        )
        numbers = range(len(classes[-1].secrets))
        leaks = Leaks(
            points_of(claims, order),
            # The strongest of each place must come first, however faint it is.
            np.array([measured[claim].t + 1e-9 if claim in measured else 0 for claim in claims]),
            np.array([measured[claim].means if claim in measured else (0, 0) for claim in claims]),
            np.full(len(claims), classes[-1].index),
            np.array([[number in claim.secrets for number in numbers] for claim in claims], np.uint8),
        )
        declassified = []
        for finding in findings_of(leaks, self._simulator.program, classes) if claims else ():
            place = finding.address, finding.component
            finding = replace(finding, counterexample=strongest[place].example)
            finding = replace(finding, witness=replace(finding.witness, label="counterexample"))
            if place in known:
                # The prover names the secrets of all visits, released ones too.
                secrets = {*(known[place] if place in with_released else finding).secrets}
                if known[place].t > _SURE_T or not self._has_judged(known[place]):
                    secrets.update(known[place].secrets)
                known[place] = _joined(
                    known[place], finding, [n for n in classes[-1].secrets if n in secrets]
                )
            elif place in excused:
                declassified.append(finding)
            elif strongest[place].example.bits:
                known[place] = replace(finding, mend=_PROBING_FIX, value_leak=False)
            else:
                known[place] = finding
        return [*known.values()], declassified

    def _has_judged(self, tested: Finding) -> bool:
        """Whether the prover's secrets cover the visit that the test found strongest."""
        step, event = (last := tested.witness.probes[-1]).step, last.event
        statuses = self._statuses[(self._points[:, STEP] == step) & (self._points[:, EVENT] == event)]
        if self._lacks_paths or (tested.order > 1 and self._summary["doubts"]):
            return False
        return any(self._names[status] not in DOUBTS for status in statuses)

    def _split(self, order: int, claims: Sequence[Claim], excuses: Excuses) -> tuple[set[Probe], set[Probe]]:
        """The last points of the leaks that follow from released outputs, and of those that do not."""
        points = self._points[self._having(LEAKS), None] if order == 1 else points_of(claims, order)
        is_released = excuses.on_random_inputs(points)
        released, standing = (
            {Probe(*point) for point in points[side, -1, STEP:].tolist()}
            for side in (is_released, ~is_released)
        )
        standing.update(claim.probes[-1] for claim in claims if claim.is_unreleased)
        settled = {*map(self._place, standing), *excuses.tested}
        unseen = [claim for claim in claims if self._place(claim.probes[-1]) not in settled]
        standing.update(claim.probes[-1] for claim in excuses.refused(unseen))
        return released, standing

    def _place(self, probe: Probe) -> tuple[int, str]:
        return place_of(self._simulator.program, probe)

    def _claim(self, leak: dict[str, Any]) -> Claim:
        inputs, probes = (
            self._simulator.harness.scenario.inputs,
            tuple(Probe(*point) for point in leak["points"]),
        )
        first, second = (
            {
                v.name: value.hex()
                for v, value in zip(inputs, values, strict=True)
                if v.role is not Role.RANDOM
            }
            for values in leak["inputs"]
        )
        bits = tuple(tuple(bit for point, bit in leak["parity"] if point == n) for n in range(len(probes)))
        # A decision has one bit, and its sample is that bit.
        has_bits = any(bits) and (len(probes) > 1 or event_of(self._simulator.program, probes[0]) is not None)
        example = Counterexample(first, second, leak["difference"], bits * has_bits)
        return Claim(probes, example, frozenset(leak["secrets"]), leak["unreleased"])

    def proof(self) -> Proof:
        counts, unreached = Counter[str](), 0
        addresses: defaultdict[str, list[int]] = defaultdict(list)
        statuses: defaultdict[tuple[int, str], set[str]] = defaultdict(set)
        codes = (
            self._points[:, ADDRESS] << 32 | self._points[:, EVENT] << 8 | self._statuses.astype(np.uint64)
        )
        for code, count in zip(
            *(part.tolist() for part in np.unique(codes, return_counts=True)), strict=True
        ):
            name, place = self._names[code & 0xFF], self._place(Probe(0, code >> 32, code >> 8 & 0xFFFFFF, 0))
            counts[name] += count
            addresses[name].append(place[0])
            statuses[place].add(name)
        if stop := self._summary["stop"]:
            unreached = max(self._seen.probes - len(self._points), 1)
        for name, count, address in [
            *([(stop[0], unreached, stop[1])] if stop else []),
            *self._summary["doubts"],
        ]:
            counts[name] += count
            addresses[name].insert(0, address)
        proved = sum(counts[rule] for rule in RULES) + sum(tally[0] for tally in self._summary["higher"])
        leaking = counts[LEAKS] + sum(tally[1] for tally in self._summary["higher"])
        undecided = len(self._keys(*DOUBTS)) + unreached + sum(tally[2] for tally in self._summary["higher"])
        return Proof(
            proved,
            leaking,
            undecided,
            self._options.prove or "mean",
            tuple(self._reasons(counts, addresses)),
            {place: _why(names, stop and stop[0]) for place, names in statuses.items() if LEAKS not in names},
        )

    def _reasons(self, counts: Counter[str], addresses: dict[str, list[int]]) -> Iterator[Notice]:
        for name, count in counts.most_common():
            if name in DOUBTS:
                sites = [*dict.fromkeys(addresses[name])][:_SITES_IN_A_NOTICE]
                message = f"{counted(count, 'probe')} undecided: {DOUBTS[name]}."
                yield Notice("undecided", message, tuple(site_of(self._simulator.program, a) for a in sites))


def _why(names: set[str], stop: str | None) -> str:
    if doubt := next((name for name in DOUBTS if name in names), None):
        return f"only tested, because {DOUBTS[doubt]}"
    rule = RULES[[name for name in RULES if name in names][-1]]
    return f"proved{' as far as the prover got' if stop else ''}: {rule}"


def _joined(tested: Finding, proved: Finding, secrets: Sequence[str]) -> Finding:
    return replace(
        tested,
        counterexample=proved.counterexample,
        secrets=tuple(secrets),
        sources=tuple(dict.fromkeys(tested.sources + proved.sources))[:MOST_SOURCES],
    )
