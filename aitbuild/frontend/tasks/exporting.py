"""What the export adds for a tokenizer and a task: their tables, and transformers' answers."""

from pathlib import Path
from typing import Any

import torch

from aitbuild.formats import export_files
from aitbuild.formats.answers import Answer, answers_to_json
from aitbuild.formats.tables import Tables, encode_tables
from aitbuild.frontend.model.loading import LoadedModel
from aitbuild.frontend.tokenizer.answers import tokenizer_answers
from aitbuild.frontend.tokenizer.chat import ChatFormat, reduce_template
from aitbuild.frontend.tokenizer.compiling import tokenizer_tables
from aitbuild.frontend.tokenizer.refusal import UnmatchedError
from aitbuild.frontend.user_errors import running_user_code
from aitbuild.manifest.project import Project
from aitbuild.support.files import replacing, write_text


class TaskExport:
    def __init__(self, loaded: LoadedModel, project: Project) -> None:
        """A tokenizer that cannot be matched is refused here, before the model is traced."""
        self._task, self._tokenizer, self._project = loaded.task, loaded.tokenizer, project
        self._chat: ChatFormat | None = None
        own = self._task.description() if self._task else {"kind": ""}
        self.description: dict[str, Any] = own | {"has_tokenizer": self._tokenizer is not None}
        self._tables = {
            "task": own | dict(self._task.tables(self._tokenizer) if self._task else {}),
            "tokenizer": None if self._tokenizer is None else self._compiled_tokenizer(),
        }

    def write(self, folder: Path) -> None:
        """With the weights that the library has. It changes the model's state."""
        with replacing(folder / export_files.TABLES) as temporary:
            temporary.write_bytes(encode_tables(self._tables))
        answers: list[Answer] = []
        with running_user_code("running the task in transformers"), torch.no_grad():
            if self._tokenizer is not None:
                answers += tokenizer_answers(self._tokenizer, self._chat)
            if self._task is not None:
                answers += self._task.answers(self._tokenizer, self._project)
        write_text(folder / export_files.ANSWERS, answers_to_json(answers))

    def _compiled_tokenizer(self) -> Tables:
        with running_user_code("compiling the tokenizer"):
            try:
                tables = tokenizer_tables(self._tokenizer)
            except UnmatchedError as error:
                advice = "set `tokenizer: false`, and give the library ids"
                raise self._project.error(("tokenizer",), f"a library cannot match {error}; {advice}") from None
            reason = "the checkpoint has no chat template"
            try:
                self._chat = reduce_template(self._tokenizer) if self._tokenizer.chat_template else None
            except UnmatchedError as error:
                reason = f"the checkpoint has {error}"
        return {**tables, "chat": self._chat and self._chat.tables(), "why_no_chat": reason}
