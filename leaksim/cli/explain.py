"""`leaksim explain`"""

from __future__ import annotations

import argparse

from leaksim.analysis import analyse, simulator_for
from leaksim.cli import arguments as shared
from leaksim.cli.console import progress_bar, show
from leaksim.explain.closeup import closeup
from leaksim.options import Options, Progress
from leaksim.report.closeup import render_closeup


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit code is the verdict for that place. Waivers and baselines do not apply."
    shared.add_target(parser)
    parser.add_argument(
        "where",
        metavar="WHERE",
        nargs="?",
        help="an address, FILE:LINE, a line number or a function (default: the first finding)",
    )
    shared.add_simulation(parser)
    shared.add_test(parser)


def execute(arguments: argparse.Namespace) -> int:
    options = Options(**shared.option_values(arguments))
    scenario = shared.scenario_of(arguments)
    with progress_bar() as progress:
        simulator = simulator_for(scenario, options)
        report = analyse(simulator, options, progress)
        progress(Progress("replaying", 0))
        result = closeup(report, simulator, options, arguments.where)
    show(render_closeup(result))
    return result.verdict.exit_code
