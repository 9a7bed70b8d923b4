"""Decides which of a traced model's weights are quantised, and makes the graph and eager agree on them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch

from aitbuild.formats.origins import Origin, any_matches
from aitbuild.frontend.quantising.arithmetic import folded_codes, keep_codes
from aitbuild.frontend.quantising.matrix import LEAST_DEPTH, Matrix
from aitbuild.frontend.quantising.quantiser import quantise
from aitbuild.frontend.quantising.uses import Use, use_of, with_matrices
from aitbuild.frontend.reference.eager import HALVES, Eager
from aitbuild.ir.graph import ANCHORS, Coding, Convolution, Dequantise, Graph, Node, State, Weight
from aitbuild.ir.index import round_up
from aitbuild.ir.module import Module
from aitbuild.ir.quantised import DEPTH_MULTIPLE
from aitbuild.ir.static import static_nodes
from aitbuild.manifest.patterns import origins_matching
from aitbuild.manifest.project import Project
from aitbuild.manifest.schema import QuantizeSpec

KEY = ("options", "quantize")
_INT4_GROUP = 32


class Choice(NamedTuple):
    """How our own quantiser treats one weight."""

    format: str
    group: int
    depth_axis: int
    limits_pairs: bool


@dataclass
class Quantisation:
    """What was done to the model's weights."""

    tensors: dict[str, torch.Tensor]  # as the file of weights has them
    choices: dict[str, Choice] = field(default_factory=dict)  # of our own quantiser, by the weights' names
    stand_ins: dict[str, tuple[Matrix, int]] = field(default_factory=dict)  # what eager must use, with its depth's axis
    came_quantised: bool = False  # in which case the graph depends on the codes' values

    def add(self, name: str, matrix: Matrix, depth_axis: int) -> None:
        self.stand_ins[name] = matrix, depth_axis
        self.tensors |= matrix.tensors(name)
        del self.tensors[name]

    def add_own(self, name: str, choice: Choice, project: Project) -> Matrix:
        (kind, group, depth_axis, limits_pairs), weight = choice, self.tensors[name]
        if not all(extreme.isfinite() for extreme in weight.detach().aminmax()):
            message = f"{name.removeprefix('model.')} holds NaN or an infinity; list its module under keep"
            raise project.error(KEY, message)
        self.choices[name] = choice
        matrix = quantise(weight if depth_axis else weight.T, Coding(kind, group, False), limits_pairs)
        self.add(name, matrix, depth_axis)
        return matrix

    def give_to(self, eager: Eager, model: Mapping[str, torch.Tensor]) -> dict[torch.Tensor, torch.Tensor]:
        """Returns the data that each weight had before our own quantiser changed it."""
        originals = {model[name]: eager.own_data(model[name]) for name in self.choices}
        for name in self.stand_ins:
            eager.replace(model[name], self.values_of(name, eager.own_data(model[name]).dtype))
        return originals

    def values_of(self, name: str, dtype: torch.dtype) -> torch.Tensor:
        matrix, depth_axis = self.stand_ins[name]
        return matrix.dequantised(dtype) if depth_axis else matrix.dequantised(dtype).T.contiguous()


def quantised(
    module: Module,
    weights: Mapping[str, torch.Tensor],
    registered: Mapping[str, torch.Tensor],
    from_checkpoints: Mapping[str, Matrix],
    origins: Sequence[Origin],
    project: Project,
) -> tuple[Module, Quantisation]:
    """Only the `registered` weights can be given other values for eager."""
    graph, added = keep_codes(module.graph, weights)
    done = Quantisation({**weights, **added}, came_quantised=bool(added or from_checkpoints))
    spec, static = project.manifest.options.quantize, static_nodes(graph)
    names = {x: x.op.name for x in graph.nodes if isinstance(x.op, Weight) and x.op.name in registered}
    uses = {x: use for x in names if (spec or from_checkpoints) and (use := use_of(x, graph, static))}
    kept = _kept(spec, _with_tied_names(names, registered), uses, graph, origins, project) if spec else set()
    choices = _choices(spec, uses, graph, kept) if spec else {}
    matrices: dict[Node, tuple[str, Matrix, Use]] = {}
    for node, use in uses.items():
        name = names[node]
        if matrix := _behind(weights[name], use, from_checkpoints.values()):
            done.add(name, matrix, use.depth_axis)
            matrices[node] = name, matrix, use
        elif node in choices and name not in module.notes.large_weights:
            matrices[node] = name, done.add_own(name, choices[node], project), use
    left = [names[x] for x in names if spec and x not in uses and x not in kept and _is_sizeable_matrix(x, graph)]
    graph = with_matrices(graph, matrices) if matrices else graph
    if spec and not any(isinstance(node.op, Dequantise) for node in graph.nodes):
        wanted = (
            f"a matrix of float32 or less with {LEAST_DEPTH} or more weights for each output, which is only used whole "
            "or in slices of its outputs, as an embedding or as the right operand of matmuls that sum along one axis"
        )
        raise project.error(
            KEY, f"the model has nothing to quantise{' but what is kept' if uses else ''}: that is, {wanted}"
        )

    needed = {node.op.name for node in graph.nodes if isinstance(node.op, Weight | State)}
    done.tensors = {name: tensor for name, tensor in done.tensors.items() if name in needed}
    used = {id(matrix) for matrix, _ in done.stand_ins.values()}
    lost = [name for name, matrix in from_checkpoints.items() if id(matrix) not in used and _is_in(matrix, done)]
    floats = dict.fromkeys([*lost, *(x.removeprefix("model.") for x in (*folded_codes(graph), *left))])
    notes = replace(module.notes, expanded_codes=list(floats))
    return replace(module.with_graph(graph), notes=notes), done


def _kept(
    spec: QuantizeSpec,
    names: Mapping[Node, Sequence[str]],
    uses: Mapping[Node, Use],
    graph: Graph,
    origins: Sequence[Origin],
    project: Project,
) -> set[Node]:
    """The weights that a kept module reads or holds, and those that are named themselves."""
    paths = {node: [x for name in own for x in _paths_to(name.removeprefix("model."))] for node, own in names.items()}
    modules = origins_matching(project.manifest.options.keep_float32, origins, project, ("options", "keep_float32"))
    modules |= origins_matching(spec.keep, origins, project, (*KEY, "keep"), [x for own in paths.values() for x in own])

    def is_kept(node: Node) -> bool:
        readers = uses[node].matmuls + uses[node].lookups if node in uses else graph.readers(node)
        is_named = any(any_matches(paths[node], pattern) for pattern in spec.keep)
        return is_named or not modules.isdisjoint(map(graph.origins.get, readers))

    return set(filter(is_kept, names))


def _with_tied_names(names: Mapping[Node, str], registered: Mapping[str, torch.Tensor]) -> dict[Node, list[str]]:
    """A tied weight has a name in each module that holds it."""
    by_tensor: dict[int, list[str]] = {}
    for name, tensor in registered.items():
        by_tensor.setdefault(id(tensor), []).append(name)
    return {node: by_tensor[id(registered[name])] for node, name in names.items()}


def _paths_to(name: str) -> list[str]:
    """Those of the modules that hold a weight, and its own."""
    parts = name.split(".")
    return [".".join(parts[: count + 1]) for count in range(len(parts))]


def _choices(spec: QuantizeSpec, uses: Mapping[Node, Use], graph: Graph, kept: Collection[Node]) -> dict[Node, Choice]:
    """With int4, embeddings and a language model's head get int8, since they lose most."""
    vocabularies = {node.shape[0] for node, use in uses.items() if use.lookups}

    def choice_for(node: Node, use: Use) -> Choice:
        group = min(spec.group or 0, int(round_up(node.shape[use.depth_axis], DEPTH_MULTIPLE)))
        if spec.weights != "int4":
            limits_pairs = spec.activations == "int8" and bool(use.matmuls)
            return Choice(spec.weights, group, use.depth_axis, limits_pairs)
        if use.lookups or (node.shape[1 - use.depth_axis] in vocabularies and _is_last(use, graph)):
            return Choice("int8", 0, use.depth_axis, limits_pairs=False)
        return Choice("int4", group or _INT4_GROUP, use.depth_axis, limits_pairs=False)

    return {node: choice_for(node, use) for node, use in uses.items() if node not in kept}


def _is_sizeable_matrix(node: Node, graph: Graph) -> bool:
    """A stack of matrices counts too, but not a convolution's filters."""
    is_filters = any(isinstance(reader.op, Convolution) for reader in graph.readers(node))
    return node.rank >= 2 and node.dtype.kind == "float" and int(node.size) >= LEAST_DEPTH**2 and not is_filters


def _is_in(matrix: Matrix, done: Quantisation) -> bool:
    """Whether the library has a float weight that may hold it."""
    return any(
        x.is_floating_point() and x.element_size() > 1 and x.numel() % matrix.codes.numel() == 0
        for x in done.tensors.values()
        if x.numel()
    )


def _is_last(use: Use, graph: Graph) -> bool:
    """Whether its results reach no further matmul, as those of a language model's head."""
    later = set(use.matmuls)
    for node in graph.nodes:
        if not later.isdisjoint(node.args):
            if isinstance(node.op, ANCHORS):
                return False
            later.add(node)
    return True


def _behind(weight: torch.Tensor, use: Use, matrices: Iterable[Matrix]) -> Matrix | None:
    """The checkpoint's matrix that gave the weight its values. The model's code may have renamed or converted it."""
    rows = weight.detach() if use.depth_axis else weight.detach().T

    def gave(matrix: Matrix, values: torch.Tensor) -> bool:
        exact = matrix.dequantised(torch.float32)
        return any(torch.equal(exact.to(dtype).to(values.dtype), values) for dtype in (torch.float32, *HALVES))

    for matrix in matrices:
        is_usable = matrix.codes.shape == rows.shape and (matrix.order is None or not use.lookups)
        if is_usable and gave(matrix.first_row, rows[:1]) and gave(matrix, rows):
            return matrix
    return None
