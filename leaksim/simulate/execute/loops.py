"""Finds the loops after which the steps of all traces line up again, however often each went round."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping

from leaksim.simulate.harness.alignment import Span
from leaksim.target.lift.ir import Flow, Instruction

_LONGEST_LOOP = 4096
_LONGEST_LOOP_AHEAD = 128
"""In bytes."""
_LONGEST_ENDING = 16
_MOST_BLOCKS = 256

Block = tuple[Instruction, ...]
Edges = Mapping[int, Collection[int]]


def loop_left(end: int, before: Instruction, block_at: Callable[[int], Block]) -> Span | None:
    """The loop that `before` closes, if it is left only to `end` or to end the function.

    Other loops keep counting their visits. So do those with computed jumps or calls, since they may shuffle.
    """
    start = _destination(before)
    if start is None or not end - _LONGEST_LOOP <= start < end:
        return None
    exits = _exits(start, end, block_at)
    if exits is None or not all(_ends_function(at, block_at) for at in exits - {end}):
        return None
    return None if _is_a_part((start, end), end, exits - {end}, block_at) else (start, end)


def loop_entered(entry: Instruction, block_at: Callable[[int], Block]) -> Span | None:
    """A short loop that `entry` leads into, and whose one way on is to code that lies elsewhere."""
    for start in successors(entry):
        end = _end_of_loop(start, block_at)
        if end is None or start <= entry.address < end:
            continue
        exits = _exits(start, end, block_at) or set()
        endings = {at for at in exits if _ends_function(at, block_at)}
        ways = {_past_jump(at, block_at) if at == end else at for at in exits - endings}
        if len(ways) == 1 and exits != {end} and not _is_a_part((start, end), min(ways), endings, block_at):
            # A jump that only some of its ways out pass belongs to the loop.
            has_jump = end in exits and _past_jump(end, block_at) != end
            return start, end + block_at(end)[0].size if has_jump else end
    return None


def _is_a_part(loop: Span, way_on: int, endings: set[int], block_at: Callable[[int], Block]) -> bool:
    """Whether it is that of an outer loop which holds the way out, and `way_on` leads to an inner loop.

    Compilers lay loops out so when they rotate or unroll them.
    """
    start, end = loop
    if not endings and all(last.flow is not Flow.RETURN for last in _unbroken(start, end, block_at)):
        return False
    behind = _unbroken(end, end + _LONGEST_LOOP, block_at) if way_on == end else ()
    if any(start < (_destination(last) or 0) < end for last in behind):
        return True
    reached, unvisited = {way_on}, [way_on]
    while unvisited and len(reached) < _MOST_BLOCKS:
        block = block_at(unvisited.pop())
        if not block or block[-1].flow is Flow.RETURN or not successors(block[-1]):
            return False
        new = {at for at in successors(block[-1]) if not start <= at < end} - reached
        unvisited += new
        reached |= new
    return not unvisited


def _ends_function(address: int, block_at: Callable[[int], Block]) -> bool:
    """Soon and without a choice, as where a loop gives up after too many tries."""
    for _ in range(_LONGEST_ENDING):
        if not (block := block_at(address)) or len(following := successors(block[-1])) > 1:
            return False
        if not following:
            return block[-1].flow is not Flow.JUMP
        address = following[0]
    return False


def _end_of_loop(start: int, block_at: Callable[[int], Block]) -> int | None:
    """After the last jump back to `start`, in the code that follows it without a break."""
    jumps = _unbroken(start, start + _LONGEST_LOOP_AHEAD, block_at)
    return max((last.address + last.size for last in jumps if _destination(last) == start), default=None)


def _unbroken(address: int, limit: int, block_at: Callable[[int], Block]) -> Iterator[Instruction]:
    """The instructions that may change the flow, up to one that never goes on to the next."""
    plain = Flow.NEXT
    while address < limit and (block := block_at(address)):
        last = block[-1]
        address = last.address + last.size
        if last.flow is not plain:
            yield last
            if address not in successors(last):
                break


def _exits(start: int, end: int, block_at: Callable[[int], Block]) -> set[int] | None:
    """Where the code between them goes on, apart from returns. None unless it loops by direct jumps."""
    reached, unvisited, is_cycle = {start}, [start], False
    while unvisited:
        block = block_at(unvisited.pop())
        if not block:
            return None
        last = block[-1]
        if last.flow in (Flow.JUMP, Flow.CALL) and not isinstance(last.target, int):
            return None
        is_cycle |= last.address + last.size == end
        new = set(successors(last)) - reached
        unvisited += (address for address in new if start <= address < end)
        reached |= new
    return {address for address in reached if not start <= address < end} if is_cycle else None


def successors(instruction: Instruction) -> list[int]:
    """Within its function."""
    goes_on = instruction.condition is not None or instruction.flow in (Flow.NEXT, Flow.CALL)
    following = instruction.address + instruction.size if goes_on else None
    return [address for address in (following, _destination(instruction)) if address is not None]


def reached(start: int, edges: Edges, allowed: Collection[int]) -> set[int]:
    """In one step or more."""
    found: set[int] = set()
    waiting = [start] if start in allowed else []
    while waiting:
        new = [at for at in edges.get(waiting.pop(), ()) if at in allowed and at not in found]
        found.update(new)
        waiting += new
    return found


def _destination(instruction: Instruction) -> int | None:
    """Of a direct jump."""
    target = instruction.target
    return target & ~1 if instruction.flow is Flow.JUMP and isinstance(target, int) else None


def _past_jump(address: int, block_at: Callable[[int], Block]) -> int:
    block = block_at(address)
    return (len(block) == 1 and block[0].condition is None and _destination(block[0])) or address
