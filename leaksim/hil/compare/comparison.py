"""Takes a capture through every stage: align, run, measure, judge."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from leaksim.analyse.stats import thresholds
from leaksim.base.errors import LeaksimError
from leaksim.base.options import OnProgress, Options, Progress
from leaksim.base.wording import counted
from leaksim.hil.compare.arrays import Floats
from leaksim.hil.compare.capture import Capture
from leaksim.hil.compare.classes import FEWEST_TRACES
from leaksim.hil.compare.judge import Judge
from leaksim.hil.compare.judge_pairs import PairJudge, witness_columns, witness_pairs
from leaksim.hil.compare.measure import measure
from leaksim.hil.compare.placing import Hints, Placing, place
from leaksim.hil.compare.plain_test import plain_test
from leaksim.hil.compare.records import Alignment, BoardLeak, BoardTest, Comparison, Judged, Status
from leaksim.hil.compare.second_order import second_order
from leaksim.pipeline.analysis import analyse
from leaksim.results.records import Report, Verdict
from leaksim.simulate.execute.simulator import Simulator

HIGHEST_ORDER = 2
_TOO_FAST = 0.8
_NO_GROUPS = (
    f"the capture has no class with at least {FEWEST_TRACES} fixed and {FEWEST_TRACES} random traces. "
    "Capture with 'leaksim hil capture', or name the groups with --map fixed=ARRAY."
)
_SAME_INPUTS = (
    "no input tells the fixed group from the random one, so nothing could leak. "
    "Check that the groups and the inputs belong to the same rows."
)
_TOO_FEW = "no class has enough traces for a test at order 2."


def compare(
    simulator: Simulator,
    options: Options,
    capture: Capture,
    progress: OnProgress | None = None,
    hints: Hints | None = None,
) -> Comparison:
    """Runs the test with the capture's seed, where it has one, so that both have the same classes."""
    if options.order > HIGHEST_ORDER:
        raise LeaksimError(f"a comparison tests up to order {HIGHEST_ORDER}. 'leaksim tvla' goes further.")
    progress, hints = progress or (lambda _: None), hints or Hints()
    progress(Progress("aligning", 0))
    placing, described = place(simulator, capture, hints), capture.description
    options = replace(options, seed=described.seed) if described else options
    report = analyse(simulator, options, progress)
    facts = (capture.name, capture.simulated, capture.count, capture.samples, capture.channels)
    warnings = (*faults_of(capture, hints), *_warnings(capture, placing, report))
    result = Comparison(report, *facts, placing.alignment, (), warnings=warnings, is_rtl=capture.is_rtl)
    if placing.alignment.refusal:
        result = _unaligned(result, capture, options.order, progress)
    else:
        run_inputs = "fixed-vs-random" if options.tvla else "classes"
        has_run_classes = described is not None and described.inputs == run_inputs and not described.held
        result = _aligned(result, placing, options.order, has_run_classes, progress)
    if (test := result.test) and test.smallest_group < thresholds.FEWEST_TRACES[test.order]:
        weak = f"a group has only {counted(test.smallest_group, 'trace')}, so only strong leaks show."
        result = replace(result, warnings=(*result.warnings, weak))
    return replace(result, doubt=None if result.verdict is Verdict.LEAKING else result.doubt or capture.doubt)


def faults_of(capture: Capture, hints: Hints) -> Iterator[str]:
    """What is wrong with the traces of each capture."""
    yield from capture.warnings
    for other in filter(None, (hints.align_on, hints.score_on)):
        yield from (f"{other.name}: {warning}" for warning in other.warnings)


def refusal_message(alignment: Alignment) -> str:
    return (
        f"the capture cannot be aligned: {alignment.refusal}. Check that it is of this firmware and window, "
        "that each row has its own inputs, and that it has enough traces for its noise."
    )


def _unaligned(result: Comparison, capture: Capture, order: int, progress: OnProgress) -> Comparison:
    message = refusal_message(result.alignment)
    result = _untested(result, message, "the capture is not aligned")
    if not (plain := plain_test(capture, order, 1, progress)):
        return result
    leaks = tuple(BoardLeak(None, leak, reason="the capture is not aligned") for leak in plain.leaks[:1])
    result = replace(result, board_only=leaks, test=_test(plain.sizes, plain.threshold, np.empty(0), order))
    return replace(result, warnings=(*result.warnings, *[message] * (result.verdict is Verdict.LEAKING)))


def _aligned(
    result: Comparison, placing: Placing, order: int, has_run_classes: bool, progress: OnProgress
) -> Comparison:
    is_followed = placing.cut is not placing.plain
    # Recut samples hide what the timing tells, and pairs of steps leave out what lies around the code.
    has_plain = is_followed or order > 1
    tests = order + has_plain
    if not (measured := measure(placing, tests, progress)):
        return _untested(result, _NO_GROUPS, "the capture has no groups to test")
    plain = plain_test(placing.plain, order, tests, progress) if has_plain else None
    leaks = plain.leaks if plain else ()
    judge = Judge(
        placing, measured, has_run_classes, [leak for leak in leaks if leak.order == 1 and is_followed]
    )
    found = result.report.findings
    judged = {n: judge.judge(finding) for n, finding in enumerate(found) if finding.order == 1}
    board_only = list(judge.board_only(list(judged.values())))
    doubt = None if any(rows.any() for rows in measured.differs.values()) else _SAME_INPUTS
    test = _test(
        measured.sizes, measured.threshold, _by_timeline(judge.peaks(), placing, result.report), order
    )
    if order > 1:
        pairs = {n: finding for n, finding in enumerate(found) if finding.order > 1}
        wanted = {pair for finding in pairs.values() for pair in witness_pairs(judge, finding)}
        witnesses = [*filter(None, (witness_columns(judge, finding) for finding in pairs.values()))]
        if second := second_order(placing, measured, wanted, witnesses, tests, progress):
            pair_judge = PairJudge(judge, second)
            judged |= {n: pair_judge.judge(finding) for n, finding in pairs.items()}
            board_only += pair_judge.board_only()
            test = replace(test, span=second.span)
        else:
            judged |= {n: Judged(finding, Status.NOT_CAPTURED, _TOO_FEW[:-1]) for n, finding in pairs.items()}
            doubt = _TOO_FEW
    findings = tuple(judged[n] for n in range(len(found)))
    result = replace(result, findings=findings, board_only=tuple(board_only), test=test, doubt=doubt)
    if leaks and result.verdict is not Verdict.LEAKING:
        leak = BoardLeak(
            None, leaks[0], reason="in the samples as they were recorded, and at no one instruction"
        )
        result = replace(result, board_only=(*board_only, leak))
    return result


def _untested(result: Comparison, doubt: str, reason: str) -> Comparison:
    findings = tuple(Judged(finding, Status.NOT_CAPTURED, reason) for finding in result.report.findings)
    return replace(result, findings=findings, doubt=doubt)


def _test(sizes: Mapping[int, tuple[int, int]], threshold: float, t: Floats, order: int) -> BoardTest:
    counts = np.array(list(sizes.values()))
    return BoardTest(len(counts), int(counts.sum()), int(counts.min()), threshold, t, order)


def _by_timeline(t: Floats, placing: Placing, report: Report) -> Floats:
    """The run lists the steps of several paths in an order of its own."""
    if placing.cut is placing.plain or not report.timeline:
        return t
    known = dict(zip(_visits(placing.route.addresses.tolist()), t.tolist(), strict=True))
    return np.array([known.get(visit, np.nan) for visit in _visits(report.timeline.addresses.tolist())])


def _visits(addresses: Iterable[int]) -> Iterator[tuple[int, int]]:
    counts: Counter[int] = Counter()
    for address in addresses:
        counts[address] += 1
        yield address, counts[address]


def _warnings(capture: Capture, placing: Placing, report: Report) -> Iterator[str]:
    route, alignment = placing.route, placing.alignment
    if capture.is_of_another_file:
        yield "the capture says that it is of another firmware file than this one."
    if report.order < min(report.claimed_order or 0, HIGHEST_ORDER):
        yield f"the code claims order {report.claimed_order}, and only order 1 was tested. Add --order 2."
    if alignment.refusal:
        return
    gaps = np.diff([each.first_sample for each in alignment.placed])
    rate = alignment.table.samples_per_cycle if alignment.table else 1
    if len(gaps) and np.median(np.abs(gaps)) < _TOO_FAST * rate - 1:
        yield f"instructions follow each other faster than {rate:g} samples a cycle allow. Check that rate."
    if route.parts:
        yield (
            f"paths vary after {counted(len(route), 'instruction')}, and could not be followed. Later "
            "samples are tested, but belong to no instruction. A model with the board's [cycles] may help."
        )
    if len(alignment.placed) < len(route):
        yield f"the capture covers {len(alignment.placed):,} of {counted(len(route), 'instruction')}."
