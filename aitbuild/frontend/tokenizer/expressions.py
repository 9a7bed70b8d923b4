"""Parses the regular expressions that tokenizers split by. A set of characters stays text, for Oniguruma to judge."""

import re
from dataclasses import dataclass
from typing import NoReturn

from aitbuild.frontend.tokenizer.refusal import UnmatchedError

_ESCAPE = re.compile(r"\\([pPx]\{[^}]*\}|x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{4}|[sSdDwWhHtnrfvae]|[^a-zA-Z0-9])", re.S)
_QUANTIFIER = re.compile(r"([?*+])([?+]?)|\{(?:(\d+)(,?)(\d*)|,(\d+))\}")
_FOLDED_PAIRS = re.compile("ss|st|ff|fi|fl", re.I)  # which one ligature matches too, where case is ignored
_MOST_REPEATS = 256


@dataclass(frozen=True)
class Characters:
    pattern: str


@dataclass(frozen=True)
class Ahead:
    """It takes no character, and holds if the next one is in the set, or with `is_negated` if it is not."""

    characters: Characters | None
    is_negated: bool
    holds_at_end: bool


@dataclass(frozen=True)
class Series:
    parts: tuple["Expression", ...]


@dataclass(frozen=True)
class Choice:
    """The first that leads to a match wins."""

    parts: tuple["Expression", ...]


@dataclass(frozen=True)
class Repetition:
    """Any number of times."""

    part: "Expression"
    is_greedy: bool


Expression = Characters | Ahead | Series | Choice | Repetition
_EMPTY = Series(())


def parse(pattern: str) -> Expression:
    parser = _Parser(pattern)
    expression = parser.choice(ignores_case=False)
    if parser.rest or may_be_empty(expression):
        parser.refuse("an unmatched parenthesis" if parser.rest else "a match that is empty")
    return expression


def may_be_empty(expression: Expression) -> bool:
    if isinstance(expression, Series | Choice):
        return (all if isinstance(expression, Series) else any)(map(may_be_empty, expression.parts))
    return not isinstance(expression, Characters)


class _Parser:
    def __init__(self, pattern: str) -> None:
        self._pattern = self.rest = pattern

    def refuse(self, what: str) -> NoReturn:
        raise UnmatchedError(f"{what} in the regular expression {self._pattern!r:.200}")

    def choice(self, ignores_case: bool) -> Expression:
        if self._take("(?i)"):
            ignores_case = True
        branches = [self._series(ignores_case)]
        while self._take("|"):
            branches.append(self._series(ignores_case))
        return branches[0] if len(branches) == 1 else Choice(tuple(branches))

    def _take(self, text: str) -> bool:
        is_there = self.rest.startswith(text)
        self.rest = self.rest.removeprefix(text)
        return is_there

    def _series(self, ignores_case: bool) -> Expression:
        parts = []
        while self.rest[:1] not in ("", "|", ")"):
            if ignores_case and (_FOLDED_PAIRS.match(self.rest) or not self.rest[0].isascii()):
                self.refuse("letters that ignore case and have a ligature")
            part = self._atom(ignores_case)
            while quantifier := _QUANTIFIER.match(self.rest):
                self.rest = self.rest[quantifier.end() :]
                part = self._repeated(part, quantifier)
            parts.append(part)
        return parts[0] if len(parts) == 1 else Series(tuple(parts))

    def _repeated(self, part: Expression, quantifier: re.Match[str]) -> Expression:
        sign, manner, first, comma, last, only_last = quantifier.groups()
        least = int(sign == "+") if sign else int(first or 0)
        most = {"?": 1}.get(sign) if sign else int(last or only_last) if last or only_last else None if comma else least
        if not sign and (comma or only_last) and self._take("?"):
            manner = "?"
        if may_be_empty(part) or max(least, most or 0) > _MOST_REPEATS:
            self.refuse(f"the repetition {quantifier[0]}")
        leaving: Expression = _EMPTY
        if manner == "+":  # possessive: it stops only where it cannot go on
            leaving = Ahead(self._as_characters(part), is_negated=True, holds_at_end=True)
        further: Expression = _EMPTY if most is not None else Series((Repetition(part, manner != "?"), leaving))
        for _ in range((most or 0) - least):
            more = Series((part, further))
            further = Choice((leaving, more) if manner == "?" else (more, leaving))
        return Series((*[part] * least, further))

    def _atom(self, ignores_case: bool) -> Expression:
        if self.rest[0] == "(":
            return self._group(ignores_case)
        if self._take("$"):
            return Ahead(Characters(r"\n"), is_negated=False, holds_at_end=True)
        if self._take(r"\z"):
            return Ahead(None, is_negated=False, holds_at_end=True)
        escape = _ESCAPE.match(self.rest)
        if self.rest[0] in "^*+?" or (self.rest[0] == "\\" and not escape):
            self.refuse(f"'{self.rest[: 2 if self.rest[0] == chr(92) else 1]}'")
        size = escape.end() if escape else self._set_size() if self.rest[0] == "[" else 1
        text, self.rest = self.rest[:size], self.rest[size:]
        return Characters(f"(?i:{text})" if ignores_case else text)

    def _group(self, ignores_case: bool) -> Expression:
        opening = next(x for x in ("(?:", "(?i:", "(?=", "(?!", "(?", "(") if self._take(x))
        if opening == "(?":
            self.refuse(f"the group (?{self.rest[:2]}")
        inner = self.choice(ignores_case or opening == "(?i:")
        if not self._take(")"):
            self.refuse("an unmatched parenthesis")
        if opening in ("(?=", "(?!"):
            return Ahead(self._as_characters(inner), is_negated=opening == "(?!", holds_at_end=opening == "(?!")
        return inner

    def _as_characters(self, expression: Expression) -> Characters:
        if isinstance(expression, Choice):
            return Characters("|".join(self._as_characters(part).pattern for part in expression.parts))
        if not isinstance(expression, Characters):
            self.refuse("a lookahead or a possessive repetition of more than one character")
        return expression

    def _set_size(self) -> int:
        depth = 0
        for mark in re.finditer(r"\\.|\[\^?\]?|\]", self.rest, re.S):
            depth += {"[": 1, "]": -1}.get(mark[0][0], 0)
            if not depth:
                return mark.end()
        self.refuse("an unmatched bracket")
