"""What transformers' tokenizer makes of test texts, for a build to compare the library with."""

import random
from collections.abc import Iterator
from typing import Any

from aitbuild.formats.answers import Answer
from aitbuild.frontend.tokenizer.chat import ChatFormat

_COUNT = 200
_WORDS = (
    *("the", "The", "HELLO", "don't", "I'm", "we'VE", "'s", "do not", "unbelievably", "na\u00efve", "Stra\u00dfe"),
    *("\u0130stanbul", "\u039f\u0394\u039f\u03a3", "e\u0301\u0323", "\ufb01", "\uff21\u0301", "\u2581", "##ing"),
    *("12345678", "3.14", "\u00bd", "a" * 120, ".", ",", " .", " ' ", "?!", "--", "$", "<0x41>", "</w>", "<|1.50|>"),
    *("\U0001f468\u200d\U0001f469\u200d\U0001f467", "\U0001f1eb\U0001f1f7\U0001f1e9", "\u2764\ufe0f", "\ufffd"),
    *("\u0915\u094d\u0937\u093f", "\u1112\u1161\u11ab", "\u0600\u0661", "\u00a9\u200d\u00a9\u0301"),
)
_SPACES = (" ", " ", " ", "", "", "  ", "\n", "\r\n", "\t", " \n\n ", "\u00a0", "\u3000", "\u200b", "\x85", "\ufeff")
_SCRIPTS = (
    *((0, 0x20), (0x20, 0x7F), (0x61, 0x7B), (0x7F, 0x250), (0x300, 0x370), (0x370, 0x530), (0x590, 0x700)),
    *((0x900, 0xE80), (0x1100, 0x1200), (0x1E00, 0x2800), (0x3000, 0x3400), (0x4E00, 0x5200), (0xAC00, 0xD7B0)),
    *((0xF900, 0x10000), (0x1D400, 0x1D800), (0x1F300, 0x1FB00), (0, 0xD800), (0xE000, 0x110000)),
)


def random_text(generator: random.Random, added: list[str]) -> str:
    """Of many scripts, with emoji, marks, spaces, controls and these added tokens."""

    def word() -> str:
        if (choice := generator.random()) < 0.4:
            return generator.choice(added if added and choice < 0.05 else _WORDS)
        ends = generator.choice(_SCRIPTS)
        return "".join(chr(generator.randrange(*ends)) for _ in range(generator.randint(1, 6)))

    parts = [part for _ in range(generator.randint(1, 10)) for part in (generator.choice(_SPACES), word())]
    return "".join(parts[generator.randint(0, 1) : generator.choice([-1, None])])


def tokenizer_answers(tokenizer: Any, chat: ChatFormat | None) -> Iterator[Answer]:
    generator, added = random.Random(0), sorted(tokenizer.get_added_vocab())
    for number in range(_COUNT):
        texts = [random_text(generator, added) for _ in range(1 if number % 8 else 2)]
        ids = tokenizer(*texts, verbose=False).input_ids
        yield Answer("tokenize", "random texts", texts, {}, ids)
        if number % 2:
            ids = [generator.randrange(len(tokenizer)) for _ in range(12)]
        yield Answer("detokenize", "random ids", [ids], {}, tokenizer.decode(ids, skip_special_tokens=True))
    for roles in ("u", "su", "uau", "suauau") if chat and not chat.has_date else ():
        names = [{"s": "system", "u": "user", "a": "assistant"}[letter] for letter in roles]
        conversation = tuple((name, f" Line {n}:\n\u00e9t\u00e9 \u4e16\u754c. ") for n, name in enumerate(names))
        if chat and chat.takes(conversation):
            messages = [{"role": role, "content": content} for role, content in conversation]
            ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)["input_ids"]
            yield Answer("tokenize", "conversations", [messages], {}, ids)
