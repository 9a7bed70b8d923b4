"""Turns a regular expression into a table of transitions, which finds the match that backtracking would.

A state is the list of places in the expression that are still alive, the preferred first. A transition says whether
a match ends before its character, so one character of lookahead costs nothing.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import regex

from aitbuild.formats.arrays import Array
from aitbuild.formats.tables import Tables
from aitbuild.frontend.tokenizer import characters
from aitbuild.frontend.tokenizer.expressions import Ahead, Characters, Choice, Expression, Repetition, Series, parse
from aitbuild.frontend.tokenizer.lookups import character_table
from aitbuild.frontend.tokenizer.refusal import UnmatchedError

_MOST_STATES, _MOST_CLASSES = 1 << 12, 255

Sets = Mapping[str, Array]  # by their spelling in an expression: which characters of `TRIED` each has


def pattern_of(described: Mapping[str, Any]) -> Tables:
    """Of a pattern as tokenizer.json has it."""
    if described.get("String") == "":
        raise UnmatchedError("an empty pattern")
    return {"text": described["String"]} if "String" in described else automaton(described["Regex"])


def automaton(pattern: str, sets: Sets | None = None) -> Tables:
    """`sets` take the place of what Oniguruma would make of those spellings."""
    match = _Place(None, [])
    named: dict[Characters, int] = {}
    start = _places(parse(pattern), match, lambda part: named.setdefault(part, len(named)))
    members = np.stack([_members(part.pattern, sets or {}) for part in named], 1)
    signatures = np.ascontiguousarray(np.packbits(members, 1)).view(f"V{(len(named) + 7) // 8}").ravel()
    _, examples, classes = np.unique(signatures, return_index=True, return_inverse=True)
    columns = [{part for part, number in named.items() if members[example, number]} for example in examples]

    numbers: dict[tuple[_Place, ...], int] = {(): 0, (start,): 1}
    states, transitions = list(numbers), []
    for state in states:
        for column in (*columns, None):
            following, has_match = _step(state, column, match)
            if following not in numbers:
                numbers[following] = len(states)
                states.append(following)
            transitions.append(numbers[following] * 2 + int(has_match))
        if len(states) > _MOST_STATES or len(columns) > _MOST_CLASSES:
            raise UnmatchedError(f"a regular expression whose automaton is too large, {pattern!r:.200}")
    return {
        "classes": character_table(characters.for_all_code_points(classes.astype(np.uint8))),
        "class_count": len(columns),
        "transitions": np.array(transitions, np.uint16),
    }


def _members(pattern: str, sets: Sets) -> Array:
    if pattern in sets:
        return sets[pattern]
    return characters.among(pattern) if len(pattern) == 1 and pattern != "." else characters.matching(pattern)


def by_property(pattern: str) -> Array:
    """A set of characters by a property that Oniguruma lacks."""
    return characters.among(regex.findall(pattern, characters.TRIED))


@dataclass(eq=False)
class _Place:
    test: Characters | Ahead | None
    following: list["_Place"]


def _places(expression: Expression, after: _Place, register: Callable[[Characters], int]) -> _Place:
    match expression:
        case Series():
            for part in reversed(expression.parts):
                after = _places(part, after, register)
            return after
        case Choice():
            return _Place(None, [_places(part, after, register) for part in expression.parts])
        case Repetition():
            fork = _Place(None, [])
            body = _places(expression.part, fork, register)
            fork.following += [body, after] if expression.is_greedy else [after, body]
            return fork
    if tested := expression if isinstance(expression, Characters) else expression.characters:
        register(tested)
    return _Place(expression, [after])


def _step(state: tuple[_Place, ...], column: set[Characters] | None, match: _Place) -> tuple[tuple[_Place, ...], bool]:
    """On a character that is in these sets, or at the end of the text. A match ends all that it is preferred to."""
    seen: set[_Place] = set()

    def reached(place: _Place) -> Iterator[_Place]:
        if place in seen:
            return
        seen.add(place)
        if place is match or isinstance(place.test, Characters):
            yield place
        elif place.test is None or _holds(place.test, column):
            for following in place.following:
                yield from reached(following)

    alive: dict[_Place, None] = {}
    for place in (found for start in state for found in reached(start)):
        if place is match:
            return tuple(alive), True
        if column is not None and place.test in column:
            alive[place.following[0]] = None
    return tuple(alive), False


def _holds(ahead: Ahead, column: set[Characters] | None) -> bool:
    return ahead.holds_at_end if column is None else (ahead.characters in column) != ahead.is_negated
