"""The tasks on this CPU: whisper-base and t5-small beside CTranslate2, and what `generate` adds to a decoder's step.

python -m benchmarks.tasks [--cases t5 whisper decoder] [--sound FILE.wav] [--threads 2] [--folder FOLDER]

It needs ctranslate2, and for Whisper up to 30 s of speech at 16 kHz. Both sides search greedily, and in float32 must
give the same tokens. In int8 they may not, so each makes the same number.
"""

import argparse
import tempfile
import time
import wave
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import transformers
import yaml
from tabulate import tabulate

import aitbuild
from benchmarks.common import HAND_WRITTEN, interleaved_medians

T5, WHISPER, DECODER = "google-t5/t5-small", "openai/whisper-base", "HuggingFaceTB/SmolLM2-135M-Instruct"
SOURCE = (
    "translate English to German: The committee met on Tuesday to discuss the budget for the coming year, "
    "and decided that the new library should be built before the old school is repaired."
)
OPTIONS: dict[str, dict[str, Any]] = {
    "float32": {},
    "int8": {"quantize": {"weights": "int8", "activations": "int8", "tolerance": 0.5}},
}
ROUNDS, NEW_TOKENS = 7, 64
Row = tuple[str, int, float, float]  # the case, its tokens, our milliseconds and the other side's


def built(folder: Path, threads: int, **manifest: Any) -> aitbuild.Model:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "build.yaml").write_text(yaml.safe_dump({"name": "model", "target": "cpu"} | manifest, sort_keys=False))
    return aitbuild.load(aitbuild.build(folder / "build.yaml")[0].library, threads=threads)


def milliseconds(call: Callable[[], object]) -> float:
    time.sleep(0.25)  # until the other side's threads have stopped spinning
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1e3


def race(name: str, ours: Callable[[int], list[int]], theirs: Callable[[int], list[int]], is_exact: bool) -> Row:
    """Each side takes the most tokens to make."""
    count = min(len(ours(NEW_TOKENS)), len(theirs(NEW_TOKENS)))
    if is_exact and ours(count) != theirs(count):
        raise SystemExit(f"{name}: the two sides give other tokens: {ours(count)} and {theirs(count)}")
    timers = {side: partial(milliseconds, partial(call, count)) for side, call in (("ours", ours), ("theirs", theirs))}
    times = interleaved_medians(timers, ROUNDS)
    return name, count, times["ours"], times["theirs"]


def converted(name: str, folder: Path) -> str:
    import ctranslate2

    if not folder.exists():
        ctranslate2.converters.TransformersConverter(name).convert(str(folder))
    return str(folder)


def t5(precision: str, args: argparse.Namespace) -> Row:
    import ctranslate2

    task = {"model": {"huggingface": T5}, "task": "generate", "options": OPTIONS[precision]}
    model, tokenizer = (
        built(args.folder / f"t5-{precision}", args.threads, **task),
        transformers.AutoTokenizer.from_pretrained(T5),
    )
    peer = ctranslate2.Translator(converted(T5, args.folder / "t5"), compute_type=precision, intra_threads=args.threads)

    def ours(count: int) -> list[int]:
        model.reset()  # or the source would be reused
        return model.generate(SOURCE, count).tokens

    def theirs(count: int) -> list[int]:
        [result] = peer.translate_batch([[*tokenizer.tokenize(SOURCE), "</s>"]], beam_size=1, max_decoding_length=count)
        return list(tokenizer.convert_tokens_to_ids(result.hypotheses[0]))

    return race(f"t5-small, {precision}", ours, theirs, precision == "float32")


def whisper(precision: str, args: argparse.Namespace) -> Row:
    import ctranslate2

    task = {"model": {"huggingface": WHISPER}, "task": "transcribe", "options": OPTIONS[precision]}
    model, processor = (
        built(args.folder / f"whisper-{precision}", args.threads, **task),
        transformers.AutoProcessor.from_pretrained(WHISPER),
    )
    peer = ctranslate2.models.Whisper(
        converted(WHISPER, args.folder / "whisper"), compute_type=precision, intra_threads=args.threads
    )
    with wave.open(str(args.sound)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16).astype(np.float32) / 32768
    prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    # The peer has no front end of its own, so its features are not timed. Ours are.
    features = ctranslate2.StorageView.from_array(
        np.ascontiguousarray(processor(samples, sampling_rate=16000).input_features)
    )

    def theirs(count: int) -> list[int]:
        return list(peer.generate(features, [prompt], beam_size=1, max_length=2 * count)[0].sequences_ids[0])

    def ours(count: int) -> list[int]:
        return model.transcribe(samples, language="en", max_tokens=count).tokens

    return race(f"whisper-base, {precision}", ours, theirs, precision == "float32")


def decoder(args: argparse.Namespace) -> Iterator[Row]:
    """The other side is our own hand-written step, called with given tokens, so it chooses none."""
    options, task = {"quantize": "int8"}, {"kind": "generate", "context": 512}
    model = built(args.folder / "decoder", args.threads, model={"huggingface": DECODER}, task=task, options=options)
    manifest = yaml.safe_load((HAND_WRITTEN / "build.yaml").read_text()) | {"options": options}
    manifest["model"] = {
        "source": f"{HAND_WRITTEN}/model.py:Generator",
        "args": {"checkpoint": DECODER, "context": 512},
    }
    step, [first] = built(args.folder / "step", args.threads, **manifest), model.tokenize("Once")

    def steps(tokens: list[int]) -> list[Any]:
        step.reset()
        return [step(np.array([token])) for token in [first, *tokens[:-1]]]

    tokens = model.generate([first], 16).tokens
    if [logits.argmax() for logits in steps(tokens)] != tokens:
        raise SystemExit("the task and the step give other tokens")
    for name, sampling in (
        ("greedy", {}),
        ("top-k 50, top-p 0.9", {"temperature": 0.8, "top_k": 50, "top_p": 0.9, "seed": 1}),
    ):
        tokens = model.generate([first], NEW_TOKENS, **sampling).tokens
        calls = {"ours": partial(model.generate, [first], len(tokens), **sampling), "theirs": partial(steps, tokens)}
        times = interleaved_medians({side: partial(milliseconds, call) for side, call in calls.items()}, 3 * ROUNDS)
        yield f"SmolLM2-135M, int8, {name}", len(tokens), times["ours"], times["theirs"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--cases", nargs="+", choices=("t5", "whisper", "decoder"), default=["t5", "whisper", "decoder"]
    )
    parser.add_argument("--sound", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--folder", type=Path, help="in which to keep the builds for another run")
    args = parser.parse_args()
    if "whisper" in args.cases and not args.sound:
        parser.error("whisper needs --sound")
    with tempfile.TemporaryDirectory() as scratch:
        args.folder = (args.folder or Path(scratch)).absolute()
        rows = [case(x, args) for case in (t5, whisper) if case.__name__ in args.cases for x in OPTIONS]
        rows += decoder(args) if "decoder" in args.cases else ()
    headers = ("", "tokens", "ours, ms", "other, ms", "other / ours")
    print(tabulate([(*row, row[3] / row[2]) for row in rows], headers, floatfmt=("", "", ".1f", ".1f", ".2f")))


if __name__ == "__main__":
    main()
