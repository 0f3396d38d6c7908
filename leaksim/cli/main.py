"""The entry point: picks a command, and turns every failure into one message and exit code 2."""

from __future__ import annotations

import argparse
import atexit
import gc
import io
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import NoReturn

from leaksim.base.errors import LeaksimError, suggestion
from leaksim.base.version import VERSION
from leaksim.base.wording import printable

COULD_NOT_RUN = 2
INTERRUPTED = 130
OUT_OF_MEMORY = "out of memory. Use fewer --jobs, or a narrower window."
_NO_MEMORY = (
    "can't start new thread",
    "failed to map segment",
    "Cannot allocate memory",
    "Resource temporarily unavailable",
)
"""How Python and the system say it without a `MemoryError`."""

COMMANDS = {
    "run": "find the instructions that recombine shares",
    "prove": "decide every probe exactly: proved, leaking or undecided",
    "repair": "edit the code until it is clean, and write it as assembly",
    "init": "write a starting scenario for an ELF file",
    "check": "do a dry run, and show what a scenario really runs",
    "snippet": "test a few lines of assembly, with no project",
    "trace": "write synthetic traces to a file",
    "tvla": "run TVLA on a file of traces",
    "estimate": "bound the traces that an attack needs, at some noise",
    "hil": "compare the simulation with a board, or with a core's RTL",
    "diff": "show the findings that a change added and removed",
    "explain": "replay one finding, or show why a line is clean",
    "examples": "list the bundled scenarios",
    "models": "list the leakage models, or describe one",
}
"""Each is a module of this package with `configure(parser)` and `execute(arguments) -> int`."""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise LeaksimError(f"{message}. See '{self.prog} --help'.")


def main(argv: Sequence[str] | None = None) -> int:
    # NumPy would start a thread per core, which costs time and address space.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Lifting makes many objects that live to the end, and searching them for cycles doubles its time.
    gc.set_threshold(1_000_000, 50)
    atexit.register(gc.freeze)
    # Once glibc has freed a block this large, it reuses smaller ones and does not map each afresh.
    bytes(30 << 20)
    for stream in ("stdout", "stderr"):
        if getattr(sys, stream) is None:  # the caller has closed it
            setattr(sys, stream, io.StringIO())
    try:
        with _exits_guarded():
            return _dispatch(list(sys.argv[1:] if argv is None else argv))
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return INTERRUPTED
    except LeaksimError as error:
        message = str(error)
    except MemoryError:
        message = OUT_OF_MEMORY
    except SystemExit:
        raise
    except BaseException as error:  # a Rust panic is no Exception, and exit code 1 would read as a leak
        if os.environ.get("LEAKSIM_TRACEBACK"):
            traceback.print_exc()
        message = (
            f"this is a bug in leaksim ({type(error).__name__}: {error}). LEAKSIM_TRACEBACK=1 shows where."
        )
        if any(words in str(error) for words in _NO_MEMORY):
            message = OUT_OF_MEMORY
    print("error:", printable(message, keep="\n\t"), file=sys.stderr)
    return COULD_NOT_RUN


@contextmanager
def _exits_guarded() -> Iterator[None]:
    guard_exits = import_module("leaksim.base._native").guard_exits
    guard_exits(True)
    try:
        yield
    finally:
        guard_exits(False)


def _dispatch(words: list[str]) -> int:
    parser = Parser(
        prog="leaksim",
        description="Finds the instructions that put the shares of a masked cipher back together.",
        epilog="Exit codes: 0 clean, 1 leaking, 2 could not run, 3 inconclusive.",
    )
    parser.add_argument("--version", action="version", version=f"leaksim {VERSION}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    parsers = {
        name: commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", allow_abbrev=False
        )
        for name, summary in COMMANDS.items()
    }
    if not words:
        parser.print_help(sys.stderr)
        return COULD_NOT_RUN
    if words[0] not in COMMANDS:
        if words[0].startswith("-"):
            parser.parse_args(words[:1])
        raise LeaksimError(
            f"unknown command '{words[0]}'.{suggestion(words[0], COMMANDS)} See 'leaksim --help'."
        )
    # Only the chosen command is imported, to keep start-up short.
    command, chosen = import_module(f"leaksim.cli.{words[0]}"), parsers[words[0]]
    command.configure(chosen)
    status: int = command.execute(chosen.parse_args(words[1:]))
    return status
