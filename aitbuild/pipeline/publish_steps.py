"""The steps that fill a prefix: the files that describe a library, and the copies."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from aitbuild import __version__
from aitbuild.engine.digests import Digests
from aitbuild.engine.step import Step, text_step
from aitbuild.formats import export_files
from aitbuild.formats.comparisons import tolerance_for
from aitbuild.formats.plan import Plan
from aitbuild.loader.elf import newest_versions
from aitbuild.pipeline import check_steps
from aitbuild.pipeline.job import Job, TargetJob
from aitbuild.pipeline.prefixes import Prefix
from aitbuild.support.files import data_folder, write_text
from aitbuild.toolchain.requirements import machine_requirements


def prefix_of(job: Job, part: TargetJob, digests: Digests) -> Prefix:
    return Prefix(job.folders, job.folders.prefix(part.target), digests)


def roles(job: Job) -> list[str]:
    """Of the files that the manifest asks for."""
    options = job.project.manifest.options
    found = [*dict.fromkeys(options.link), "runner", "header", "cmake", "pkgconfig", "reference", "verification"]
    if "static" in options.link:
        found.append("needs")
    if options.weights == "external":
        found.append("weights")
    if job.project.manifest.has_tables:
        found.append("answers")
    return [*found, "metadata"]


def steps(
    job: Job,
    part: TargetJob,
    plan: Plan,
    made: Mapping[str, Path],
    checks: Sequence[Step],
    code: dict[str, str],
    digests: Digests,
) -> Iterator[Step]:
    manifest, folder, target = job.project.manifest, job.folders.work_for(part.target), part.target.folder_name
    places = job.folders.published(part.target)
    sources = dict(made)
    for role, text in _package_files(job, part).items():
        yield text_step(sources.setdefault(role, folder / places[role].name), text, target)

    described = plan.metadata | {
        "tolerance": tolerance_for(plan.metadata["precision"], manifest.verify.tolerance),
        "requires": machine_requirements(part.target, part.toolchains[0]),
    }
    run = partial(_write_metadata, folder / "meta.json", described, made["shared"])
    facts = code | {"the plan": json.dumps(described)}
    yield Step(
        "source", "meta.json", (folder / "meta.json",), run, {"the library": made["shared"]}, facts, target=target
    )

    sources |= {
        "header": folder / "sources" / f"{manifest.name}.h",
        "metadata": folder / "meta.json",
        "reference": job.folders.checked / check_steps.PUBLISHED,
        "answers": job.folders.export / export_files.ANSWERS,
        "verification": folder / check_steps.RECORD,
    }
    after = (*made.values(), *(step.outputs[0] for step in checks))  # a failure leaves the last good prefix
    prefix = prefix_of(job, part, digests)
    for role in roles(job):
        source = sources[role]
        run = partial(prefix.publish, role, source)
        yield Step(
            "publish", places[role].name, (places[role],), run, {source.name: source}, after=after, target=target
        )


def _package_files(job: Job, part: TargetJob) -> dict[str, str]:
    """Filled in by hand, since a build with nothing to do should not pay for importing Jinja."""
    link = job.project.manifest.options.link
    vendors = (flag for flag in part.toolchains[0].runtime_libraries if not flag.startswith("-Wl"))
    flags = [*vendors, "-lstdc++", "-lm", "-ldl", "-lrt", "-pthread"]
    private = " ".join(flags)
    values = {
        "NAME": job.project.manifest.name,
        "VERSION": __version__,
        "KINDS": " ".join(sorted(set(link))),
        "PRIVATE": private,
        "PUBLIC": "" if "shared" in link else private,
    }
    files = {"cmake": "Config.cmake.in", "pkgconfig": "library.pc.in"}
    texts = {role: (data_folder("static") / "integration" / file).read_text() for role, file in files.items()}
    if "static" in link:  # a linker script, for build tools that must name the libraries before the target is known
        folders = "".join(f'SEARCH_DIR("{flag[2:]}")\n' for flag in flags if flag.startswith("-L"))
        texts["needs"] = f"{folders}INPUT({' '.join(flag for flag in flags if flag.startswith('-l'))} -lpthread)\n"
    return {role: re.sub(r"@(\w+)@", lambda match: values[match[1]], text) for role, text in texts.items()}


def _write_metadata(path: Path, described: dict[str, Any], library: Path) -> None:
    requires = described["requires"] | newest_versions(library)
    write_text(path, json.dumps(described | {"requires": requires}, indent=1) + "\n")
