"""Adds to a finished report what explains it. Findings and verdict stay as they are."""

from __future__ import annotations

from dataclasses import replace

from leaksim.errors import LeaksimError
from leaksim.execute.simulator import Simulator
from leaksim.explain.checkpoints import missed_checkpoints
from leaksim.explain.explanations import explained
from leaksim.explain.reduction import order_reductions
from leaksim.options import Options
from leaksim.report.records import Notice, Report
from leaksim.stats.classes import input_classes


def annotated(report: Report, simulator: Simulator, options: Options) -> Report:
    classes = input_classes(simulator.harness.scenario, options.seed, textbook=options.textbook)
    try:
        report = replace(report, findings=tuple(explained(report.findings, simulator, classes)))
        notices = [*order_reductions(simulator), *missed_checkpoints(simulator)]
    except LeaksimError as error:
        # These are other traces than the test's, with other public inputs.
        notices = [Notice("unexplained", f"a trace that was run to name values failed: {error}")]
    return replace(report, warnings=(*report.warnings, *notices))
