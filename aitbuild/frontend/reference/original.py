"""The model as it was before `quantize`, in eager PyTorch, for `aitbuild accuracy` to compare a library with."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from aitbuild.formats.arrays import Array
from aitbuild.frontend.export import quantisation_in
from aitbuild.frontend.model.calling import flat_models
from aitbuild.frontend.model.fingerprint import state_of
from aitbuild.frontend.model.hub_files import import_transformers
from aitbuild.frontend.model.loading import load_model
from aitbuild.frontend.reference.eager import Eager
from aitbuild.frontend.tensors import from_array, to_array
from aitbuild.frontend.user_errors import running_user_code
from aitbuild.manifest.project import Project
from aitbuild.support.errors import Error


class Original:
    def __init__(self, project: Project, export: Path) -> None:
        self._models = flat_models(load_model(project), project)
        self._tensors = state_of(self._models[0])
        self._quantisation = quantisation_in(export, self._tensors, project)
        self._eager = Eager(self._models[0], state=None)

    @property
    def quantised_weights(self) -> list[str]:
        """In the order of the model's modules."""
        return [name for name in self._tensors if name in self._quantisation.choices]

    @property
    def has_samples(self) -> bool:
        return all(model.declared.samples for model in self._models)

    def run(self, function: int, inputs: Sequence[Array], continues: bool) -> list[Array]:
        call = self._eager.next_call if continues else self._eager.first_call
        with running_user_code("running the model in PyTorch"):
            return [to_array(x) for x in call(self._models[function], [from_array(x.copy()) for x in inputs]).outputs]

    @contextlib.contextmanager
    def with_quantised(self, names: Sequence[str]) -> Iterator[None]:
        before: dict[torch.Tensor, torch.Tensor] = {}
        for name in names:
            weight = self._tensors[name]
            before[weight] = data = self._eager.own_data(weight)
            self._eager.replace(weight, self._quantisation.values_of(name, data.dtype))
        yield
        for weight, data in before.items():
            self._eager.replace(weight, data)


def tokens_of(text: str, tokenizer: str) -> list[int]:
    """With no special tokens, not even where the text spells one."""
    transformers = import_transformers()
    try:
        loaded = transformers.AutoTokenizer.from_pretrained(tokenizer, split_special_tokens=True)
    except (OSError, ValueError) as error:
        raise Error(f"cannot load a tokenizer from {tokenizer}: {' '.join(str(error).split()):.400}") from None
    return list(loaded(text, add_special_tokens=False, verbose=False).input_ids)
