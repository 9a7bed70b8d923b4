"""What `inspect` found, as text and as a page."""

from collections import Counter
from collections.abc import Iterator

import jinja2
from tabulate import tabulate

from aitbuild.cli import formats
from aitbuild.commands.inspect import Inspection, LaunchFacts
from aitbuild.formats.metadata import functions_of
from aitbuild.formats.signature import FORWARD
from aitbuild.measure.inputs import call_text
from aitbuild.support.files import data_folder


def as_text(found: Inspection) -> str:
    """Launches of the same kernels stand together."""
    alike: dict[tuple[str, ...], list[LaunchFacts]] = {}
    for launch in found.launches:
        alike.setdefault(tuple(kernel.kernel for kernel in launch.kernels), []).append(launch)
    lines = [
        f"{found.metadata['name']}: {_summary(found)}",
        "",
        tabulate(list(_signature(found)), tablefmt="plain", disable_numparse=True),
    ]
    for same in alike.values():
        first, operators = same[0], Counter(origin.operator.removeprefix("aten.") for origin in same[0].operators)
        lines.append(f"\n{len(same)} x {first.description}{', tuned' if first.is_tuned else ''}")
        if all(launch.is_for_few_rows for launch in same):
            lines[-1] += ", in calls with few rows"
        if operators:  # a kernel that copies the state has none
            lines += [
                f"    layers     {formats.some(first.layers, 6)}{', in the first' if len(same) > 1 else ''}",
                f"    operators  {', '.join(f'{n} {name}' if n > 1 else name for name, n in operators.items())}",
            ]
        lines.append(f"    not fused  {first.reason}")
        if len(found.metadata["functions"]) > 1:
            lines.append(f"    functions  {', '.join(dict.fromkeys(launch.function for launch in same))}")
        for kernel in first.kernels:
            reach = f", up to {kernel.most_rows} rows" if kernel.most_rows else ""
            lines.append(f"    code       {kernel.kernel} {formats.parameters(kernel.parameters)}{reach}".rstrip())
    largest = sorted(Counter((block.bytes, block.tensor) for block in found.blocks).items(), reverse=True)[:5]
    if largest:
        lines.append("\nThe largest tensors in the workspace, with every dim at its max:")
    lines += [f"    {formats.byte_count(size):>8}  {count} x {tensor}" for (size, tensor), count in largest]
    return "\n".join(lines)


def as_page(found: Inspection) -> str:
    loader = jinja2.FileSystemLoader(data_folder("static") / "pages")
    pages = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    pages.filters.update(some=formats.some, duration=formats.duration, rate=formats.rate, bytes=formats.byte_count)
    pages.filters.update(parameters=formats.parameters, call=call_text, kind=_kind)
    numbered = reversed(list(enumerate(found.launches)))
    return pages.get_template("inspect.html.j2").render(
        meta=found.metadata,
        summary=_summary(found),
        signature=list(_signature(found)),
        launches=found.launches,
        first_launch={kernel.kernel: number for number, launch in numbered for kernel in launch.kernels},
        kinds=sorted({_kind(found.launches[block.first].description) for block in found.blocks if found.launches}),
        blocks=found.blocks,
        profiles=found.profiles,
    )


def _kind(description: str) -> str:
    return description.split()[0]


def _summary(found: Inspection) -> str:
    meta, kernels = found.metadata, {kernel.kernel for launch in found.launches for kernel in launch.kernels}
    weights, workspace = (formats.byte_count(meta[key]) for key in ("weight_bytes", "workspace_bytes"))
    counts = f"{meta['launches']} launches of {len(kernels)} kernels"
    return f"{meta['target']}, {meta['precision']}; {counts}; {weights} of weights, and {workspace} for each session"


def _signature(found: Inspection) -> Iterator[tuple[str, str, str]]:
    functions = functions_of(found.metadata)
    for function in functions:
        if [x.name for x in functions] != [FORWARD]:
            yield (
                "function",
                function.name,
                f"{sum(x.function == function.name and not x.is_for_few_rows for x in found.launches)} launches",
            )
        for port in function.signature.inputs:
            form = f"{port.dtype} [{', '.join(map(str, port.shape))}]"
            yield "input", port.name, f"{form}, changed" if port.is_mutated else form
        yield from (("constant", name, value) for name, value in function.constants.items())
        for output, shape in zip(function.signature.outputs, function.output_shapes, strict=True):
            yield "output", output.name, f"{output.dtype} [{', '.join(shape)}]"
    for dim in dict.fromkeys(dim for function in functions for dim in function.signature.dims):
        step = f", a multiple of {dim.multiple_of}" if dim.multiple_of > 1 else ""
        yield "dim", dim.name, f"{dim.min} to {dim.max}{step}"
    yield from (("state", name, "") for name in found.metadata["state"])
