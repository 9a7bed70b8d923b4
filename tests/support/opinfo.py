"""PyTorch's own operator samples, in float32, through generated code.

python -m tests.support.opinfo [NAME...] runs every sample. With no name it rewrites docs/operator-table.md.
"""

import argparse
import contextlib
import functools
import itertools
import multiprocessing
import random
import tempfile
import traceback
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from torch.utils import _pytree as pytree

import aitbuild
from aitbuild.frontend.tensors import type_name
from aitbuild.support.cores import available_cores
from tests.support.building import ROOT, Function, build, spec

TABLE = ROOT / "docs" / "operator-table.md"
PASSES, REFUSED, WRONG, CRASHES = "passes", "refused", "wrong", "crashes"
_SAMPLES_PER_MODEL = 40


@dataclass(frozen=True)
class Outcome:
    verdict: str
    samples: int
    detail: str = ""


@functools.cache
def operators():
    from torch.testing._internal.common_methods_invocations import op_db  # takes seconds

    return {op.full_name: op for op in op_db if torch.float32 in op.supported_dtypes("cpu")}


def documented():
    """The operators that the table lists as passing, and as refused."""
    return [section.split("`")[1::2] for section in TABLE.read_text().split("\n## ")[1:]]


def check_operator(name, folder, target="cpu", most=None):
    """With `most`, a seeded choice of that many samples."""
    op = operators()[name]
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        samples = [(x.input, x.args, x.kwargs) for x in op.sample_inputs("cpu", torch.float32)]
        samples = random.Random(name).sample(samples, min(most, len(samples))) if most else samples
        try:
            for first in range(0, len(samples), _SAMPLES_PER_MODEL):
                _check_together(op, samples[first : first + _SAMPLES_PER_MODEL], folder / str(first), target)
        except aitbuild.Error as error:
            is_ours = str(error).startswith(("the model", "tracing the model", "running the model", "build.yaml"))
            return Outcome(REFUSED if is_ours else CRASHES, len(samples), str(error))
        except AssertionError as error:
            return Outcome(WRONG if str(error).startswith("output") else CRASHES, len(samples), traceback.format_exc())
        except Exception:
            return Outcome(CRASHES, len(samples), traceback.format_exc())
    return Outcome(PASSES, len(samples))


def _check_together(op, samples, folder, target):
    """The samples' tensors are the inputs of one model, and everything else about them is fixed."""
    leaves, nesting = pytree.tree_flatten(samples)
    places = [number for number, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    if any(leaves[number].layout != torch.strided or leaves[number].is_complex() for number in places):
        raise aitbuild.Error("the model takes sparse or complex tensors, which a manifest cannot declare")
    inputs = [leaves[number].detach().clone(memory_format=torch.contiguous_format) for number in places]
    inputs = inputs or [torch.zeros(1)]

    def run(_, *tensors):
        given = dict(zip(places, tensors, strict=False))
        calls = pytree.tree_unflatten([given.get(number, leaf) for number, leaf in enumerate(leaves)], nesting)
        return pytree.tree_leaves([op.op(first, *args, **kwargs) for first, args, kwargs in calls])

    folder.mkdir(parents=True)
    safetensors.torch.save_file({f"x{number}": x for number, x in enumerate(inputs)}, folder / "inputs.safetensors")
    specs = [spec(type_name(x.dtype), *x.shape) for x in inputs]
    with _memory_filled() if op.has_nondeterministic_output else contextlib.nullcontext():
        built = build(
            folder, Function(run), specs, None, target, as_one_file=True, verify={"inputs": "inputs.safetensors"}
        )
    after = [x.clone() for x in inputs]
    with torch.no_grad():
        expected = [x for x in run(None, *after) if x is not None]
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


def _check_all(names, most):
    """Each worker is a process of its own, so that a signal ends one operator's run and no other's."""
    waiting, outcomes = iter(names), {}

    def work():
        for name in waiting:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
                for current in itertools.chain([name], itertools.islice(waiting, 150)):
                    try:
                        outcome = outcomes[current] = worker.submit(_check_in_folder, current, most).result()
                    except BrokenProcessPool:
                        outcome = outcomes[current] = Outcome(CRASHES, 0, "the process died")
                    detail = _reason(outcome) if outcome.verdict == REFUSED else outcome.detail
                    print(f"{outcome.verdict} {current} ({outcome.samples}) {detail}", flush=True)
                    if outcome.verdict == CRASHES:
                        break

    with ThreadPoolExecutor() as pool:
        for job in [pool.submit(work) for _ in range(available_cores())]:
            job.result()
    return dict(sorted(outcomes.items()))


def _reason(outcome):
    first, *rest = outcome.detail.splitlines()
    return "; ".join(line.strip() for line in rest if line[2] != " ") if first.endswith("support:") else first[:200]


_GROUPS = {
    "Random numbers": ("random numbers", "dropout that stays on"),
    "Complex numbers and Fourier transforms": ("complex", "Fourier"),
    "Shapes that depend on data": ("depends on the", "data-dependent"),
    "No kernel": ("it has no kernel",),
    "Results that are not tensors": ("not a tensor", "returns no tensor"),
    "Not traceable by torch.export": ("tracing the model failed",),
    "Other arguments that are not supported": ("",),
}


def _table(outcomes):
    def listed(names):
        return ", ".join(f"`{name}`" for name in names)

    passing = {name: x.samples for name, x in outcomes.items() if x.verdict == PASSES}
    groups = {title: [] for title in _GROUPS}
    for name, outcome in outcomes.items():
        if outcome.verdict == REFUSED:
            groups[next(t for t, signs in _GROUPS.items() if any(x in _reason(outcome) for x in signs))].append(name)
    rows = "".join(f"| {title} | {len(names)} | {listed(names)} |\n" for title, names in groups.items() if names)
    return (
        f"# Operator table\n\n`python -m tests.support.opinfo` writes this page. It builds every float32 sample of "
        f"torch {torch.__version__.split('+')[0]}'s\nOpInfo database for the CPU, and compares each element with "
        f"eager's. Of {len(outcomes)} operators, {len(passing)} pass on all their\n{sum(passing.values()):,} samples, "
        f"and the rest are refused on at least one. None gives a wrong result.\n\n"
        f"## Pass\n\n{listed(passing)}\n\n## Refused\n\n| Reason | Count | Operators |\n|---|---|---|\n{rows}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--samples", type=int, help="a seeded choice of this many for each operator")
    args = parser.parse_args()
    outcomes = _check_all(args.names or list(operators()), args.samples)
    counts = Counter(outcome.verdict for outcome in outcomes.values())
    print(dict(counts))
    if counts[WRONG] or counts[CRASHES]:
        raise SystemExit(1)
    if not args.names and not args.samples:
        TABLE.write_text(_table(outcomes))


if __name__ == "__main__":
    main()
