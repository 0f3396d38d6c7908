"""Checks that the code reads all of each secret, at the size that the scenario gives it.

At another size it combines bytes that are no shares of one value. Their sum is random, so any code passes.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from leaksim.analyse.stats.effects import PATIENT_TRACES, Audit, Backdrop, bits_have_effect, doubt
from leaksim.analyse.stats.stored_secret import StoredSecret
from leaksim.base.arrays import Keys, Words, distinct
from leaksim.results.records import Notice
from leaksim.simulate.execute.replay import ANYTHING, usual_path
from leaksim.simulate.execute.simulator import Simulator
from leaksim.simulate.execute.traffic import FirstReads
from leaksim.simulate.harness.layout import UNUSED
from leaksim.target.scenario.records import Content, Input
from leaksim.target.scenario.values import spelled_ranges

_FIRST_TRACES = 8
_STEPS_AT_ONCE = 1 << 21
_MOST_STEPS = 1 << 25
_MOST_TRACES = 1 << 17


def audit_sizes(
    whole: Simulator,
    observers: Sequence[Simulator],
    backdrop: Backdrop,
    cleared: Collection[tuple[Input, int]],
) -> Audit:
    """`whole` has no window. `observers` see the use of a register. `cleared` shares need not be read."""
    harness = whole.harness
    secrets = [
        StoredSecret(variable, placement, backdrop, [n for v, n in cleared if v is variable])
        for variable, placement in zip(harness.scenario.inputs, harness.placements, strict=True)
        if variable.name in backdrop.usual.secrets
    ]
    read = _first_reads(whole, backdrop, [secret for secret in secrets if secret.placement.cells])
    by_value = {
        arg.value.pointer.name
        for call in harness.scenario.calls
        for arg in call.args
        if isinstance(arg.value, Content)
    }
    result, rows = Audit(), backdrop.rows
    for secret in secrets:
        # No load of the firmware takes these. One word for each share has been audited as that share.
        names = {secret.variable.name, *(place.name for group in secret.variable.at for place in group)}
        if secret.placement.registers or names & by_value:
            for word in secret.open_words():
                bits = secret.row_of(np.arange(len(secret.placement.bits)) // 32 == word)
                tries = ((each, row) for row in rows for each in observers)
                if secret.is_a_word_a_share or any(bits_have_effect(*each, bits) for each in tries):
                    secret.read[4 * word : 4 * word + 4] = True
        result += _judged(secret, read)
    return result


def audit_meeting(observer: Simulator, backdrop: Backdrop, secrets: Collection[Input]) -> Audit:
    """A window may take a part of a secret, but some part has to reach it in all shares."""
    harness, result = observer.harness, Audit()
    for variable, placement in zip(harness.scenario.inputs, harness.placements, strict=True):
        if variable in secrets and variable.shares > 1 and not variable.encode:
            secret = StoredSecret(variable, placement, backdrop, ())
            if not any(_meets(observer, secret, row) for row in backdrop.rows):
                message = (
                    f"no byte of '{variable.name}' reaches the window in all of its shares, so the code "
                    f"there sees only random values. {secret.advice} If they are right, widen the window."
                )
                result += doubt("share-size", message)
    return result


def _judged(secret: StoredSecret, read: Keys) -> Audit:
    variable, room, name = secret.variable, secret.room_behind(), secret.variable.name
    behind = np.diff(np.searchsorted(read, [room.start, room.stop])).item()
    if behind and (behind == len(room) or not variable.at):
        message = f"the code reads on past the end of '{name}', where nothing was put. {secret.advice}"
        return doubt("share-size", message)
    if secret.is_covered:
        return Audit()
    missing = secret.missing()
    if not secret.has_a_whole_bit:
        message = f"the code reads no byte of '{name}' in all of its shares, so it sees only random values."
        return doubt("share-size", f"{message} {secret.advice}")
    in_order = secret.read[secret.placement.bits.reshape(-1, 8).max(axis=1) != UNUSED]
    if secret.shares > 1 and in_order.sum() == secret.size and in_order[: secret.size].all():
        message = f"the code reads only {secret.size} bytes of '{name}', as if it had no shares."
        return doubt(
            "share-size",
            f"{message} {secret.advice} Only if it is masked, list the bytes that it leaves under 'unused'.",
        )
    if (uneven := missing & secret.uneven()).any():
        message = (
            f"the code reads byte{'s' * int(uneven.sum() > 1)} {', '.join(spelled_ranges(uneven))} of "
            f"'{name}' in only some of its shares, so it sees random values there. {secret.advice} "
            "Only if both are right, list those bytes under 'unused'."
        )
        return doubt("share-size", message)
    message = (
        f"the code never reads {missing.sum():,} of the {secret.size:,} bytes of '{name}', so nothing that "
        f"it would do with them was tested. Check the input's size, and any length that the call is given. "
        "If the call needs no more, give the input "
        f"unused = {json.dumps(spelled_ranges(secret.unread()))} in a scenario file."
    )
    # A single word gets the same verdict as in a register, which counts as read whatever part is taken.
    if secret.size <= 4 and not variable.encode:
        return Audit(warnings=(Notice("partly-read", message),))
    return doubt("partly-read", message)


def _first_reads(whole: Simulator, backdrop: Backdrop, secrets: Sequence[StoredSecret]) -> Keys:
    """Marks what some trace reads before it writes there, and gives all such addresses, sorted."""
    read = np.zeros(0, np.uint64)
    if not secrets:
        return read
    starts = (min(secret.placement.cells)[0] for secret in secrets)
    ends = (max(int(secret.addresses.max()) + 1, secret.room_behind().stop) for secret in secrets)
    reader = FirstReads(whole, range(min(starts), max(ends)))
    traces = useful = 0
    for rows in _batches(whole, backdrop):
        before, read = len(read), distinct(read, reader(rows))
        traces += len(rows)
        useful = traces if len(read) > before else useful
        for secret in secrets if useful == traces else ():
            secret.read |= np.isin(secret.addresses, read.astype(np.int64))
        # A look-up in a secret table takes many traces to visit all of it.
        if all(secret.is_covered for secret in secrets) or traces > max(PATIENT_TRACES, 3 * useful):
            break
    return read


def _batches(whole: Simulator, backdrop: Backdrop) -> Iterator[Words]:
    """Random inputs, then the values of each class, then as many random ones as the cost allows."""
    harness = whole.harness
    yield harness.draw(ANYTHING, 0, _FIRST_TRACES).rows
    steps = len(usual_path(whole).keys) + harness.setup.input_words
    at_once = min(max(_STEPS_AT_ONCE // steps, _FIRST_TRACES), PATIENT_TRACES // 4)
    special = np.array(backdrop.rows)
    yield from np.split(special, range(at_once, len(special), at_once))
    for first in range(_FIRST_TRACES, min(_MOST_STEPS // steps, _MOST_TRACES), at_once):
        yield harness.draw(ANYTHING, first, at_once).rows


def _meets(observer: Simulator, secret: StoredSecret, row: Words) -> bool:
    share, bit = np.divmod(secret.placement.bits, 8 * secret.size)
    word = bit // (8 * secret.variable.sharing.word)

    def reach(words: range) -> bool:
        inside = (words.start <= word) & (word < words.stop)
        masks = (secret.row_of(inside & (share == n)) for n in range(secret.shares))
        return all(bits_have_effect(observer, row, mask) for mask in masks)

    def search(words: range) -> bool:
        half = len(words) // 2
        return reach(words) and (not half or search(words[:half]) or search(words[half:]))

    return reach(range(1)) or search(range(int(word.max()) + 1))
