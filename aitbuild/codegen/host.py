"""The files that are particular to one model: its header, its launch sequence, and the stub that embeds its weights."""

import itertools
import json
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from aitbuild.codegen.renderer import Symbols
from aitbuild.codegen.source import Generated
from aitbuild.codegen.templates import render
from aitbuild.dtypes import BY_NAME
from aitbuild.files import data_folder
from aitbuild.ir.graph import Input, Node, Packed, State
from aitbuild.ir.module import describe_size, dim_atom
from aitbuild.ir.scalar import Indirect, loads
from aitbuild.manifest.target import Target
from aitbuild.schedule.kernels import Schedule
from aitbuild.schedule.memory import Arena, largest_bytes
from aitbuild.signature import Signature


@dataclass(frozen=True)
class Layout:
    """Where every tensor of a schedule lies."""

    schedule: Schedule
    arena: Arena
    weight_offsets: Sequence[int]
    weight_bytes: int
    states: Sequence[Node]

    @property
    def state_bytes(self) -> int:
        return sum(map(largest_bytes, self.states))

    @property
    def stored_state_bytes(self) -> int:
        return sum(largest_bytes(x) for x in self.states if isinstance(x.op, State) and not x.op.starts_at_zero)

    def address(self, node: Node) -> str:
        node = self.schedule.home(node)
        if isinstance(node.op, Input):
            return f"frame.inputs[{node.op.position}]"
        if isinstance(node.op, Packed):
            return f"frame.weights + {self.weight_offsets[node.op.number]}"
        if node in self.schedule.outputs:
            return f"frame.outputs[{self.schedule.outputs.index(node)}]"
        return f"frame.arena + {self.arena.offsets.get(node, 0)}"  # an empty tensor has no place


def host_file(
    name: str, signature: Signature, target: Target, layout: Layout, kernels: Sequence[Generated], metadata: Any
) -> str:
    symbols = Symbols()
    symbols.dims = {dim_atom(dim): f"d{number}" for number, dim in enumerate(signature.dims)}
    symbols.dims |= {kernel.loop.step: "step" for kernel in layout.schedule.kernels if kernel.loop}
    faults: dict[str, int] = {}
    launches = []
    for kernel, generated in zip(layout.schedule.kernels, kernels, strict=True):
        used = generated.symbols
        pointers = [layout.address(node) for node in (*used.reads, *used.writes)]
        if used.checks:
            pointers.append(f"frame.faults + {faults.setdefault(_fault(used.checks, signature), len(faults))}")
        rows = symbols.size(kernel.spec.domain.rows)
        *small, large = generated.variants
        choice = "".join(f"{rows} <= {variant.most_rows} ? {variant.source.name} : " for variant in small)
        launches.append((kernel.loop, (choice + large.source.name, pointers, [symbols.dims[dim] for dim in used.dims])))
    stretches = [
        (loop and symbols.size(loop.steps), [launch for _, launch in same])
        for loop, same in itertools.groupby(launches, key=operator.itemgetter(0))
    ]
    text = json.dumps(metadata)
    most = {dim.name: dim.max for dim in signature.dims}
    return render(
        "host.cpp",
        name=name,
        signature=signature,
        target=target,
        layout=layout,
        dim_numbers={dim.name: number for number, dim in enumerate(signature.dims)},
        output_shapes=[[symbols.size(size) for size in node.shape] for node in layout.schedule.outputs],
        input_bytes=[
            math.prod(x.size(most) for x in port.shape) * BY_NAME[port.dtype].size for port in signature.inputs
        ],
        output_bytes=list(map(largest_bytes, layout.schedule.outputs)),
        kernels=list(dict.fromkeys(variant.source.name for kernel in kernels for variant in kernel.variants)),
        stretches=stretches,
        faults=list(faults),
        metadata=[text[start : start + 100] for start in range(0, len(text), 100)],
    )


def header_file(name: str, signature: Signature, output_shapes: Sequence[Sequence[str]], has_state: bool) -> str:
    abi = (data_folder("static") / "runtime" / "abi.h").read_text()
    values = {"signature": signature, "output_shapes": output_shapes, "has_state": has_state}
    return render("header.h", name=name, abi=abi.rstrip(), **values)


def _fault(checks: Sequence[Indirect], signature: Signature) -> str:
    causes = []
    for check in checks:
        names = [signature.inputs[op.position].name for x in loads(check.value) if isinstance(op := x.source.op, Input)]
        origin = f"from input '{names[0]}'" if names else "that the model computed"
        causes.append(
            (not names, f"an index {origin} is out of range for size {describe_size(check.extent, signature.dims)}")
        )
    return ", or ".join(dict.fromkeys(text for _, text in sorted(causes)))
