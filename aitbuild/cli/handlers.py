"""Each command: it calls the engine, prints the result, and returns that for --json.

Most import what they need themselves, so that a build with nothing to do stays quick.
"""

import json
import os
import shlex
from argparse import Namespace
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from aitbuild.cli.depfiles import stamping, write_depfile
from aitbuild.cli.display import Display, describe, describe_weights
from aitbuild.commands import build, clean, verify
from aitbuild.formats.loading_report import quoted
from aitbuild.manifest.schema import Manifest
from aitbuild.pipeline.settings import Settings
from aitbuild.support.errors import UsageError
from aitbuild.support.files import data_folder, file_errors, write_text

Result = dict[str, Any]


def _settings(args: Namespace) -> Settings:
    if args.manifest == Path("build.yaml") and not args.manifest.exists():
        raise UsageError("there is no build.yaml here; name a manifest, or write one with `aitbuild init MODEL`")
    if args.manifest.suffix in (".py", ".pt2", ".pt", ".pth", ".safetensors"):
        raise UsageError(f"{args.manifest} is no manifest; `aitbuild init` writes one for a model")
    switches = (not args.no_cache, args.set, not args.no_verify, args.prefix, args.locked)
    return Settings(args.manifest, args.target, args.jobs, args.build_dir, args.cache_dir, *switches)


def _shown(path: Path) -> str:
    return min(str(path), os.path.relpath(path), key=len)


def _build(args: Namespace, display: Display) -> Result:
    if args.dry_run:
        pending = build.dry_run(_settings(args))
        display.result("\n".join(describe(run, args.explain) for run in pending) or "nothing to do")
        return {"steps": list(map(asdict, pending))}
    with file_errors(), stamping(args.stamp):
        outcome = build.run_build(_settings(args), display)
        if args.depfile:
            libraries = [spell(artifact.library) for artifact in outcome.artifacts for spell in (str, os.path.relpath)]
            sources = [args.manifest.absolute(), *outcome.sources()]
            write_depfile(args.depfile, [args.stamp] if args.stamp else libraries, sources)
    return _built(outcome, display)


def _built(outcome: build.Outcome, display: Display) -> Result:
    display.result(describe_weights(outcome.artifacts[0].checkpoints, outcome.artifacts[0].random_weights))
    if quantisation := outcome.artifacts[0].quantisation:
        display.result(str(quantisation))
    for artifact in outcome.artifacts:
        state = "built" if any(run.kind == "publish" for run in artifact.steps) else "up to date"
        display.result(f"{state}: {_shown(artifact.library)}")
    artifacts = [{key: value for key, value in asdict(x).items() if key != "steps"} for x in outcome.artifacts]
    return {"artifacts": artifacts, "steps": list(map(asdict, outcome.steps))}


def _verify(args: Namespace, display: Display) -> Result:
    results = verify.verify(_settings(args), args.full, verify.Remote(args.via, args.runner, args.timeout), display)
    return {"verification": {target: list(map(asdict, rows)) for target, rows in results.items()}}


def _clean(args: Namespace, display: Display) -> Result:
    removed = clean.clean(_settings(args), display)
    display.result("\n".join(f"removed {path}" for path in removed) or "nothing to remove")
    return {"removed": removed}


def _tune(args: Namespace, display: Display) -> Result:
    from aitbuild.cli.measurements import ranking_text
    from aitbuild.commands.tune import tune
    from aitbuild.pipeline.probe_steps import Device

    settings = _settings(args)
    tuned = tune(settings, Device(args.via, args.threads, args.timeout), args.budget, display)
    rankings = [(target, ranking) for target, same in tuned.rankings.items() for ranking in same]
    timed = sum(ranking.timed for _, ranking in rankings)
    display.result("\n".join(["", *(ranking_text(*pair) for pair in rankings)]))
    display.result(f"{_shown(tuned.lock)}: {len(rankings)} entries tuned, {timed} candidates timed")
    if tuned.postponed:
        display.result(f"the budget ended before {tuned.postponed} more; run this again to go on")
    by_target = {target: list(map(asdict, same)) for target, same in tuned.rankings.items()}
    found = {"lock": tuned.lock, "rankings": by_target, "timed": timed, "postponed": tuned.postponed}
    return found | _built(build.run_build(settings, display), display)


def _bench(args: Namespace, display: Display) -> Result:
    from aitbuild.cli.measurements import race_text
    from aitbuild.commands.bench import bench

    races = bench(_settings(args), args.threads, args.function, args.dims, args.calls, display)
    display.result("\n".join(map(race_text, races)))
    return {"latencies": list(map(asdict, races))}


def _profile(args: Namespace, display: Display) -> Result:
    from aitbuild.cli.measurements import profile_text
    from aitbuild.commands.profile import profile
    from aitbuild.pipeline.probe_steps import Device

    device = Device(args.via, args.threads)
    profiles, trace = profile(_settings(args), device, args.function, args.dims, args.trace, display)
    display.result("\n".join(["", *map(profile_text, profiles), f"trace, for Perfetto: {_shown(trace)}"]))
    return {"profiles": list(map(asdict, profiles)), "trace": trace}


def _accuracy(args: Namespace, display: Display) -> Result:
    from aitbuild.cli.measurements import accuracy_text
    from aitbuild.commands.accuracy import TextOptions, accuracy

    text = TextOptions(args.text, args.tokenizer, args.tokens, args.window, args.function) if args.text else None
    found = accuracy(_settings(args), args.via, text, display)
    display.result(f"\n{accuracy_text(found)}")
    return asdict(found)


def _diagnose(args: Namespace, display: Display) -> Result:
    from aitbuild.cli.measurements import finding_text
    from aitbuild.commands.diagnose import find_first_fault

    finding = find_first_fault(_settings(args), args.via, display)
    display.result(f"\n{finding_text(finding)}")
    return {"ok": finding is None, "finding": finding and asdict(finding)}


def _inspect(args: Namespace, display: Display) -> Result:
    from aitbuild.cli import inspection
    from aitbuild.commands.inspect import inspect

    settings = _settings(args)
    found = inspect(settings, display)
    if args.html is None:
        display.result(inspection.as_text(found))
        return asdict(found)
    page = Path(args.html or settings.folders(settings.read_project()).build / f"{found.metadata['name']}.html")
    with file_errors():
        write_text(page, inspection.as_page(found))
    display.result(f"wrote {_shown(page)}")
    return asdict(found) | {"page": page}


def _init(args: Namespace, display: Display) -> Result:
    from aitbuild.commands.init import write_manifest

    draft = write_manifest(args.model, args.output, args.set, args.force, not args.no_task)
    if draft.printed:
        display.note(quoted(draft.printed))
    display.result(f"wrote {args.output}:\n\n{args.output.read_text()}")
    command = "aitbuild" if args.output == Path("build.yaml") else shlex.join(["aitbuild", str(args.output)])
    if draft.failure:
        display.result(f"The inputs could not be worked out; {draft.failure}")
        display.result(f"Mend them, or wrap a model that takes more than tensors in a module. Then run: {command}")
    else:
        display.result(f"{'Now' if draft.task else 'Check the inputs and dims, and then'} run: {command}")
    return {"manifest": args.output, "is_complete": not draft.failure}


def _doctor(args: Namespace, display: Display) -> Result:
    from tabulate import tabulate

    from aitbuild.commands.doctor import examine

    checkup = examine()
    rows = [
        (x.name, "no" if x.cannot_build else "yes", f"no: {x.cannot_run}" if x.cannot_run else "yes")
        for x in checkup.targets
    ]
    display.result(tabulate(checkup.found.items(), tablefmt="plain", disable_numparse=True))
    display.result(
        f"\n{tabulate(rows, ('target', 'builds', 'runs here'))}\n\nauto is {checkup.auto or 'undefined here'}"
    )
    if checkup.missing:
        display.result("\n  ".join(["\nMissing:", *checkup.missing]))
    return asdict(checkup)


def _schema(args: Namespace, display: Display) -> Result:
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **Manifest.model_json_schema()}
    display.result(json.dumps(schema, indent=1))
    return {}


def _paths(args: Namespace, display: Display) -> Result:
    paths = {
        "make": data_folder("static") / "integration/aitbuild.mk",
        "cmake": data_folder("static") / "integration/aitbuild.cmake",
        "scons": data_folder("site_scons") / "site_tools",
    }
    display.result(str(paths[args.tool]) if args.tool else "\n".join(f"{tool}: {x}" for tool, x in paths.items()))
    return {}


COMMANDS: dict[str, Callable[[Namespace, Display], Result]] = {
    "build": _build,
    "verify": _verify,
    "clean": _clean,
    "tune": _tune,
    "bench": _bench,
    "profile": _profile,
    "accuracy": _accuracy,
    "diagnose": _diagnose,
    "inspect": _inspect,
    "init": _init,
    "doctor": _doctor,
    "schema": _schema,
    "paths": _paths,
}
