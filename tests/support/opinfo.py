"""PyTorch's own operator samples, in float32, through generated code.

python -m tests.support.opinfo [NAME...] runs every sample. With no name it rewrites docs/operator-table.md.
With --record FILE, an interrupted run goes on where it stopped, and a finished one only writes the page again.
"""

import argparse
import contextlib
import functools
import itertools
import json
import multiprocessing
import random
import re
import tempfile
import traceback
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import asdict, dataclass
from pathlib import Path
from unittest import mock

import safetensors.torch
import torch
from torch.utils import _pytree as pytree

import aitbuild
from aitbuild.frontend.model.drawing import drawing
from aitbuild.frontend.tensors import type_name
from aitbuild.frontend.trace import importer, refusals
from aitbuild.support.cores import available_cores
from tests.support.building import ROOT, Function, build, export, spec

TABLE = ROOT / "docs" / "operator-table.md"
PASSES, REFUSED, WRONG, CRASHES = "passes", "refused", "wrong", "crashes"
_SAMPLES_PER_MODEL = 40


@dataclass(frozen=True)
class Outcome:
    """What became of one sample."""

    verdict: str
    detail: str = ""


@functools.cache
def operators():
    from torch.testing._internal import common_methods_invocations as database  # takes seconds

    # It seeds PyTorch's generator before each random operator, only so that two calls can be compared.
    database.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)
    return {op.full_name: op for op in database.op_db if torch.float32 in op.supported_dtypes("cpu")}


def documented():
    """The supported operators, the partly supported ones with their counts of each verdict, and the refused ones."""
    _, supported, partly, refused = TABLE.read_text().split("\n## ")
    rows = re.findall(r"^\| `(\S+)` \| (\d+) of (\d+) ", partly, re.M)
    counts = {name: {PASSES: int(passing), REFUSED: int(total) - int(passing)} for name, passing, total in rows}
    return supported.split("`")[1::2], counts, refused.split("`")[1::2]


def verdicts(outcomes):
    return Counter(outcome.verdict for outcome in outcomes)


def check_operator(name, folder, target="cpu", most=None):
    """An outcome for each sample. With `most`, for a seeded choice of that many."""
    op = operators()[name]
    torch.manual_seed(0)
    outcomes = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        samples = [(x.input, x.args, x.kwargs) for x in op.sample_inputs("cpu", torch.float32)]
        samples = random.Random(name).sample(samples, min(most, len(samples))) if most else samples
        for first in range(0, len(samples), _SAMPLES_PER_MODEL):
            outcomes += _check_group(op, samples[first : first + _SAMPLES_PER_MODEL], folder, target)
    return outcomes


def _check_group(op, samples, folder, target):
    """Compiling is slow, so the samples share one model where they can."""

    def attempt(check, some):
        return _outcome_of(lambda: check(op, some, Path(tempfile.mkdtemp(dir=folder)), target))

    with mock.patch.object(importer, "report", wraps=refusals.report) as report:
        together = attempt(_build_and_compare, samples)
    if together.verdict == PASSES or len(samples) == 1:
        return [together] * len(samples)

    failed = _refused_samples(*report.call_args.args) if report.called else {}
    if not failed:  # the error names no sample, but an export of each, which compiles nothing, may find them
        alone = [attempt(_export_only, [sample]) for sample in samples]
        failed = {number: outcome for number, outcome in enumerate(alone) if outcome.verdict != PASSES}
    if not failed:
        return [attempt(_build_and_compare, [sample]) for sample in samples]

    others = [sample for number, sample in enumerate(samples) if number not in failed]
    of_others = iter(_check_group(op, others, folder, target) if others else [])
    return [failed[number] if number in failed else next(of_others) for number in range(len(samples))]


def _refused_samples(origins_by_reason):
    """Splits a model's refusal into one for each sample that it names, by the sample's number."""
    by_sample = defaultdict(dict)
    for reason, origins in origins_by_reason.items():
        for origin in origins:
            if origin.module.startswith("samples."):
                by_sample[int(origin.module.split(".")[1])][reason] = [origin]
    return {number: Outcome(REFUSED, refusals.report(own)) for number, own in by_sample.items()}


def _outcome_of(check):
    try:
        check()
    except aitbuild.Error as error:
        is_ours = str(error).startswith(("the model", "tracing the model", "running the model", "build.yaml"))
        return Outcome(REFUSED if is_ours else CRASHES, str(error))
    except AssertionError as error:
        return Outcome(WRONG if str(error).startswith("output") else CRASHES, traceback.format_exc())
    except Exception:
        return Outcome(CRASHES, traceback.format_exc())
    return Outcome(PASSES)


def _as_model(op, samples):
    """The samples' tensors are the inputs of one model, and everything else about them is fixed."""
    leaves, nesting = pytree.tree_flatten(samples)
    places = [number for number, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    if any(leaves[number].layout != torch.strided or leaves[number].is_complex() for number in places):
        raise aitbuild.Error("the model takes sparse or complex tensors, which a manifest cannot declare")
    inputs = [leaves[number].detach().clone(memory_format=torch.contiguous_format) for number in places]

    def call(_, first, args, kwargs):
        results = op.op(first, *args, **kwargs)
        return pytree.tree_map_only(
            torch.Tensor, lambda x: torch.view_as_real(x.resolve_conj()) if x.is_complex() else x, results
        )

    modules = torch.nn.ModuleList(Function(call) for _ in samples)

    def run(_, *tensors):
        given = dict(zip(places, tensors, strict=False))
        calls = pytree.tree_unflatten([given.get(number, leaf) for number, leaf in enumerate(leaves)], nesting)
        return pytree.tree_leaves([module(*arguments) for module, arguments in zip(modules, calls, strict=True)])

    model = Function(run)
    model.samples = modules  # so that a refusal's module path has the sample's number
    return model, inputs or [torch.zeros(1)]


def _through(step, op, model, inputs, folder, **keys):
    """`step` is `export` or `build`."""
    safetensors.torch.save_file({f"x{number}": x for number, x in enumerate(inputs)}, folder / "inputs.safetensors")
    specs = [spec(type_name(x.dtype), *x.shape) for x in inputs]
    with _memory_filled() if op.has_nondeterministic_output else contextlib.nullcontext():
        return step(folder, model, specs, verify={"inputs": "inputs.safetensors"}, **keys)


def _export_only(op, samples, folder, target):
    model, inputs = _as_model(op, samples)
    _through(export, op, model, inputs, folder, target=target)


def _build_and_compare(op, samples, folder, target):
    model, inputs = _as_model(op, samples)
    built = _through(build, op, model, inputs, folder, target=target, as_one_file=True)
    after = [x.clone() for x in inputs]
    with torch.no_grad(), drawing(model):  # so that eager has the library's draws
        expected = [x for x in model(*after) if x is not None]
    with built.session() as session:
        results = session.run(inputs)
    for number, (result, wanted) in enumerate(zip(results + inputs, expected + after, strict=True)):
        wanted = result.view(wanted.shape).to(wanted.dtype) if op.has_nondeterministic_output else wanted
        scale = float(wanted[wanted.isfinite()].double().abs().sum() / max(wanted.numel(), 1))
        tolerance = 1e-4 if wanted.dtype in (torch.float32, torch.float64) else 2e-2 * wanted.is_floating_point()
        close = {"rtol": tolerance, "atol": tolerance * (scale + 0.1), "equal_nan": True}
        torch.testing.assert_close(result, wanted, **close, msg=lambda text, n=number: f"output {n}: {text}")


@contextlib.contextmanager
def _memory_filled():
    """So that `empty` gives the same twice. Its values are not compared, only its shape and type."""
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def _check_in_folder(name, most):
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        return check_operator(name, Path(folder), most=most)


def _check_all(names, most, record):
    """Each worker is a process of its own, so that a signal ends one operator's run and no other's."""
    waiting = iter(names)

    def work():
        for name in waiting:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
                for current in itertools.chain([name], itertools.islice(waiting, 150)):
                    try:
                        outcomes = worker.submit(_check_in_folder, current, most).result()
                    except BrokenProcessPool:
                        outcomes = [Outcome(CRASHES, "the process died")]
                    _append(record, current, outcomes)
                    print(summary(current, outcomes), flush=True)
                    if any(outcome.verdict == CRASHES for outcome in outcomes):
                        break

    with ThreadPoolExecutor() as pool:
        for job in [pool.submit(work) for _ in range(available_cores())]:
            job.result()


def _append(record, name, outcomes):
    with record.open("a") as file:
        file.write(json.dumps({"operator": name, "outcomes": [asdict(x) for x in outcomes]}) + "\n")


def _read(record):
    rows = [json.loads(line) for line in record.read_text().splitlines()] if record.exists() else []
    return {row["operator"]: [Outcome(**x) for x in row["outcomes"]] for row in rows}


def summary(name, outcomes):
    failures = {x.detail for x in outcomes if x.verdict in (WRONG, CRASHES)}
    return "\n  ".join([f"{name}: {dict(verdicts(outcomes))}", *_reasons(outcomes), *failures])


def _reasons(outcomes):
    """Why samples are refused: a line for each operator that the errors list, or else an error's first line."""
    reasons = set()
    for first, *rest in (outcome.detail.splitlines() for outcome in outcomes if outcome.verdict == REFUSED):
        reasons.update([line.strip() for line in rest if line[2] != " "] if first.endswith("support:") else [first])
    return sorted(reasons)


_GROUPS = {
    "Random numbers": ("random numbers", "dropout that stays on", "seeds PyTorch"),
    "Complex or sparse inputs": ("complex",),
    "Shapes that depend on data": ("depends on the", "data-dependent", "has no bound", "as a Python number"),
    "No kernel": ("it has no kernel",),
    "Results that are not tensors": ("not a tensor", "returns no tensor"),
    "Not traceable by torch.export": ("tracing the model failed",),
    "Other arguments that are not supported": ("",),
}


_PAGE = """\
# Operator table

`python -m tests.support.opinfo` writes this page. It builds every float32 sample of torch {version}'s
OpInfo database for the CPU, and compares each element with eager's. A complex result goes through `view_as_real`, and
eager draws its random numbers from the library's generator. A sample either passes or is refused when it is
built. None gives a wrong result.

| Section | Operators | Samples that pass | Samples refused |
|---|---|---|---|
{totals}

## Supported

Every sample passes.

{supported}

## Partly supported

The arguments decide whether these build. The counts include corner cases, such as an empty matrix or a dropout rate
of zero, so see whether the reason applies to your call.

| Operator | Samples that pass | Why the others are refused |
|---|---|---|
{partly}

## Refused

No sample passes.

| Reason | Count | Operators |
|---|---|---|
{refused}
"""


def _page(outcomes):
    """`outcomes` has a list for each operator."""
    supported = [name for name, own in outcomes.items() if not verdicts(own)[REFUSED]]
    refused = [name for name, own in outcomes.items() if name not in supported and not verdicts(own)[PASSES]]
    partly = [name for name in outcomes if name not in supported and name not in refused]

    def total(link, names):
        counts = verdicts(outcome for name in names for outcome in outcomes[name])
        return _row(link, len(names), f"{counts[PASSES]:,}", f"{counts[REFUSED]:,}")

    totals = [
        total("[Supported](#supported)", supported),
        total("[Partly supported](#partly-supported)", partly),
        total("[Refused](#refused)", refused),
    ]
    groups = {title: [name for name in refused if _group(outcomes[name]) == title] for title in _GROUPS}
    return _PAGE.format(
        version=torch.__version__.split("+")[0],
        totals="\n".join(totals),
        supported=_listed(supported),
        partly="\n".join(_partly_supported_row(name, outcomes[name]) for name in partly),
        refused="\n".join(_row(title, len(names), _listed(names)) for title, names in groups.items() if names),
    )


def _group(outcomes):
    reasons = "\n".join(_reasons(outcomes))
    return next(title for title, signs in _GROUPS.items() if any(sign in reasons for sign in signs))


def _partly_supported_row(name, outcomes):
    reasons = dict.fromkeys(_briefly(reason) for reason in _reasons(outcomes))
    return _row(f"`{name}`", f"{verdicts(outcomes)[PASSES]} of {len(outcomes)}", "; ".join(reasons))


def _briefly(reason):
    """Without the advice that follows a semicolon, and without the text of torch.export's own errors."""
    if reason.startswith("tracing the model failed"):
        return "`torch.export` cannot trace them"
    return re.sub(r"^(\S+): ", r"`\1`: ", reason.split(";")[0])


def _listed(names):
    return ", ".join(f"`{name}`" for name in names)


def _row(*cells):
    return f"| {' | '.join(map(str, cells))} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    either = parser.add_mutually_exclusive_group()  # a record has all of an operator's samples
    either.add_argument("--samples", type=int, help="a seeded choice of this many for each operator")
    either.add_argument("--record", type=Path, help="a file that keeps the outcomes; operators in it are not run again")
    args = parser.parse_args()
    names = args.names or list(operators())
    with tempfile.TemporaryDirectory() as folder:
        record = args.record or Path(folder) / "outcomes.jsonl"
        done = _read(record)
        _check_all([name for name in names if name not in done], args.samples, record)
        outcomes = {name: x for name, x in sorted(_read(record).items()) if name in names}
    counts = verdicts(outcome for own in outcomes.values() for outcome in own)
    print(dict(counts))
    if counts[WRONG] or counts[CRASHES]:
        raise SystemExit(1)
    if not args.names and not args.samples:
        TABLE.write_text(_page(outcomes))


if __name__ == "__main__":
    main()
