"""SmolLM2-135M on this CPU at 16, 8 and 4 bits, beside llama.cpp: tokens a second, size and perplexity.

python -m benchmarks.generation --llama-cpp FOLDER --text FILE [--threads 2] [--folder FOLDER]

The first folder is llama.cpp's source, compiled for this machine in its build/. Its converter needs gguf and
sentencepiece. llama-bench times the peer, with and without flash attention, and the better of the two counts.
Perplexity follows llama-perplexity: the second half of each window of 512 tokens is scored.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import transformers
import yaml
from tabulate import tabulate

import aitbuild
from benchmarks import cases
from benchmarks.common import HAND_WRITTEN

CHECKPOINT = "HuggingFaceTB/SmolLM2-135M"
PROMPT, TOKENS, WINDOW, ROUNDS = 128, 64, 512, 7
# Our options, and the peer's format.
FORMATS: dict[str, tuple[dict[str, Any], str]] = {
    "float16": ({"precision": "float16"}, "F16"),
    "int8": ({"quantize": "int8"}, "Q8_0"),
    "int8, int8 activations": ({"quantize": {"weights": "int8", "activations": "int8"}}, "Q8_0"),
    "int4": ({"quantize": "int4"}, "Q4_0"),
    "int4, int8 activations": ({"quantize": {"weights": "int4", "activations": "int8"}}, "Q4_0"),
}
Rates = tuple[float, float]  # tokens a second: generating, and reading a prompt


class Ours:
    def __init__(self, options: dict[str, Any], folder: Path, threads: int) -> None:
        manifest = yaml.safe_load((HAND_WRITTEN / "build.yaml").read_text()) | {
            "options": options,
            "target": "cpu",
        }
        manifest["model"] = {"source": f"{HAND_WRITTEN}/model.py:Generator", "args": {"context": WINDOW}}
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "build.yaml").write_text(yaml.safe_dump(manifest, sort_keys=False))
        self.model = aitbuild.load(cases.run(folder, "build")["artifacts"][0]["library"], threads=threads)
        self.megabytes = self.model.metadata["weight_bytes"] / 1e6

    def rates(self) -> Rates:
        tokens = np.random.default_rng(0).integers(0, 49152, PROMPT)
        self._seconds([tokens[:1]])  # llama-bench warms up too
        return TOKENS / self._seconds(np.split(tokens[:TOKENS], TOKENS)), PROMPT / self._seconds([tokens])

    def perplexity(self, tokens: np.ndarray, windows: int) -> float:
        losses = []
        for window in tokens[: windows * WINDOW].reshape(-1, WINDOW):
            self.model.reset()
            for part in np.split(window[: WINDOW // 2], WINDOW // 2 // PROMPT):
                self.model(part)
            for position in range(WINDOW // 2, WINDOW - 1):
                logits = np.asarray(self.model(window[position : position + 1]), np.float64)
                losses.append(np.logaddexp.reduce(logits) - logits[window[position + 1]])
        return float(np.exp(np.mean(losses)))

    def _seconds(self, calls: list[np.ndarray]) -> float:
        self.model.reset()
        start = time.perf_counter()
        for tokens in calls:
            self.model(tokens)
        return time.perf_counter() - start


class Peer:
    def __init__(self, kind: str, source: Path, folder: Path, threads: int) -> None:
        self._programs, self._threads, self._file = source / "build/bin", str(threads), folder / f"{kind}.gguf"
        if not (halves := folder / "F16.gguf").exists():
            checkpoint = huggingface_hub.snapshot_download(
                CHECKPOINT, allow_patterns=["*.json", "*.txt", "*.safetensors"]
            )
            _output(
                sys.executable, source / "convert_hf_to_gguf.py", checkpoint, "--outtype", "f16", "--outfile", halves
            )
        if not self._file.exists():
            _output(self._programs / "llama-quantize", halves, self._file, kind)
        self.megabytes = self._bench()[0]["model_size"] / 1e6

    def rates(self) -> Rates:
        rows = self._bench()
        return max(x["avg_ts"] for x in rows if x["n_gen"]), max(x["avg_ts"] for x in rows if x["n_prompt"])

    def perplexity(self, text: Path, windows: int) -> float:
        options = ("-m", self._file, "-f", text, "-c", WINDOW, "--chunks", windows, "-t", self._threads)
        command = list(map(str, (self._programs / "llama-perplexity", *options)))
        printed = subprocess.run(
            command, check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ).stdout
        return float(re.findall(r"Final estimate: PPL = ([\d.]+)", printed)[0])

    def _bench(self) -> list[dict[str, Any]]:
        options = (
            "-m",
            self._file,
            "-t",
            self._threads,
            "-p",
            PROMPT,
            "-n",
            TOKENS,
            "-fa",
            "0,1",
            "-r",
            1,
            "-o",
            "json",
        )
        rows: list[dict[str, Any]] = json.loads(_output(self._programs / "llama-bench", *options))
        return rows


def _output(*words: object) -> str:
    return subprocess.run(list(map(str, words)), check=True, capture_output=True, text=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--llama-cpp", type=Path, required=True)
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--windows", type=int, default=24, help="of the text, for the perplexity")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--folder", type=Path, help="in which to keep the builds for another run")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.folder or Path(scratch)).absolute()
        ours = {name: Ours(x, folder / re.sub(r"\W+", "-", name), args.threads) for name, (x, _) in FORMATS.items()}
        peers = {kind: Peer(kind, args.llama_cpp, folder, args.threads) for kind in ("F16", "Q8_0", "Q4_0")}
        (text := folder / "text.txt").write_text(args.text.read_text())  # with plain ends of lines
        tokens = np.array(transformers.AutoTokenizer.from_pretrained(CHECKPOINT)(text.read_text()).input_ids)
        perplexities = {name: x.perplexity(tokens, args.windows) for name, x in ours.items()}
        perplexities |= {kind: x.perplexity(text, args.windows) for kind, x in peers.items()}
        if not abs(perplexities["float16"] / perplexities["F16"] - 1) < 2e-3:
            raise SystemExit(f"the two disagree at 16 bits: {perplexities}")
        contenders: dict[str, Ours | Peer] = {**ours, **peers}
        rounds = [{name: x.rates() for name, x in contenders.items()} for _ in range(ROUNDS)]
    rates = {name: [statistics.median(x[name][part] for x in rounds) for part in (0, 1)] for name in contenders}
    rows = []
    for name, contender in contenders.items():
        ratios = (
            [own / other for own, other in zip(rates[name], rates[FORMATS[name][1]], strict=True)]
            if name in ours
            else []
        )
        rows.append(
            (
                name if name in ours else f"llama.cpp {name}",
                contender.megabytes,
                perplexities[name],
                *rates[name],
                *ratios,
            )
        )
    headers = ("", "MB", "perplexity", "generating", "reading", "generating / peer", "reading / peer")
    print(tabulate(rows, headers, floatfmt=("", ".1f", ".3f", ".0f", ".0f", ".2f", ".2f")))


if __name__ == "__main__":
    main()
