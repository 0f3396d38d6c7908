"""The library's entry points, which the command line uses too."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from leaksim.analysis import analyse, simulator_for
from leaksim.options import DEFAULT_SEED, EngineName, OnProgress, Options
from leaksim.report.records import Report
from leaksim.scenario.flags import Flags
from leaksim.scenario.resolve import resolve


def run(
    target: str | Path,
    *,
    elf: str | Path | None = None,
    flags: Flags | None = None,
    model: str | Path | None = None,
    components: Mapping[str, bool] | None = None,
    traces: int | None = None,
    order: int = 1,
    span: int | None = None,
    seed: int = DEFAULT_SEED,
    engine: EngineName = "auto",
    jobs: int | None = None,
    textbook: bool = False,
    progress: OnProgress | None = None,
) -> Report:
    """Tests a scenario file, a bundled scenario, or firmware that `flags` describe.

    The arguments are those of `leaksim run`. Raises `LeaksimError` when it cannot run.
    """
    options = Options(model, components or {}, traces, order, span, seed, engine, jobs, textbook)
    scenario = resolve(target, elf=None if elf is None else Path(elf), flags=flags)
    return analyse(simulator_for(scenario, options), options, progress)
