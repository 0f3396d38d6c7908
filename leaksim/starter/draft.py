"""Writes a starting scenario, from the firmware's symbols and types and from trial runs."""

from __future__ import annotations

import tomllib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from leaksim.base.errors import LeaksimError
from leaksim.base.options import Options
from leaksim.base.tomlfile import Item, Table
from leaksim.simulate.execute.simulator import simulator_for
from leaksim.starter.bench import SharingBench
from leaksim.starter.dry_run import dry_run
from leaksim.starter.explorer import Explorer
from leaksim.starter.functions import Functions, plain_name, words_of
from leaksim.starter.lookups import with_lookups
from leaksim.starter.shares import find_shares
from leaksim.starter.sketch import KEY, Sketch
from leaksim.starter.trial import Area, Footprint, TrialCall
from leaksim.starter.writing import blank_text, scenario_text
from leaksim.target.load.image import Image
from leaksim.target.scenario import values
from leaksim.target.scenario.parse import parse_scenario

_LISTED_ENTRIES, _TRIED_ENTRIES, _TRIED_PREPARATIONS = 8, 5, 4
_LONGEST_CHECKED = 500_000
_SMALLEST_CONTEXT = 32


class Draft(NamedTuple):
    text: str
    problem: str | None
    """Why it will not pass `check` as it is."""


def draft_scenario(image: Image, folder: Path, entry: str | None = None) -> Draft:
    """For a file in `folder`."""
    functions = Functions(image)
    likely = functions.likely_entries(_LISTED_ENTRIES)
    candidates = [(symbol.name, symbol.address) for symbol in likely[:_TRIED_ENTRIES]]
    if entry is not None:
        candidates = [_chosen(image, functions, entry)]
    elif not candidates:
        raise LeaksimError(
            f"{image.path} has no function that looks like one to test. Give its name or address with "
            "--entry. If the file is stripped, use it from before that."
        )
    others = [symbol.name for symbol in likely]
    problems = []
    for name, address in candidates:
        try:
            sketch = _sketch(image, functions, name, address)
        except LeaksimError as error:
            problems.append(f"no trial run of '{plain_name(name)}' succeeded: {error}")
            continue
        notes = [problem.partition("\n")[0] for problem in problems]
        problem = _problem(image, sketch)
        return Draft(
            scenario_text(image, folder, sketch, others, [*notes, *filter(None, [problem])]), problem
        )
    return Draft(blank_text(image, folder, candidates[0][0], others, problems[0]), problems[0])


def _chosen(image: Image, functions: Functions, entry: str) -> tuple[str, int]:
    symbols = functions.by_address.values()
    matches = [s for s in symbols if f"::{plain_name(s.name)}".endswith(f"::{entry}")]
    if entry not in image.symbols and len(matches) > 1:
        raise LeaksimError(f"'{entry}' is ambiguous. Give one of {', '.join(s.name for s in matches[:8])}.")
    if entry not in image.symbols and matches:
        return matches[0].name, matches[0].address
    if entry[:1].isdigit():
        return entry, values.word(Item(entry, "--entry", "")) & ~1
    return entry, image.symbol(entry).address


def _sketch(image: Image, functions: Functions, entry: str, address: int) -> Sketch:
    explorer = Explorer(image, functions)
    call = explorer.call_of(entry, address)
    calls, footprint = [call], explorer.explore(call)
    alone = footprint
    for symbol in functions.likely_preparations(address, _TRIED_PREPARATIONS):
        with suppress(LeaksimError):
            earlier = explorer.call_of(symbol.name, symbol.address)
            if linked := _linked(earlier, explorer.explore(earlier), call, alone):
                calls, footprint = [earlier, linked], explorer.settle([earlier, linked])
                break
    explorer.around.instruction_limit = max(explorer.around.instruction_limit, 8 * footprint.instructions)
    around = explorer.around
    around.devices = {at: value for at, value in around.devices.items() if at in footprint.touched}
    around.stubs = {n: s for n, s in around.stubs.items() if image.symbol(n).address in footprint.touched}
    if "time" in around.stubs and "srand" in around.stubs:
        around.stubs["time"] = 0
    sketch = Sketch(calls, around, footprint, functions)
    if not sketch.inputs:
        raise LeaksimError("it reads no input.")
    # A variable that cannot take any value is only left out later.
    with suppress(LeaksimError):
        sketch = Sketch(calls, around, with_lookups(image, sketch), functions)
    find_shares(sketch, _bench(image, sketch))
    return sketch


def _bench(image: Image, sketch: Sketch) -> SharingBench:
    """A variable that cannot take any value, such as an index, is no input."""
    inputs = sketch.inputs
    variables = [g for g in inputs if isinstance(home := g.pieces[0].home, Area) and home.symbol]
    small = [guess for guess in variables if guess.size <= 4]
    for left_out in ([], *([guess] for guess in small), small):
        sketch.inputs = [guess for guess in inputs if guess not in left_out]
        with suppress(LeaksimError):
            if sketch.inputs:
                return SharingBench(image, sketch)
    sketch.inputs = inputs
    return SharingBench(image, sketch)


def _linked(earlier: TrialCall, its: Footprint, call: TrialCall, own: Footprint) -> TrialCall | None:
    """The call, reading what the earlier one writes, if they fit."""
    takes_input = any(its.reads[area].any() for area in earlier.areas) or any(
        argument.value is None for argument in earlier.arguments
    )
    for argument in call.arguments if takes_input else ():
        if not isinstance(area := argument.value, Area):
            continue
        read, is_updated = own.reads[area], own.writes[area].any()
        is_context = bool({"ctx", "context", "this", "self"} & {*words_of(area.name).split()})
        if not is_context and (read.sum() < _SMALLEST_CONTEXT or is_updated):
            continue
        for made in earlier.areas:
            common = (read & its.writes[made]).sum()
            if common and common >= 0.8 * read.sum() and common >= 0.5 * its.writes[made].sum():
                made.is_zero = not its.reads[made].any()
                made.name = made.name if argument.is_named else "context"
                for unnamed in (a for a in earlier.arguments if not a.is_named and a.value is not made):
                    unnamed.name = f"setup_{unnamed.name}"
                    if isinstance(unnamed.value, Area):
                        unnamed.value.name = unnamed.name
                arguments = [replace(a, value=made) if a is argument else a for a in call.arguments]
                return replace(call, arguments=arguments)
    written = {area.name: marks for area, marks in its.writes.items() if area.symbol}
    for area, read in own.reads.items():
        fills = area.symbol and area.name in written and (read & written[area.name]).any()
        # What only clears a key would leave no secret.
        if fills and (takes_input or not (KEY.search(words_of(area.name)) or own.writes[area].any())):
            return call
    return None


def _problem(image: Image, sketch: Sketch) -> str | None:
    """What `check` would object to."""
    if sketch.footprint.instructions > _LONGEST_CHECKED:
        return None
    table = Table(tomllib.loads(scenario_text(image, Path(), sketch, (), ())), "the scenario")
    try:
        simulator = simulator_for(parse_scenario(table, "trial", None, image.path), Options(), image)
        return next((doubt.message for doubt in dry_run(simulator, Options().seed).audit.doubts), None)
    except LeaksimError as error:
        return str(error)
