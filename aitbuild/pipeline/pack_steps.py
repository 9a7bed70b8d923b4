"""The step that packs the weights, straight into a weights file or into the object that embeds them."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from aitbuild.engine.step import Step
from aitbuild.formats import export_files
from aitbuild.formats.weight_file import write_weight_file
from aitbuild.formats.weight_object import write_weight_object
from aitbuild.pipeline.job import Job
from aitbuild.pipeline.plan_step import RECIPE
from aitbuild.support.children import call_in_child
from aitbuild.toolchain.machine import NamedTarget

Writer = Callable[[Iterable[memoryview], int], None]  # takes the packed weights in pieces, and their size

_LEAST_BYTES_FOR_CHILD = 1 << 28  # there its threads do not wait for Python's lock, which the check holds


def pack_into_file(job: Job, target: NamedTarget, layout: str, code: dict[str, str]) -> Step:
    output = job.folders.work_for(target) / job.folders.published(target)["weights"].name
    return _pack_step(job, target, output, partial(write_weight_file, output, layout=layout), {}, code)


def pack_into_object(job: Job, target: NamedTarget, embed: Step, code: dict[str, str]) -> Step:
    """`embed` makes the object with no weights in it."""
    [empty] = embed.outputs
    output = empty.with_name("weights.o")
    write = partial(write_weight_object, output, empty_object=empty)
    return replace(_pack_step(job, target, output, write, {empty.name: empty}, code), target=embed.target)


def pack_tables(job: Job, empty: Step, code: dict[str, str]) -> Step:
    """`empty` makes the object with no tables in it."""
    tables, [without] = job.folders.export / export_files.TABLES, empty.outputs
    output = without.with_name("tables.o")

    def run() -> None:
        data = tables.read_bytes()
        write_weight_object(output, [memoryview(data)], len(data), without, section=b"ait_tables")

    inputs = {"the tokenizer and the task's settings": tables, without.name: without}
    return Step("pack", output.name, (output,), run, inputs, code, target=empty.target)


def pack(recipe: Path, weights: Path, write: Writer) -> None:
    from aitbuild.formats.arrays import MappedArrays  # NumPy is slow to import
    from aitbuild.ir.packing import Packing

    packing = Packing(recipe.read_text(), MappedArrays(weights))
    write(packing.pieces(), packing.size)


def _pack_step(
    job: Job, target: NamedTarget, output: Path, write: Writer, others: dict[str, Path], code: dict[str, str]
) -> Step:
    recipe, weights = job.folders.work_for(target) / RECIPE, job.folders.export / export_files.WEIGHTS

    def run() -> None:
        if weights.stat().st_size < _LEAST_BYTES_FOR_CHILD:
            pack(recipe, weights, write)
        else:
            call_in_child(partial(pack, recipe, weights, write), doing="packing the weights")

    inputs = {"the weights": weights, "the weights' layout": recipe} | others
    return Step("pack", output.name, (output,), run, inputs, code, target=target.folder_name)
