"""`leaksim.repair`"""

from __future__ import annotations

import difflib
import shutil
import tempfile
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from leaksim.base.errors import LeaksimError
from leaksim.base.options import DEFAULT_SEED, EngineName, OnProgress, Options, Progress
from leaksim.baseline.waivers import covers
from leaksim.results.records import Report
from leaksim.rewriter import folder as output
from leaksim.rewriter.check.concrete import check_equivalence
from leaksim.rewriter.check.timing import balanced_addresses, check_balance
from leaksim.rewriter.flow import FlowGraph
from leaksim.rewriter.judge import Judgement, carry_waivers, judged, judged_afresh
from leaksim.rewriter.notes import edits_of
from leaksim.rewriter.outside import outside_of
from leaksim.rewriter.places import check_places
from leaksim.rewriter.program import Assembly
from leaksim.rewriter.records import Repair
from leaksim.rewriter.search.sweeps import Editor
from leaksim.rewriter.writer import text_of
from leaksim.simulate.execute.simulator import simulator_for
from leaksim.simulate.harness.firmware import build_of
from leaksim.target.scenario.flags import Flags
from leaksim.target.scenario.records import Recipe, Scenario, Waiver
from leaksim.target.scenario.resolve import is_firmware, resolve, table_of

_MOST_ROUNDS = 8
_FAINT = 6.0
"""Below this t, a finding is the prover's alone."""


def repair(
    target: str | Path,
    folder: str | Path,
    *,
    model: str | Path | None = None,
    components: Mapping[str, bool] | None = None,
    order: int = 1,
    traces: int | None = None,
    seed: int = DEFAULT_SEED,
    engine: EngineName = "auto",
    jobs: int | None = None,
    budget: int | None = None,
    progress: OnProgress | None = None,
) -> Repair:
    """Edits a scenario's code until it is clean, and writes the assembly, its ELF and a scenario to `folder`.

    Raises `LeaksimError`, and writes nothing, when it cannot run or the result would compute anything else.
    """
    options = Options(
        model, components or {}, traces, order, seed=seed, engine=engine, jobs=jobs, budget=budget
    )
    given, folder = _scenario_with_sources(target), Path(folder)
    scenario = _without_lto(given)
    assert isinstance(scenario.firmware, Recipe)
    inputs = [*scenario.firmware.sources, *filter(None, [scenario.path])]
    output.check_folder(folder, (), inputs)
    with tempfile.TemporaryDirectory(prefix="leaksim-") as work:
        progress = progress or (lambda _: None)
        progress(Progress("expanding", 0))
        assembly = Assembly(build_of(scenario, scenario.firmware), Path(work))
        names = [unit.name for unit in assembly.units]
        output.check_folder(folder, names, inputs)
        staging = Path(tempfile.mkdtemp(dir=work))
        result = _Repairing(scenario, options, assembly, progress).into(staging, folder)
        if scenario.firmware != given.firmware:
            # The price counts from the build that the user has.
            simulator = simulator_for(given, options)
            report = judged(simulator, options, progress, scenario.waivers)
            result = replace(result, before=Judgement(simulator, report, {}).figures())
        # The user may have edited an earlier repair meanwhile.
        output.check_folder(folder, names, inputs)
        output.publish(staging, folder)
        return result


def _scenario_with_sources(target: str | Path) -> Scenario:
    scenario = None if is_firmware(Path(target)) else resolve(target)
    if scenario is None or not isinstance(scenario.firmware, Recipe):
        raise LeaksimError(
            f"cannot repair {target}: it gives only compiled firmware, and a repair needs the sources. "
            'In a scenario, put a [build] table in place of elf, as in build = { sources = ["masked.c"], '
            'core = "cortex-m4" }.'
        )
    return scenario


def _without_lto(scenario: Scenario) -> Scenario:
    """So that each source has assembly of its own, which no later link-time optimisation can touch."""

    def others(words: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(word for word in words if not word.startswith("-flto"))

    recipe = scenario.firmware
    assert isinstance(recipe, Recipe)
    compiler = recipe.compiler and others(recipe.compiler)
    return replace(scenario, firmware=replace(recipe, flags=others(recipe.flags), compiler=compiler))


class _Repairing:
    def __init__(
        self, scenario: Scenario, options: Options, assembly: Assembly, progress: OnProgress
    ) -> None:
        self._scenario, self._options, self._assembly, self._progress = scenario, options, assembly, progress
        self._blocks = [block for unit in assembly.units for block in unit.blocks]
        simulator = simulator_for(scenario, options, assembly.original)
        check_places(scenario, assembly.original, assembly.statements)
        report = judged(simulator, options, self._stage("before"), scenario.waivers)
        lines = {
            address: (b, line) for b in self._blocks for line in b.lines for address in line.origin.addresses
        }
        self._before = Judgement(simulator, report, lines)
        self._before.note_leaks()
        balanced = balanced_addresses(simulator, options.seed)
        self._is_balanced = bool(balanced)
        for address in balanced & lines.keys():
            lines[address][0].is_timed = True
        self._graph = FlowGraph(assembly.units, assembly.spec.core, outside_of(simulator.harness))

    def _stage(self, name: str) -> OnProgress:
        return lambda state: self._progress(replace(state, stage=f"{name}: {state.stage}"))

    def _advance(self, stage: str, done: float) -> None:
        self._progress(Progress(stage, done))

    def into(self, staging: Path, folder: Path) -> Repair:
        assembly, before, options = self._assembly, self._before, self._options
        expanded = {name: text_of(rows) for name, rows in assembly.rows().items()}
        editor, after, number = None, before, 0
        # The first version is judged like any other if it seems clean, since the prover then gets more steps.
        while not number or (after.report.findings and number < _MOST_ROUNDS):
            number += 1
            if (report := after.report).findings:
                editor = editor or Editor(
                    before.simulator, assembly, self._graph, options.order, options.seed
                )
                has_changed = editor.edit(
                    after.places(after.causes),
                    after.places(f for f in after.causes if f.t < _FAINT),
                    after.places([*report.declassified, *report.waived]),
                    partial(self._advance, f"round {number}: editing"),
                )
                if number > 1 and not has_changed:
                    break
            after, waivers, compared = self._judge(staging, folder, number)
        diff = "".join(
            line
            for name, rows in assembly.rows().items()
            for line in difflib.unified_diff(
                expanded[name].splitlines(True), text_of(rows).splitlines(True), f"a/{name}", f"b/{name}"
            )
        )
        (staging / output.DIFF).write_text(diff, encoding="utf-8")
        shutil.copyfile(after.simulator.harness.setup.image.path, staging / output.ELF)
        self._write_scenario(staging, folder, waivers, after.report)
        edits = Counter(
            edit for unit in assembly.units for block in unit.blocks for edit in edits_of(block) if edit
        )
        remaining = after.remaining(assembly.left_alone)
        report = replace(after.report, elf=output.ELF)
        return Repair(
            folder,
            before.figures(),
            after.figures(),
            remaining,
            report,
            dict(sorted(edits.items())),
            diff,
            compared,
        )

    def _judge(
        self, staging: Path, folder: Path, number: int
    ) -> tuple[Judgement, list[dict[str, object]], int]:
        """Builds the code as it is, checks that it computes the same, and tests it on traces of its own."""
        options, scenario = self._options, self._scenario
        self._progress(Progress(f"round {number}: comparing results", 0))
        image = self._assembly.build(staging, [f"-fdebug-prefix-map={staging}={folder.resolve()}"])
        simulator = simulator_for(scenario, options, image)
        compared = check_equivalence(self._before.simulator, simulator, self._graph.visible, options.seed)
        if self._is_balanced:
            check_balance(simulator, options.seed)
        lasting = [waiver for waiver in scenario.waivers if _lasts(waiver)]
        options = replace(options, seed=options.seed + number)
        report = judged_afresh(
            simulator, options, self._stage(f"round {number}"), lasting, self._before.report
        )
        addresses = {
            probe.address for f in (*report.leaks, *report.declassified) for probe in f.witness.probes
        }
        addresses |= {finding.address for finding in (*report.leaks, *report.declassified)}
        after = Judgement(simulator, report, self._assembly.lines_by_address(image, sorted(addresses)))
        after.note_leaks()
        return *carry_waivers(self._before, after), compared

    def _write_scenario(
        self, staging: Path, folder: Path, waivers: list[dict[str, object]], after: Report
    ) -> None:
        scenario, model = self._scenario, self._before.simulator.model
        table = table_of(scenario, Flags())
        switches = {
            name: on
            for name, on in {**scenario.components, **self._options.components}.items()
            if name in model.components
        }
        data = output.scenario_data(
            scenario, table, self._options, switches, self._assembly.paths_in(folder), folder
        )
        # One that names an inlined function, say, has given way to those that were carried over.
        lapsed = [
            waiver
            for waiver in scenario.waivers
            if _covers_any(waiver, self._before.report) and not _covers_any(waiver, after)
        ]
        kept = [
            dict(given.data)
            for given, waiver in zip(table.tables("waivers"), scenario.waivers, strict=True)
            if _lasts(waiver) and waiver not in lapsed
        ]
        data |= {"waivers": kept + waivers} if kept or waivers else {}
        output.write_scenario(staging, data, [unit.name for unit in self._assembly.units])


def _covers_any(waiver: Waiver, report: Report) -> bool:
    return any(covers(waiver, finding) for finding in report.waived)


def _lasts(waiver: Waiver) -> bool:
    """Whether it means the same in the repaired assembly."""
    return waiver.file is None and waiver.line is None and waiver.instruction is None
