"""The files that are particular to one model: its header, its launch sequence, and the stub that embeds its weights."""

import itertools
import json
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from aitbuild import __version__
from aitbuild.codegen.renderer import Symbols
from aitbuild.codegen.source import Generated
from aitbuild.codegen.templates import render
from aitbuild.files import data_folder
from aitbuild.ir.graph import Input, Node, Packed, State
from aitbuild.ir.module import describe_size, dim_atom
from aitbuild.ir.scalar import Indirect, loads
from aitbuild.manifest.target import Target
from aitbuild.plan import launcher_name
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
    weight_digest: str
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


def host_files(
    signature: Signature,
    variants: Mapping[str, Target],
    layout: Layout,
    kernels: Sequence[Sequence[Generated]],
    metadata: Mapping[str, Any],
) -> dict[str, str]:
    """`kernels` has those of each variant."""
    symbols = Symbols()
    symbols.dims = {dim_atom(dim): f"d{number}" for number, dim in enumerate(signature.dims)}
    symbols.dims |= {kernel.loop.step: "step" for kernel in layout.schedule.kernels if kernel.loop}
    faults: dict[str, int] = {}
    launchers = {
        launcher_name(number): _launcher(launcher_name(number), signature, layout, generated, symbols, faults)
        for number, generated in enumerate(kernels)
    }
    text = json.dumps(metadata)
    most = {dim.name: dim.max for dim in signature.dims}
    host = render(
        "host.cpp",
        name=metadata["name"],
        version=__version__,
        signature=signature,
        target_name=metadata["target"],
        variants=dict(zip(launchers, variants.items(), strict=True)),
        embeds_weights=metadata["weights"] == "embedded",
        layout=layout,
        dim_numbers={dim.name: number for number, dim in enumerate(signature.dims)},
        output_shapes=[[symbols.size(size) for size in node.shape] for node in layout.schedule.outputs],
        largest_inputs=[[extent.size(most) for extent in port.shape] for port in signature.inputs],
        largest_outputs=[[size.high for size in node.shape] for node in layout.schedule.outputs],
        faults=list(faults),
        metadata=[text[start : start + 100] for start in range(0, len(text), 100)],
    )
    if len(launchers) == 1:
        return {"host.cpp": "\n".join([host, *launchers.values()])}
    return {"host.cpp": host} | {f"{name}.cpp": source for name, source in launchers.items()}


def _launcher(
    function: str,
    signature: Signature,
    layout: Layout,
    kernels: Sequence[Generated],
    symbols: Symbols,
    faults: dict[str, int],
) -> str:
    launches = []
    for kernel, generated in zip(layout.schedule.kernels, kernels, strict=True):
        used = generated.symbols
        pointers = [layout.address(node) for node in (*used.reads, *used.writes)]
        if used.checks:
            pointers.append(f"frame.faults + {faults.setdefault(_fault(used.checks, signature), len(faults))}")
        rows = symbols.size(kernel.spec.domain.rows)
        *small, large = generated.variants
        choice = "".join(f"{rows} <= {variant.most_rows} ? {variant.source.name} : " for variant in small)
        dims = [symbols.dims[dim] for dim in used.dims]
        launches.append((kernel.loop, (choice + large.source.name, pointers, dims)))
    stretches = [
        (loop and symbols.size(loop.steps), [launch for _, launch in same])
        for loop, same in itertools.groupby(launches, key=operator.itemgetter(0))
    ]
    names = dict.fromkeys(variant.source.name for kernel in kernels for variant in kernel.variants)
    return render("launch.cpp", function=function, signature=signature, kernels=names, stretches=stretches)


def header_file(name: str, signature: Signature, output_shapes: Sequence[Sequence[str]], has_state: bool) -> str:
    shared = {
        part: (data_folder("static") / "runtime" / f"{part}.h").read_text().rstrip() for part in ("abi", "wrapper")
    }
    return render(
        "header.h", name=name, signature=signature, output_shapes=output_shapes, has_state=has_state, **shared
    )


def _fault(checks: Sequence[Indirect], signature: Signature) -> str:
    causes = []
    for check in checks:
        names = [signature.inputs[op.position].name for x in loads(check.value) if isinstance(op := x.source.op, Input)]
        origin = f"from input '{names[0]}'" if names else "that the model computed"
        causes.append(
            (not names, f"an index {origin} is out of range for size {describe_size(check.extent, signature.dims)}")
        )
    return ", or ".join(dict.fromkeys(text for _, text in sorted(causes)))
