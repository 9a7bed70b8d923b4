"""Reduces a chat template to the text that stands between two messages, and to what it does to a message's content.

That is found by rendering conversations with marks for contents, and is then checked against many others. What the
reduction would get wrong is left out of it, so the library refuses such a conversation.
"""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from unittest import mock

import jinja2

from aitbuild.formats.tables import Tables
from aitbuild.frontend.tokenizer.refusal import UnmatchedError

ROLES = ("system", "user", "assistant")
DATE_MARK = "\0"  # on both sides of a strftime format, which the library fills in when it runs
_START = _END = ""  # in place of a role
_LONGEST = 5  # of the conversations that are checked

Roles = tuple[str, ...]
Conversation = tuple[tuple[str, str], ...]  # each message's role and content
Renderer = Callable[[Conversation], str | None]

# Which conversations to take, from the most to the fewest, by the first letters of their roles.
_GRAMMARS = ("[sua]+", "s?[ua]+", "s?[ua]*u", "s?(ua)*ua?", "s?(ua)*u", "[ua]*u", "(ua)*u", "s?u", "u")


@dataclass(frozen=True)
class Treatment:
    """Of the content of one role's messages."""

    trims: bool = False
    cut: str = ""  # all up to the last of these is dropped, with the newlines after it
    refused: tuple[str, ...] = ()  # texts to which the template reacts in some other way
    refuses_empty: bool = False

    def applied(self, content: str) -> str:
        if self.cut and self.cut in content:
            content = content.rpartition(self.cut)[2].lstrip("\n")
        return content.strip() if self.trims else content


@dataclass
class ChatFormat:
    joints: dict[tuple[str, str], str] = field(default_factory=dict)  # by the roles before and after
    treatments: dict[str, Treatment] = field(default_factory=lambda: dict.fromkeys(ROLES, Treatment()))

    def render(self, conversation: Conversation) -> str | None:
        pairs = list(itertools.pairwise((_START, *(role for role, _ in conversation), _END)))
        if not all(pair in self.joints for pair in pairs):
            return None
        contents = [*(self.treatments[role].applied(content) for role, content in conversation), ""]
        return "".join(self.joints[pair] + content for pair, content in zip(pairs, contents, strict=True))

    def takes(self, conversation: Conversation) -> bool:
        is_refused = any(text in content for role, content in conversation for text in self.treatments[role].refused)
        return not is_refused and self.render(conversation) is not None

    @property
    def has_date(self) -> bool:
        return any(DATE_MARK in text for text in self.joints.values())

    def tables(self) -> Tables:
        return {
            "joints": [{"before": a, "after": b, "text": text} for (a, b), text in self.joints.items()],
            "roles": [{"name": role, **vars(x), "refused": list(x.refused)} for role, x in self.treatments.items()],
        }


def reduce_template(tokenizer: Any) -> ChatFormat:
    render = _renderer(tokenizer)
    everything = [roles for count in range(1, _LONGEST + 1) for roles in itertools.product(ROLES, repeat=count)]
    for grammar in _GRAMMARS:
        found = _joints([roles for roles in everything if re.fullmatch(grammar, _initials(roles))], render)
        taken = [roles for roles in everything if found.render(marked(roles)) is not None]
        if taken and all(found.render(marked(roles)) == render(marked(roles)) for roles in taken):
            literals = _literals(tokenizer)
            for role in ROLES:
                examples = [roles for roles in taken if role in roles]
                _find_treatment(found, role, examples[:3] + examples[-3:], literals, render)
            return found
    raise UnmatchedError("a chat template that does more with a user's message than put text around it")


def marked(roles: Roles) -> Conversation:
    return tuple((role, f"Mark{number}of{role}") for number, role in enumerate(roles))


def _initials(roles: Roles) -> str:
    return "".join(role[0] for role in roles)


def _renderer(tokenizer: Any) -> Renderer:
    @cache
    def render(conversation: Conversation) -> str | None:
        messages = [{"role": role, "content": content} for role, content in conversation]
        try:
            with mock.patch.dict(_environment(tokenizer).globals, strftime_now=lambda x: DATE_MARK + x + DATE_MARK):
                text: str = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        except (jinja2.TemplateError, TypeError, ValueError, LookupError):
            return None
        return text

    return render


def _joints(conversations: Sequence[Roles], render: Renderer) -> ChatFormat:
    found = ChatFormat()
    for roles in conversations:
        marks = [content for _, content in marked(roles)]
        parts = re.split(f"({'|'.join(marks)})", render(marked(roles)) or "")
        if parts[1::2] == marks:
            for pair, text in zip(itertools.pairwise((_START, *roles, _END)), parts[::2], strict=True):
                found.joints.setdefault(pair, text)
    return found


def _literals(tokenizer: Any) -> list[str]:
    """The template's own strings, which are all that it could look for in a message."""
    template = _environment(tokenizer).parse(tokenizer.get_chat_template())
    constants = (node.value for node in template.find_all(jinja2.nodes.Const))
    return [text for text in dict.fromkeys(x for x in constants if isinstance(x, str)) if text.strip()]


def _environment(tokenizer: Any) -> jinja2.Environment:
    """The one in which transformers keeps the template, with its own tags and functions."""
    from transformers.utils.chat_template_utils import _compile_jinja_template

    environment: jinja2.Environment = _compile_jinja_template(tokenizer.get_chat_template()).environment
    return environment


def _find_treatment(
    found: ChatFormat, role: str, examples: Sequence[Roles], literals: Sequence[str], render: Renderer
) -> None:
    def explains(treatment: Treatment, *contents: str) -> bool:
        found.treatments[role] = treatment
        return all(found.render(x) == render(x) for x in _with_contents(examples, role, contents))

    spaced = (' \n\u3000\x1fSome\r\n\n  "Text" & <b>\\\t\u00e9\u4e16\x85\n ', "long " * 2000 + "text")
    trims = next((x for x in (False, True) if explains(Treatment(x), *spaced)), None)
    if trims is None:
        found.joints = {pair: text for pair, text in found.joints.items() if role not in pair}
        return
    cut, refused = "", list[str]()
    for text in literals:
        contents = (f"one{text}\n\n two{text}\n three ", f"{text}one", f"one{text}")
        if explains(Treatment(trims, cut), *contents):
            continue
        if not cut and explains(Treatment(trims, text), *contents):
            cut = text
        else:
            refused.append(text)
    refuses_empty = not explains(Treatment(trims, cut), "", " ")
    found.treatments[role] = Treatment(trims, cut, tuple(refused), refuses_empty)


def _with_contents(examples: Sequence[Roles], role: str, contents: Sequence[str]) -> Iterator[Conversation]:
    for roles, content in itertools.product(examples, contents):
        yield tuple((own, content if own == role else mark) for own, mark in marked(roles))
