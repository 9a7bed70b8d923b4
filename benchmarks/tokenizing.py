"""Real tokenizers beside the `tokenizers` package, both called from Python on one thread.

python -m benchmarks.tokenizing --text FILE
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import transformers
from tabulate import tabulate

from benchmarks.common import interleaved_medians
from benchmarks.tasks import built

NAMES = (
    *("sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-multilingual-cased"),
    *(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "FacebookAI/roberta-base",
        "google-t5/t5-small",
        "FacebookAI/xlm-roberta-base",
    ),
)


def seconds(call: Callable[[Any], object], items: Sequence[Any]) -> float:
    start = time.perf_counter()
    for item in items:
        call(item)
    return time.perf_counter() - start


def measure(name: str, text: str, folder: Path) -> list[object]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.save_pretrained(folder)
    inputs = {"x": {"dtype": "float32", "shape": [1]}}
    model, peer = (
        built(folder, 1, model={"source": "torch.nn:ReLU"}, inputs=inputs, tokenizer="."),
        tokenizer.backend_tokenizer,
    )
    peer.no_padding()
    peer.no_truncation()

    def encode(part: str) -> list[int]:
        return list(peer.encode_batch_fast([part])[0].ids)  # its quickest way, which finds no offsets

    paragraphs = [part for part in text.split("\n\n") if part]
    ids, unbroken = list(map(encode, paragraphs)), ("".join(filter(str.isalpha, text)) * 99)[: 1 << 20]
    if list(map(model.tokenize, [*paragraphs, unbroken])) != [*ids, encode(unbroken)]:
        raise SystemExit(f"{name} gives other ids")
    row: list[object] = [name]
    for ours, theirs, items, size in (
        (model.tokenize, encode, paragraphs, len(text.encode())),
        (model.detokenize, peer.decode, ids, len(text.encode())),
        (model.tokenize, encode, [unbroken], len(unbroken.encode())),
    ):
        times = interleaved_medians(
            {"ours": partial(seconds, ours, items), "theirs": partial(seconds, theirs, items)}, 3
        )
        row += [size / times["ours"] / 1e6, times["theirs"] / times["ours"]]
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--text", type=Path, required=True)
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    text = parser.parse_args().text.read_text()
    with tempfile.TemporaryDirectory() as folder:
        rows = [measure(name, text, Path(folder, str(number))) for number, name in enumerate(NAMES)]
    headers = [
        word for what in ("encoding", "decoding", "a megabyte-long word") for word in (f"{what}, MB/s", "over peer")
    ]
    print(tabulate(rows, ("", *headers), floatfmt=".1f"))


if __name__ == "__main__":
    main()
