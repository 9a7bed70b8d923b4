"""`task: embed`: what `SentenceTransformer.encode` does."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from tokenizers import normalizers

from aitbuild.formats.answers import Answer
from aitbuild.formats.tables import Tables
from aitbuild.frontend.model.sentence_models import SentenceModel
from aitbuild.frontend.tasks.task import Inputs, Task, chosen_context, integers
from aitbuild.manifest.project import Project

_MOST_TOKENS, _MOST_TEXTS = 8192, 32  # of one call
_LONGEST_CHECKED = 1024  # tokens
_TEXT_SETTINGS = ("processing_kwargs", "query_length", "document_length", "query_expansion")
_TEXTS = (
    "A library takes text.",
    "",
    " Zwei W\u00f6rter, \u4e16\u754c! ",
    "Short ones share a call with this longer one.",
)


class Embed(Task):
    def __init__(self, model: Any, tokenizer: Any, project: Project) -> None:
        super().__init__(model)
        if not isinstance(model, SentenceModel):
            raise project.error(("task",), "`embed` takes model.huggingface, with no other `class` than its own")
        if tokenizer is None:
            raise project.error(
                ("task",), "`embed` needs a tokenizer; give the path of a tokenizer.json in `tokenizer`"
            )
        _require_plain_texts(model, tokenizer, project)
        if model.settings.get("do_lower_case") and hasattr(tokenizer, "backend_tokenizer"):
            backend = tokenizer.backend_tokenizer
            backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *filter(None, [backend.normalizer])])
        limit = _positions_of(model.encoder)
        own = model.settings.get("max_seq_length") or tokenizer.model_max_length
        self.context = chosen_context(project, limit, own if limit or own < 1 << 24 else 512)
        self.texts = min(max(_MOST_TOKENS // self.context, 1), _MOST_TEXTS)
        self.prompts: dict[str, str] = {
            name: text or "" for name, text in (model.settings.get("prompts") or {}).items()
        }
        self.prompts |= {name: "" for name in ("query", "document") if name not in self.prompts}
        ids, mask = torch.tensor([[1, 2, 3, 4]]), torch.tensor([[1, 1, 0, 0]])
        alone, padded = (model(ids[:, :count], mask[:, :count])["sentence_embedding"].float() for count in (2, 4))
        tolerance = 1e-5 if model.encoder.dtype == torch.float32 else 2e-2
        self.size, self.sees_padding = alone.shape[-1], bool((alone - padded).norm() > tolerance * alone.norm())

    def embed(self, input_ids: torch.Tensor, attention_mask: torch.Tensor, skipped: torch.Tensor | None = None) -> Any:
        is_pooled = attention_mask != 0
        if skipped is not None:
            is_pooled = is_pooled & (torch.arange(input_ids.shape[1]) >= skipped)
        return {"sentence_embedding": self.model.embed(input_ids, attention_mask, is_pooled).float()}

    def functions(self) -> Mapping[str, Inputs]:
        known = self.model.encoder.get_input_embeddings().num_embeddings
        inputs = {
            "input_ids": integers("batch", "seq", below=known),
            "attention_mask": integers("batch", "seq", below=2),
        }
        return {"embed": inputs | ({"skipped": integers(1, below=2)} if self.model.skips_prompt else {})}

    def dims(self) -> Mapping[str, Mapping[str, Any]]:
        return {
            "batch": {"max": self.texts, "typical": sorted({1, self.texts})},
            "seq": {"max": self.context, "typical": [min(self.context, 128)]},
        }

    def description(self) -> dict[str, Any]:
        return {"kind": "embed", "context": self.context, "embedding_size": self.size, "prompts": self.prompts}

    def tables(self, tokenizer: Any) -> Tables:
        return {
            "prompts": [
                {"name": name, "text": x, "tokens": _skipped(x, tokenizer)} for name, x in self.prompts.items()
            ],
            "default_prompt": self.model.settings.get("default_prompt_name"),
            "padding": getattr(self.model.encoder.config, "pad_token_id", None) or 0,
            "sees_padding": self.sees_padding,
            "keeps_the_end": tokenizer.truncation_side == "left",
        }

    def answers(self, tokenizer: Any, project: Project) -> Iterator[Answer]:
        """Each text alone, with no padding."""
        too_long = [" ".join(map(str, range(self.context)))] if self.context <= _LONGEST_CHECKED else []
        for name in [None, *[name for name, text in self.prompts.items() if text][:2]]:
            prompt = self.prompts.get(name or self.model.settings.get("default_prompt_name") or "", "")
            all_ids = {
                x: tokenizer(prompt + x, truncation=True, max_length=self.context).input_ids
                for x in (*_TEXTS, *too_long)
            }
            skipped = _skipped(prompt, tokenizer) if self.model.skips_prompt else 0
            usable = {text: torch.tensor([ids]) for text, ids in all_ids.items() if len(ids) > skipped}
            results = (self.embed(x, torch.ones_like(x), torch.tensor([skipped])) for x in usable.values())
            expected = [result["sentence_embedding"][0].tolist() for result in results]
            yield Answer(
                "embed", f"texts as {name}" if name else "texts", [list(usable)], {"prompt_name": name}, expected
            )


def _require_plain_texts(model: SentenceModel, tokenizer: Any, project: Project) -> None:
    """sentence-transformers may do more to a text than put a prompt before it."""
    found = [f"the setting {key}" for key in _TEXT_SETTINGS if model.settings.get(key)]
    if "message" in (model.settings.get("modality_config") or {}) or (
        tokenizer.chat_template and not model.has_own_files
    ):
        found.append("a chat template, through which sentence-transformers sends each text")
    if found:
        advice = "build it with `class: SentenceTransformer` and `tokenizer: true` in place of the task"
        raise project.error(("task",), f"this checkpoint has {found[0]}; `embed` cannot apply that, so {advice}")


def _skipped(prompt: str, tokenizer: Any) -> int:
    """The tokens of a prompt, without any that closes a text."""
    ids = tokenizer(prompt).input_ids if prompt else []
    return len(ids) - 1 if ids and ids[-1] in tokenizer.all_special_ids else len(ids)


def _positions_of(encoder: Any) -> int | None:
    """RoBERTa and its like count positions from past their padding index."""
    limit = getattr(encoder.config, "max_position_embeddings", None)
    table = getattr(getattr(encoder, "embeddings", None), "position_embeddings", None)
    if not isinstance(limit, int) or limit < 1:
        return None
    return limit if (first := getattr(table, "padding_idx", None)) is None else limit - int(first) - 1
