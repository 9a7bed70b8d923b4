"""The steps that fill a prefix: the files that describe a library, and the copies."""

import json
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from aitbuild import __version__
from aitbuild.engine import check_steps
from aitbuild.engine.job import Job, TargetJob
from aitbuild.engine.requirements import machine_requirements
from aitbuild.engine.step import Step, text_step
from aitbuild.files import data_folder, replacing, write_text
from aitbuild.loader.elf import newest_versions
from aitbuild.measure.report import tolerance_for
from aitbuild.plan import Plan


def steps(
    job: Job, part: TargetJob, plan: Plan, made: Mapping[str, Path], checks: Sequence[Step], code: dict[str, str]
) -> Iterator[Step]:
    manifest, folder, target = job.project.manifest, job.folders.work_for(part.target), part.target.folder_name
    places = job.folders.published(part.target)
    sources = {role: path for role, path in made.items() if role != "shared" or role in manifest.options.link}
    for role, text in _package_files(job, part).items():
        yield text_step(sources.setdefault(role, folder / places[role].name), text, target)

    described = plan.metadata | {
        "tolerance": tolerance_for(plan.metadata["precision"], manifest.verify.tolerance),
        "requires": machine_requirements(part),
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
        "verification": folder / check_steps.RECORD,
    }
    after = (*made.values(), *(step.outputs[0] for step in checks))  # a failure leaves the last good prefix
    for role, source in sources.items():
        run = partial(_publish, source, places[role], is_program=role in ("shared", "runner"))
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


def _publish(source: Path, destination: Path, is_program: bool) -> None:
    """By renaming, so that a process that has the old file open keeps it."""
    with replacing(destination) as temporary:
        shutil.copyfile(source, temporary)
        if is_program:
            shutil.copymode(source, temporary)
