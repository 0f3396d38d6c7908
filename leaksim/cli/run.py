"""`leaksim run`"""

from __future__ import annotations

import argparse
from pathlib import Path

import leaksim
from leaksim.cli import arguments as shared
from leaksim.cli.console import progress_bar, show
from leaksim.output import check_writable, write_text
from leaksim.report.json_report import to_json
from leaksim.report.terminal import render

_SHOWN_INSTRUCTIONS = 50


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_target(parser)
    shared.add_simulation(parser)
    shared.add_test(parser)
    group = parser.add_argument_group("output")
    group.add_argument("--json", type=Path, metavar="FILE", help="write the report as JSON")
    group.add_argument(
        "--all", action="store_true", help=f"show more than {_SHOWN_INSTRUCTIONS} instructions"
    )


def execute(arguments: argparse.Namespace) -> int:
    if arguments.json:
        check_writable(arguments.json)
    with progress_bar() as progress:
        report = leaksim.run(
            arguments.target,
            elf=arguments.elf,
            flags=shared.flags_of(arguments),
            progress=progress,
            **shared.option_values(arguments),
        )
    if arguments.json:
        write_text(arguments.json, to_json(report))
    show(render(report, None if arguments.all else _SHOWN_INSTRUCTIONS))
    return report.verdict.exit_code
