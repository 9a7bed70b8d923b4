"""Builds a module that a test holds, with the real steps but in this process, which saves importing torch again."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import torch
import yaml

import aitbuild
from aitbuild.formats.plan import Plan, PlannedKernel
from aitbuild.frontend.export import export_model
from aitbuild.frontend.model.loading import LoadedModel, load_model
from aitbuild.frontend.reference import search
from aitbuild.pipeline import check_steps, plan_step
from aitbuild.pipeline.settings import Settings
from aitbuild.pipeline.stages import first_stage, second_stage, tools_for
from tests.support import emulating
from tests.support.running import Session

ROOT = Path(__file__).resolve().parents[2]


class Function(torch.nn.Module):
    """A model from a function of its weights and then its inputs."""

    def __init__(self, function, **weights):
        super().__init__()
        self.function = function
        self.weights = torch.nn.Module()
        for name, tensor in weights.items():
            self.weights.register_buffer(name, tensor)

    def forward(self, *inputs):
        return self.function(self.weights, *inputs)


def spec(dtype, *shape, values=None):
    return {"dtype": dtype, "shape": list(shape)} | ({"values": list(values)} if values else {})


@dataclass
class Built:
    library: Path
    work: Path
    plan: Plan
    is_emulated: bool

    def session(self, threads=0):
        return (
            emulating.EmulatedSession(self.library, self.plan.metadata)
            if self.is_emulated
            else Session(self.library, threads)
        )

    @property
    def prefix(self):
        return self.library.parents[1]

    @property
    def runner(self):
        return self.prefix / "bin" / f"{self.plan.metadata['name']}-run"

    def load(self, **options):
        return aitbuild.load(self.library, **options)

    @property
    def verification(self):
        return check_steps.read_report(self.work / check_steps.REPORT)

    @property
    def launches(self):
        return self.plan.metadata["launches"]


def export(folder, module, inputs, dims=None, target="cpu", name="model", verifies=False, has_toolchains=True, **keys):
    """`inputs` is a list of specs, and `dims` maps names to their max, or to their manifest entry.

    Unless the build `verifies`, no large cases are recorded, since the test has its own.
    """
    manifest = {
        "name": name,
        "model": {"source": "held.by.the.test:module"},
        "inputs": inputs if isinstance(inputs, dict) else {f"x{number}": item for number, item in enumerate(inputs)},
        "dims": {dim: value if isinstance(value, dict) else {"max": value} for dim, value in (dims or {}).items()},
        "target": str(target).removeprefix(emulating.PREFIX),
        **keys,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "build.yaml").write_text(yaml.safe_dump(manifest, sort_keys=False))
    job = Settings(folder / "build.yaml", verify=verifies).job(has_toolchains)
    with mock.patch.object(search, "DEFAULT", search.DEFAULT if verifies else search.Budget(0, 0, 0)):
        export_model(LoadedModel(module.eval(), job.project.manifest, frozenset()), job.project, job.folders.export)
    return job


def export_named_model(settings):
    """The model that the manifest names, not one that the test holds."""
    job = settings.job()
    export_model(load_model(job.project), job.project, job.folders.export)
    return job


def plan(folder, module, inputs, dims=None, target="cpu", precision=None, **keys):
    job = export(folder, module, inputs, dims, target, options={"precision": precision}, **keys)
    step = plan_step.plan_step(job, job.targets[0].target, {})
    step.run()
    return Plan.read(step.outputs[0])


def build(
    folder,
    module,
    inputs,
    dims=None,
    target="cpu",
    precision=None,
    link=("shared",),
    as_one_file=False,
    options=None,
    **keys,
):
    options = {"precision": precision, "link": list(link), **(options or {})}
    job = export(folder, module, inputs, dims, target, options=options, **keys)
    return finish(job, as_one_file, str(target).startswith(emulating.PREFIX))


def finish(job, as_one_file, is_emulated=False):
    """All that follows the export. `as_one_file` compiles the same kernels together, which is quicker."""
    job = emulating.emulated(job) if is_emulated else job
    ledger, [part] = job.ledger(), job.targets
    tools_for(job, part, ledger.digests).link_static_folder()
    for stage in (first_stage, second_stage):
        if as_one_file and stage is second_stage:
            _join_kernels(job.folders.work_for(part.target) / plan_step.PLAN)
        steps = stage(job, ledger.digests)
        for kind in ("plan", "source", "embed", "pack", "compile", "link", "check", "verify", "metadata", "publish"):
            with ThreadPoolExecutor(1 if kind == "link" else 4) as pool:
                list(pool.map(ledger.perform, [step for step in steps if _phase(step) == kind]))
    work = job.folders.work_for(part.target)
    return Built(
        job.folders.published(part.target)[min(job.project.manifest.options.link)],
        work,
        Plan.read(work / plan_step.PLAN),
        is_emulated,
    )


def _phase(step):
    return "metadata" if step.kind == "source" and step.subject in ("meta.json", "verification.json") else step.kind


def _join_kernels(path):
    plan = Plan.read(path)
    text = "".join(kernel.text for kernel in plan.kernels.values())
    path.write_text(replace(plan, kernels={"kernels": PlannedKernel(text, [], [0])} if text else {}).to_json())
