"""The model in eager PyTorch, on a library's device and in its precision, to be timed beside it."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from aitbuild.formats.arrays import Array
from aitbuild.formats.dtypes import BY_PRECISION
from aitbuild.formats.metadata import memory_of
from aitbuild.formats.signature import GENERATOR
from aitbuild.frontend.export import quantisation_in
from aitbuild.frontend.model.calling import flat_models
from aitbuild.frontend.model.drawing import add_generator
from aitbuild.frontend.model.fingerprint import state_of
from aitbuild.frontend.model.loading import load_model
from aitbuild.frontend.reference.eager import Eager
from aitbuild.frontend.tensors import from_array, to_torch
from aitbuild.frontend.user_errors import running_user_code
from aitbuild.manifest.project import Project
from aitbuild.support.cores import available_cores
from aitbuild.support.errors import Error


class Peer:
    def __init__(self, project: Project, metadata: Mapping[str, Any], threads: int, export: Path) -> None:
        self._device = "cuda" if memory_of(metadata).is_on_gpu else "cpu"  # torch calls ROCm so too
        if self._device == "cuda" and not torch.cuda.is_available():
            raise Error("this torch cannot use the GPU; the library's runner has a `bench` that needs no torch")
        torch.set_num_threads(threads or min(torch.get_num_threads(), available_cores()))
        self._timed = self._exact_models = flat_models(load_model(project), project)
        if GENERATOR in metadata["state"]:  # it is checked with the library's draws, and timed with its own
            add_generator(self._exact_models[0].model)
            self._timed = flat_models(load_model(project), project)
            Eager(self._timed[0], state=None, is_timed=True)  # which widens it
        self._exact = Eager(self._exact_models[0], state=None, is_timed=self._device == "cpu")
        tensors = state_of(self._exact_models[0])
        quantisation_in(export, tensors, project).give_to(self._exact, tensors)
        self._dtype = torch.float32  # a CPU is many times slower in a half type
        if self._device == "cuda":
            self._dtype = to_torch(BY_PRECISION[metadata["precision"]].name)
            torch.backends.cuda.matmul.allow_tf32 = metadata["precision"] == "tf32"
            self._timed = flat_models(load_model(project), project)
            self._timed[0].cuda()
            if self._dtype != torch.float32:
                self._timed[0].to(self._dtype)
        self._module = self._timed[0].model
        buffers = self._module.named_buffers(remove_duplicate=False)
        self._state = {name: x.clone() for name, x in buffers if name in metadata["state"]}

    def expected(self, function: int, arrays: Sequence[Array]) -> list[Array]:
        with running_user_code("running the model in PyTorch"):
            results = self._exact.first_call(self._exact_models[function], list(map(from_array, arrays)))
            return [x.numpy() for x in results.outputs]

    def on_device(self, arrays: Sequence[Array]) -> list[torch.Tensor]:
        return [from_array(array).to(self._device) for array in arrays]

    def call_with(self, function: int, tensors: Sequence[torch.Tensor]) -> Callable[[], object]:
        given = [x.to(self._dtype) if x.is_floating_point() and x.dtype != torch.float64 else x for x in tensors]
        if self._device == "cpu":
            given = self._exact.prepared(tensors)

        def call() -> object:
            with running_user_code("running the model in PyTorch"), torch.no_grad():
                return self._timed[function](*given)

        return call

    def reset(self) -> None:
        for name, first in self._state.items():
            self._module.get_buffer(name).copy_(first)
        self.wait()

    def wait(self) -> None:
        if self._device == "cuda":
            torch.cuda.synchronize()
