"""Models from `torch.export.save`. They are traced again, so that one path serves every model."""

import itertools
from typing import Any, Self

import sympy
import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from aitbuild.frontend.tensors import type_name
from aitbuild.manifest.consistency import contradictions
from aitbuild.manifest.document import Document
from aitbuild.manifest.project import Project
from aitbuild.manifest.schema import Manifest


class ExportedModule(torch.nn.Module):
    """Takes the program's tensor inputs as a flat list."""

    def __init__(self, program: ExportedProgram) -> None:
        super().__init__()
        self.model = program.module()
        self._nesting = program.call_spec.in_spec
        self._fixed = [
            None if isinstance(value, torch.Tensor) else (value,) for value in _user_inputs(program).values()
        ]

    def forward(self, *tensors: torch.Tensor) -> Any:
        given = iter(tensors)
        flat = [next(given) if x is None else x[0] for x in self._fixed]
        if torch.compiler.is_exporting():  # node by node, so that each keeps its module and its line
            with torch.fx.traceback.preserve_node_meta():
                results = torch.fx.Interpreter(self.model).run(*flat, enable_io_processing=False)
            return self.model.graph.process_outputs(results)
        args, kwargs = pytree.tree_unflatten(flat, self._nesting)
        return self.model(*args, **kwargs)

    def train(self, mode: bool = True) -> Self:
        return self  # the mode was fixed at export


def declared_by_program(project: Project, program: ExportedProgram) -> Manifest:
    """The manifest, with the inputs and dims that it leaves out taken from the program."""
    manifest = project.manifest
    tensors = {name: value for name, value in _user_inputs(program).items() if isinstance(value, torch.Tensor)}
    _refuse_merged_inputs(project, program)
    data = manifest.model_dump(by_alias=True, mode="json")
    if manifest.inputs:
        if len(manifest.inputs) != len(tensors):
            raise project.error(("inputs",), f"the exported program takes {len(tensors)} tensors: {', '.join(tensors)}")
        if manifest.inputs.keys() == tensors.keys():
            data["inputs"] = {name: data["inputs"][name] for name in tensors}
        return Manifest.model_validate(data)

    data["inputs"], limits = inputs_of(program)
    for dim, (least, most) in limits.items():
        if most is None and dim not in manifest.dims:
            raise project.error(("dims",), f"the exported program has no limit on {dim}: add `{dim}: {{max: ...}}`")
        data["dims"].setdefault(dim, {"min": least, "max": most})
    problems = ((key, f"{text}; the program's dims are: {', '.join(limits)}") for key, text in contradictions(data))
    return Document(project.document.name, data, project.document.places).validate(Manifest, problems)


def inputs_of(program: ExportedProgram) -> tuple[dict[str, Any], dict[str, tuple[int, int | None]]]:
    """As a manifest has them, and each dim's least and greatest size."""
    inputs = {}
    names: dict[sympy.Symbol, str] = {}
    for name, tensor in _user_inputs(program).items():
        if not isinstance(tensor, torch.Tensor):
            continue
        sizes = [size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size) for size in tensor.shape]
        for axis, size in enumerate(sizes):
            for symbol in size.free_symbols:
                names.setdefault(symbol, f"{name}_{axis}")
        renamed = {symbol: sympy.Symbol(dim) for symbol, dim in names.items()}
        shape = [int(size) if size.is_Integer else str(size.subs(renamed)) for size in sizes]
        inputs[name] = {"dtype": type_name(tensor.dtype), "shape": shape}
    bounds = {dim: program.range_constraints[symbol] for symbol, dim in names.items()}
    return inputs, {
        dim: (max(int(x.lower), 1), int(x.upper) if x.upper.is_Integer else None) for dim, x in bounds.items()
    }


def _refuse_merged_inputs(project: Project, program: ExportedProgram) -> None:
    """Where one tensor was the example for two inputs, the program reads one of them in place of both."""
    examples = pytree.tree_leaves(program.example_inputs)
    unread = {node.name for node in program.graph.find_nodes(op="placeholder") if not node.users}
    tensors = [
        (name, x) for name, x in zip(_user_inputs(program), examples, strict=False) if isinstance(x, torch.Tensor)
    ]
    for (first, one), (second, other) in itertools.combinations(tensors, 2):
        if one is other and {first, second} & unread:
            message = f"one tensor was the example for both '{first}' and '{second}', so the program confuses them"
            raise project.error(("model", "exported"), f"{message}; export it again with a tensor for each")


def _user_inputs(program: ExportedProgram) -> dict[str, Any]:
    placeholders = [node for node in program.graph.nodes if node.op == "placeholder"]
    return {
        node.name: node.meta["val"] if isinstance(node.meta.get("val"), torch.Tensor) else spec.arg.value
        for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True)
        if spec.kind == torch.export.graph_signature.InputKind.USER_INPUT
    }
