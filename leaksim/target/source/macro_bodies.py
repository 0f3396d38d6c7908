"""Tells which line of an assembler macro's body an instruction comes from.

The source is expanded in every way that its conditionals allow. An instruction gets a line only if all
expansions of the right length agree on it, and one of them has the right mnemonic at every position. Whatever
is not understood gives no line.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from leaksim.target.load.image import Location
from leaksim.target.source.macros import files_of, is_same
from leaksim.target.source.text import source_lines

_MOST_EXPANSIONS = 256
_MOST_STATEMENTS = 20_000
_MOST_NESTED = 32

_COMMENT = re.compile(r'"(?:\\.|[^"\\\n])*"|/\*.*?\*/|(?://|(?<!\\)@|(?<=\S)[ \t]+#[ \t])[^\n]*', re.DOTALL)
_STATEMENT = re.compile(r"\s*(?:[\w.$\\@()]+:\s*)*(#\s*\w*|[^\s,]*)[\s,]*(.*?)\s*")
_SILENT = re.compile(r"\.(?:req|unreq|set|equ|equiv|globl|global|type|size|cfi_\w+|error|warning|print)")
_DIRECTIVE = re.compile(r"#(if\w*|elif\w*|else|endif|define|undef|include)")
_PLAIN = re.compile(r"#?-?[\w.]+")
_REPEATS = (".rept", ".rep", ".irp", ".irpc")
_LONG_PSEUDO = frozenset(("li", "la", "lla", "call", "tail", "adrl"))


class _UnclearError(Exception):
    pass


class _Statement(NamedTuple):
    word: str
    rest: str
    where: Location


class _Line(NamedTuple):
    """One instruction."""

    mnemonics: frozenset[str]
    where: Location


_Expansion = tuple[_Line, ...]


class Bodies:
    """The macros of a source, and of the files that it includes. `caller` is the one that uses them."""

    def __init__(self, path: Path, name: str, caller: Path | None = None) -> None:
        self._macros: dict[str, list[tuple[str, Sequence[_Statement]]]] = {}
        self._defines: dict[str, set[str]] = {}
        self._calls: dict[int | None, list[_Statement]] = {}
        self._budget = 0
        files = [_statements(*file) for file in files_of(path, name)]
        # Then a definition that is in sight may not be the one that counts.
        self._is_unclear = any(
            word.lower() in (".purgem", ".altmacro") or (word.lower() == ".macro" and "\\" in _first(rest))
            for statements in files
            for word, rest, _ in statements
        )
        includes = sum(s.word.lower() in (".include", "#include") for file in files for s in file)
        self._sees_all = path.suffix.lower() in (".s", ".sx") and includes == sum(map(bool, files[1:]))
        includes_maybe = any(s.word[1:] == "include" and under for f in files for s, under, _ in _nested(f))
        for number, statements in enumerate(files):
            for index, (statement, is_conditional, is_repeated) in enumerate(_nested(statements)):
                word, rest, where = statement
                if word.lower() == ".macro":
                    is_sure = self._sees_all or not (
                        is_conditional or is_repeated or (number and includes_maybe)
                    )
                    self._define(rest, statements[index:], is_sure=is_sure)
                elif word == "#define":
                    self._defines.setdefault(_first(rest), set()).add(rest[len(_first(rest)) :].strip())
                elif not is_repeated and where.path and is_same(where.path, caller or path):
                    self._calls.setdefault(where.line, []).append(statement)

    def is_call(self, line: int) -> bool:
        """Whether the line is one use of a macro, which is assembled once."""
        statements = self._calls.get(line, ())
        return not self._is_unclear and len(statements) == 1 and statements[0].word in self._macros

    def lines(self, line: int, instructions: Sequence[str]) -> list[Location | None]:
        """For each of all instructions of a call, in the order of their addresses."""
        self._budget = _MOST_STATEMENTS
        try:
            every = self._expand(self._calls[line], {}, 0)
        except _UnclearError:
            every = []
        fitting = [expansion for expansion in every if len(expansion) == len(instructions)]
        # Where a word may stand for several instructions, the length does not tell which branch was taken.
        may_be_long = not self._sees_all or any(e.mnemonics & _LONG_PSEUDO for x in every for e in x)
        if (may_be_long and len(every) > 1) or not any(
            all(map(_matches, expansion, instructions)) for expansion in fitting
        ):
            return [None] * len(instructions)
        places = ({each.where for each in alike} for alike in zip(*fitting, strict=True))
        return [alike.pop() if len(alike) == 1 else None for alike in places]

    def _define(self, header: str, statements: Sequence[_Statement], *, is_sure: bool) -> None:
        definitions = self._macros.setdefault(_first(header), [])
        try:
            (body,), _ = _block(statements)
        except (_UnclearError, ValueError):
            self._is_unclear = True
        else:
            # Counted twice, it is refused like one that has a rival.
            definitions += [(header[len(_first(header)) :], body)] * (1 if is_sure else 2)

    def _expand(
        self, statements: Sequence[_Statement], values: Mapping[str, str], depth: int
    ) -> list[_Expansion]:
        expansions: list[_Expansion] = [()]
        index = 0
        self._budget -= 1
        while index < len(statements):
            self._budget -= 1
            if self._budget < 0 or depth > _MOST_NESTED:
                raise _UnclearError
            word, rest, where = statements[index]
            word, rest = _substituted(word, values), _substituted(rest, values)
            parts, length = _block(statements[index:]) if _opens(word) else ([], 1)
            index += length
            if _is_if(word):
                steps = [[way for part in parts for way in self._expand(part, values, depth + 1)]]
            elif word.lower() in _REPEATS:
                steps = [
                    self._expand(parts[0], {**more, **values}, depth + 1) for more in self._rounds(word, rest)
                ]
            else:
                steps = [self._statement(word, rest, where, depth)]
            for ways in steps:
                if len(expansions) * len(ways) > _MOST_EXPANSIONS:
                    raise _UnclearError
                expansions = [(*before, *way) for before in expansions for way in ways]
        return expansions

    def _statement(self, word: str, rest: str, where: Location, depth: int) -> list[_Expansion]:
        if word in self._macros and word not in self._defines:
            (header, body), *rivals = self._macros[word]
            if rivals:
                raise _UnclearError
            return self._expand(body, self._values(header, _arguments(rest)), depth + 1)
        if _SILENT.fullmatch(word.lower()) or _first(rest) in (".req", "="):
            return [()]
        words = {word, *self._defines.get(word, ())}
        if not all(re.fullmatch(r"\w[\w.]*", each) and each not in self._macros for each in words):
            raise _UnclearError
        return [(_Line(frozenset(map(_operation, words)), where),)]

    def _values(self, header: str, arguments: Sequence[str]) -> Mapping[str, str]:
        """Of the parameters. Empty unless each argument is one plain word."""
        words = (word for argument in arguments for word in (argument, *self._defines.get(argument, ())))
        if ":vararg" in header or not all(map(_PLAIN.fullmatch, words)):
            return {}
        parameters = re.findall(r"(\w+)(?::\w+)?(?:\s*=\s*([^\s,]*))?", header)
        given = [*arguments, *[""] * len(parameters)]
        return {name: value or default for (name, default), value in zip(parameters, given, strict=False)}

    def _rounds(self, word: str, rest: str) -> list[Mapping[str, str]]:
        if word.lower() == ".irp":
            name, *values = _arguments(rest) or [""]
            if values and all(_PLAIN.fullmatch(v) and v not in self._defines for v in values):
                return [{name: value} for value in values]
        elif word.lower() != ".irpc" and re.fullmatch(r"[1-9]\d{0,2}", rest):
            return [{}] * int(rest)
        raise _UnclearError


def _statements(path: Path, name: str) -> list[_Statement]:
    def blank(comment: re.Match[str]) -> str:
        return '""' if comment[0].startswith('"') else " " + "\n" * comment[0].count("\n")

    statements = []
    for number, line in enumerate(_COMMENT.sub(blank, "\n".join(source_lines(path))).split("\n"), 1):
        for text in [line] if line.lstrip().startswith("#") else line.split(";"):
            found = _STATEMENT.fullmatch(text)
            word = "".join(found[1].split()) if found else ""
            if found and word and (not word.startswith("#") or _DIRECTIVE.fullmatch(word)):
                statements.append(_Statement(word, found[2], Location(None, name, number, path)))
    return statements


def _nested(statements: Sequence[_Statement]) -> Iterator[tuple[_Statement, bool, bool]]:
    """Each with whether it is under a conditional, and whether it is in a macro or a repetition."""
    blocks: list[str] = []
    for statement in statements:
        yield statement, any(map(_is_if, blocks)), not all(map(_is_if, blocks))
        if _opens(statement.word):
            blocks.append(statement.word)
        elif _closes(statement.word):
            del blocks[-1:]


def _block(statements: Sequence[_Statement]) -> tuple[list[list[_Statement]], int]:
    """The branches of the block that the first statement opens, and the number of its statements."""
    parts: list[list[_Statement]] = [[]]
    depth, may_skip = 0, _is_if(statements[0].word)
    for count, statement in enumerate(statements[1:], 2):
        word = statement.word.lower()
        if not depth and _closes(word):
            return parts + [[]] * may_skip, count
        if not depth and word.startswith((".else", "#else", "#elif")):
            parts.append([])
            may_skip = word[1:] != "else"
        else:
            depth += _opens(word) - _closes(word)
            parts[-1].append(statement)
    raise _UnclearError


def _is_if(word: str) -> bool:
    return word.lower().startswith((".if", "#if"))


def _opens(word: str) -> bool:
    return _is_if(word) or word.lower() in (".macro", *_REPEATS)


def _closes(word: str) -> bool:
    return word.lower() in (".endif", "#endif", ".endr", ".endm", ".endmacro")


def _first(text: str) -> str:
    return re.split(r"[\s,(]", text, maxsplit=1)[0]


def _arguments(text: str) -> list[str]:
    return re.split(r"\s*,\s*|\s+", text) if text else []


def _substituted(text: str, values: Mapping[str, str]) -> str:
    if "\\" not in text:
        return text
    return re.sub(r"\\(\w+)", lambda use: values.get(use[1], use[0]), text).replace("\\()", "")


@lru_cache
def _operation(mnemonic: str) -> str:
    """Without the marks of an encoding."""
    plain = re.sub(r"^c\.|\.[wn]$", "", mnemonic.lower())
    return {"movw": "mov", "addw": "add", "subw": "sub"}.get(plain, plain)


def _matches(line: _Line, instruction: str) -> bool:
    return _operation(_first(instruction)) in line.mnemonics
