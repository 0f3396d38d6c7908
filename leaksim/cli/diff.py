"""`leaksim diff`"""

from __future__ import annotations

import argparse
from pathlib import Path

import leaksim
from leaksim.cli.console import show
from leaksim.report.overview import render_difference

_SHOWN_FINDINGS = 50


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Exits with 1 if a finding was added and is not waived, or 3 if the new run may have missed one."
    )
    parser.add_argument("old", type=Path, metavar="OLD", help="the --json report from before the change")
    parser.add_argument("new", type=Path, metavar="NEW", help="the one from after it")
    parser.add_argument("--all", action="store_true", help=f"show more than {_SHOWN_FINDINGS} findings")


def execute(arguments: argparse.Namespace) -> int:
    difference = leaksim.diff(arguments.old, arguments.new)
    show(render_difference(difference, None if arguments.all else _SHOWN_FINDINGS))
    return difference.verdict.exit_code
