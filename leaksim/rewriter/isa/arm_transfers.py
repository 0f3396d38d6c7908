"""Other spellings of Arm's loads and stores."""

from __future__ import annotations

import re
from collections.abc import Iterator

from leaksim.rewriter.listing import Form
from leaksim.target.lift.conditions import CONDITIONS

_CONDITION = f"(?P<condition>{'|'.join(CONDITIONS)})?"
_PAIR = re.compile(
    rf"(?P<kind>ldr|str)d{_CONDITION} (?P<low>\w+), (?P<high>\w+), "
    r"\[(?P<base>\w+)(?:, #(?P<offset>-?\w+))?\](?:(?P<before>!)|, #(?P<after>-?\w+))?"
)
_MULTIPLE = re.compile(
    rf"(?P<name>v?push|v?pop|v?ldm|v?stm)(?P<mode>ia|db|ib|da)?{_CONDITION} "
    r"(?:(?P<base>\w+)(?P<back>!)?, )?\{(?P<list>.*)\}"
)
_VECTORS = re.compile(
    r"(?P<name>v(?:ld|st)1\.\d+) \{(?P<list>d\d+(?:, d\d+)+)\}, \[(?P<base>\w+)(?::\w+)?\](?P<back>!)?"
)
_DOUBLE = re.compile(
    rf"(?P<kind>vldr|vstr){_CONDITION} (?P<name>d\d+), \[(?P<base>r\d+|sp|lr)(?:, #(?P<offset>-?\w+))?\]"
)
_MOVE_OF_TWO = re.compile(rf"(?P<name>vmov{_CONDITION}) (?P<operands>\w+, \w+, \w+(?:, \w+)?)")
_STORE = re.compile(r"(?P<name>v?str\w*) (?P<data>\w+), \[(?P<address>[^]]*)\](?P<back>!)?.*")


def singles(form: Form) -> Iterator[list[str]]:
    if match := _PAIR.fullmatch(form.plain):
        offset, after = (int(match[key] or "0", 0) for key in ("offset", "after"))
        step = offset if match["before"] else after
        yield from _transfers(match["kind"], [match["low"], match["high"]], match, offset, step)
    elif match := _MULTIPLE.fullmatch(form.plain):
        yield from _multiple(match)
    elif (match := _DOUBLE.fullmatch(form.plain)) and len(names := _words(match["name"])) == 2:
        yield from _transfers(match["kind"], names, match, int(match["offset"] or "0", 0), 0)
    elif match := _MOVE_OF_TWO.fullmatch(form.plain):
        names = [word for name in match["operands"].split(", ") for word in _words(name)]
        if len(names) == 4:
            yield [f"{match['name']} {to}, {source}" for to, source in zip(names[:2], names[2:], strict=True)]
    elif (match := _VECTORS.fullmatch(form.plain)) and len(names := match["list"].split(", ")) in (2, 4):
        halves = (names[: len(names) // 2], names[len(names) // 2 :])
        first, second = (f"{match['name']} {{{', '.join(half)}}}, [{match['base']}]" for half in halves)
        if match["back"]:
            yield [f"{first}!", f"{second}!"]
        elif match["base"] != "sp":
            yield [f"{first}!", second, f"sub {match['base']}, {match['base']}, #{4 * len(names)}"]


def _multiple(match: re.Match[str]) -> Iterator[list[str]]:
    name, names, condition = match["name"], match["list"].split(", "), match["condition"] or ""
    names = names if len(names) > 1 else _words(names[0])
    if len(names) < 2:
        return
    if name in ("vpush", "vpop"):
        yield [f"{name}{condition} {{{one}}}" for one in (names if name == "vpop" else reversed(names))]
        return
    # Armv6-M can move lr and pc to and from the stack in no other way.
    last = (
        [f"{name}{condition} {{{names.pop()}}}"]
        if name in ("push", "pop") and names[-1] in ("lr", "pc")
        else []
    )
    size = _size(names[0]) * len(names)
    mode = "db" if name == "push" else match["mode"] or "ia"
    step = (size if mode[0] == "i" else -size) if match["back"] or not match["base"] else 0
    offset = {"ia": 0, "ib": 4, "db": -size, "da": 4 - size}[mode]
    kind = {"pop": "ldr", "push": "str"}.get(name, f"{name[:-1]}r")
    for texts in _transfers(kind, names, match, offset, step):
        yield last + texts if name == "push" else texts + last
    if match["back"] and mode == "ia":
        yield [f"{name}{'ia' * (name[0] == 'v')}{condition} {match['base']}!, {{{one}}}" for one in names]


def _words(name: str) -> list[str]:
    """The halves of a double register, if they have names."""
    number = int(name[1:]) if name[0] == "d" else 16
    return [f"s{2 * number}", f"s{2 * number + 1}"] if number < 16 else [name]


def _size(name: str) -> int:
    return 8 if name[0] == "d" else 4


def _transfers(
    kind: str, names: list[str], match: re.Match[str], offset: int, step: int
) -> Iterator[list[str]]:
    """The base moves down before the transfers, or up after them, so that nothing lies below the stack."""
    base, condition = match["base"] or "sp", match["condition"] or ""
    if "pc" in names or (step and base in names):
        return
    places = sorted(enumerate(names), key=lambda place: kind == "ldr" and place[1] == base)
    texts = [
        f"{kind}{condition} {name}, [{base}, #{offset + _size(name) * n - min(step, 0)}]"
        for n, name in places
    ]
    for flags in ("", "s") if step else ():
        change = [f"{'add' if step > 0 else 'sub'}{flags}{condition} {base}, {base}, #{abs(step)}"]
        yield texts + change if step > 0 else change + texts
    if not step:
        yield texts


def wipe(form: Form, name: str) -> Iterator[str]:
    """Stores a register to where the form is about to store."""
    if match := _STORE.fullmatch(form.plain):
        if match["back"] and match["address"].startswith("sp"):
            yield f"=push {{{name}}}; add sp, #4"
        elif not match["name"].startswith(("strd", "strex")):
            is_double = match["data"][0] == "d"
            source = f"d{2 * int(name[1:])}" if is_double else name
            mnemonic = match["name"] if is_double else match["name"].removeprefix("v")
            yield f"{mnemonic} {source}, [{match['address']}]"
    elif (
        (match := _MULTIPLE.fullmatch(form.plain))
        and match["name"] == "stm"
        and match["mode"] in (None, "ia")
    ):
        yield f"str{match['condition'] or ''} {name}, [{match['base']}]"
    elif match := re.fullmatch(r"(vst1\.\d+) \{(d\d+(?:, d\d+)?)\}, (\[.*\]).*", form.plain):
        yield f"{match[1]} {{{name if ',' in match[2] else f'd{2 * int(name[1:])}'}}}, {match[3]}"
