"""The models of examples/zoo in float16 on this machine's GPU, beside eager PyTorch. Both run in a CUDA graph.

python -m benchmarks.zoo [--cases bilstm recommender]

Each has seeded weights and its dynamic dims, is untuned, and is timed at the last of the sizes that the tests try.
"""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch
from tabulate import tabulate

import aitbuild
from aitbuild.frontend.model.calling import flat_models
from aitbuild.frontend.model.loading import load_model
from aitbuild.pipeline.settings import Settings
from benchmarks.common import interleaved_medians, require_close
from benchmarks.gpu_timing import captured, milliseconds
from tests.support import zoo

ROUNDS, TOLERANCE = 3, 2e-2


@torch.no_grad()
def measure(name: str, settings: Settings, library: Path) -> tuple[object, ...]:
    project, sizes = settings.read_project(), zoo.ZOO[name].sizes[-1]
    [model] = flat_models(load_model(project), project)
    given = zoo.inputs_for(model.declared, dict(zip(project.manifest.dims, sizes, strict=True)))
    expected, inputs, loaded = model(*given)[0], [x.cuda() for x in given], aitbuild.load(library)
    calls = {"aitbuild": captured(lambda *values: loaded.run_flat(list(values)), inputs)}
    for encoder in (x for x in model.modules() if isinstance(x, torch.nn.TransformerEncoder)):
        encoder.use_nested_tensor = False  # which zeroes the padding, but waits for the GPU, as no graph can
    with torch.device("cuda"):
        calls["eager"] = captured(model.cuda().half(), [x.half() if x.is_floating_point() else x for x in inputs])
    require_close(name, calls["aitbuild"]()[0].float().cpu(), expected, TOLERANCE)
    times = interleaved_medians({key: partial(milliseconds, call) for key, call in calls.items()}, ROUNDS)
    return name, "x".join(map(str, sizes)), times["aitbuild"], times["eager"], times["eager"] / times["aitbuild"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=zoo.ZOO, default=list(zoo.ZOO))
    names = parser.parse_args().cases
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(len(names)) as threads:
        settings = [zoo.settings_for(x, Path(scratch, x), "cuda", "seeded", "float16", TOLERANCE) for x in names]
        rows = list(map(measure, names, settings, list(threads.map(zoo.build_as_users_do, settings))))
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    print(tabulate(rows, ("", "dims", "ms", "eager, ms", "eager / aitbuild"), floatfmt=("", "", ".3f", ".3f", ".2f")))


if __name__ == "__main__":
    main()
