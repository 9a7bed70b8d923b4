"""Our matmuls beside CUTLASS's on this machine's GPU: BERT's four, with a bias and ReLU, at 128 and at 4096 rows.

pip install -e '.[cutlass]'
python -m benchmarks.matmuls [--target cuda:sm_80]
"""

import argparse
import math
import tempfile
from pathlib import Path

import torch
import yaml
from tabulate import tabulate


class Stack(torch.nn.ModuleList):
    """It has enough layers that their weights do not stay in the cache."""

    def __init__(self) -> None:
        sizes = [(768, 2304), (768, 768), (768, 3072), (3072, 768)] * 12
        super().__init__(torch.nn.Linear(*pair, dtype=torch.float16) for pair in sizes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for layer in self:
            x = layer(x[:, : layer.in_features]).relu()
        return x


def main() -> None:
    from benchmarks import cases  # not at the top, since the export imports this file from another folder

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--target", default="cuda:sm_80")
    manifest = {
        "name": "net",
        "model": {"source": f"{Path(__file__).resolve()}:Stack"},
        "inputs": {"x": {"dtype": "float16", "shape": ["rows", 768]}},
        "dims": {"rows": {"max": 4096, "typical": [128, 4096]}},
        "target": parser.parse_args().target,
        "options": {"cutlass": True},
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "build.yaml").write_text(yaml.safe_dump(manifest))
        [rankings] = cases.run(Path(folder), "tune")["rankings"].values()
    rows = []
    for ranking in (x for x in rankings if x["kernel"].startswith("matmul")):
        timed = [
            ("cutlass" in x["parameters"]["unit"], x["seconds"] * 1e6) for x in ranking["candidates"] if x["seconds"]
        ]
        for failed in (x for x in ranking["candidates"] if x["failure"]):
            print(f"{failed['parameters']}: {failed['failure']}")
        own, theirs = (
            min((x for is_theirs, x in timed if is_theirs == side), default=math.nan) for side in (False, True)
        )
        rows.append((ranking["kernel"], ranking["bucket"], own, theirs, theirs / own))
    print(tabulate(rows, ("", "", "ours, us", "CUTLASS, us", "CUTLASS / ours"), floatfmt=".2f"))
    print(f"geometric mean: {math.prod(row[-1] for row in rows) ** (1 / len(rows)):.2f}")


if __name__ == "__main__":
    main()
