"""`leaksim repair`"""

from __future__ import annotations

import argparse
from pathlib import Path

import leaksim
from leaksim.base.errors import LeaksimError
from leaksim.base.output import json_text, write_text
from leaksim.cli import arguments as shared
from leaksim.cli.console import kill_as_interrupt, progress_bar, show
from leaksim.cli.outputs import check_outputs
from leaksim.rewriter.folder import DIFF, ELF, SCENARIO
from leaksim.rewriter.summary import render


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target", metavar="TARGET", help="a scenario with [build] sources, or a bundled scenario"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="FOLDER",
        help="for the assembly, its ELF and a scenario",
    )
    shared.add_simulation(parser)
    group = parser.add_argument_group("test")
    shared.add_order(group)
    group.add_argument(
        "--traces", type=shared.count, metavar="N", help="for each whole test (default: as for run)"
    )
    group.add_argument(
        "--budget", type=shared.count, metavar="STEPS", help="of the prover in each test; 0 turns it off"
    )
    group = parser.add_argument_group("output")
    group.add_argument("--json", type=Path, metavar="FILE", help="write the figures and what remains as JSON")
    group.add_argument("--all", action="store_true", help="show the whole diff")


def execute(arguments: argparse.Namespace) -> int:
    folder, json = arguments.output, arguments.json
    is_inside = json and json.resolve().parent == folder.resolve()
    is_above = json and folder.resolve().is_relative_to(json.resolve())
    if is_above or (is_inside and (json.name in (SCENARIO, ELF, DIFF) or json.suffix == ".s")):
        raise LeaksimError(f"cannot write {json}: this command already uses it. Name another file.")
    if not is_inside or folder.exists():
        check_outputs(arguments, "json")
    with kill_as_interrupt(), progress_bar() as progress:
        result = leaksim.repair(
            arguments.target, folder, progress=progress, **shared.option_values(arguments)
        )
    show(render(result, whole_diff=arguments.all))
    if json:
        write_text(json, json_text(result.as_data()))
    return result.verdict.exit_code
