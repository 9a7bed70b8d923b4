"""Tiny seeded checkpoints of many families, built for a task and compared with transformers."""

import wave
from types import SimpleNamespace

import numpy as np
import torch
import transformers
import yaml

import aitbuild
from aitbuild.formats.answers import hummed_sound
from aitbuild.pipeline.settings import Settings
from tests.support import emulating, tokenizing
from tests.support.building import export_named_model, finish
from tests.support.tools import compile_example

VOCABULARY = 432  # more than the tokenizer has, as in a padded table
_SIZES = {"vocab_size": VOCABULARY, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
_SIZES |= {"max_position_embeddings": 128, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
_GROUPED = _SIZES | {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}
_UNTIED = _GROUPED | {"tie_word_embeddings": False}  # or large embeddings would make each token follow itself
_WINDOWS = {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
_TWO_STACKS = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 48, "decoder_ffn_dim": 48}
_TWO_STACKS |= {"vocab_size": VOCABULARY, "encoder_attention_heads": 4, "decoder_attention_heads": 4}

DECODERS = {
    "llama": _GROUPED,
    "mistral": _GROUPED | {"sliding_window": 6},
    "qwen2": _GROUPED,
    "qwen3": _GROUPED,
    "gemma2": _UNTIED | _WINDOWS | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 4.0},
    "gemma3_text": _UNTIED | _WINDOWS,
    "phi3": _GROUPED,
    "phi": _GROUPED,
    "olmo2": _GROUPED,
    "granite": _GROUPED,
    "starcoder2": _GROUPED | {"sliding_window": 6},
    "gpt2": _SIZES,
    "gpt_neox": _SIZES | {"intermediate_size": 48},
    "opt": _SIZES | {"ffn_dim": 48, "word_embed_proj_dim": 32},
    "falcon": _SIZES,
    "bloom": _SIZES,
    "lfm2": _GROUPED | {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False},
    "mamba": _SIZES | {"state_size": 4},
    "mixtral": _GROUPED | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "qwen3_moe": _GROUPED | _EXPERTS | {"num_experts": 8},
    "gpt_oss": _GROUPED | _WINDOWS | {"num_local_experts": 4, "num_experts_per_tok": 2},
}
ENCODER_DECODERS = {
    "t5": {"vocab_size": VOCABULARY, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}
    | {"decoder_start_token_id": 0, "relative_attention_max_distance": 20, "relative_attention_num_buckets": 8},
    "bart": _TWO_STACKS | {"max_position_embeddings": 128},
}
REFUSED = {"gpt_neo": _SIZES | {"attention_types": [[["global", "local"], 1]], "window_size": 6}}
_WHISPER = _TWO_STACKS | {"num_mel_bins": 16, "max_source_positions": 50, "max_target_positions": 24}
_WHISPER |= {"bos_token_id": 370, "eos_token_id": 370, "pad_token_id": 370, "decoder_start_token_id": 371}
_WHISPER_SETTINGS = {
    "lang_to_id": {"<|en|>": 372, "<|fr|>": 373, "<|de|>": 374},
    "task_to_id": {"translate": 375, "transcribe": 376},
    "no_timestamps_token_id": 380,
    "is_multilingual": True,
    "max_initial_timestamp_index": 10,
    "max_length": 24,
    "suppress_tokens": [1, 2, 7, *range(371, 380)],
    "begin_suppress_tokens": [5, 370],
}


def seeded(folder, kind, config, settings=None, tokenizer=None):
    """With weights large enough that a token depends on those before it."""
    torch.manual_seed(0)
    model = kind.from_config(config)
    for name, weight in model.named_parameters():
        if weight.dim() > 1:
            is_table = any(word in name for word in ("embed", "shared", "wte", "wpe"))
            weight.data.normal_(std=0.3 if is_table else 1.5 * config.get_text_config().hidden_size ** -0.5)
    for name, value in (settings or {}).items():
        setattr(model.generation_config, name, value)
    if settings:
        model.generation_config._from_model_config = False
    model.save_pretrained(folder)
    if tokenizer:
        tokenizer.save_pretrained(folder)
    return folder


def class_of(family):
    return transformers.AutoModelForSeq2SeqLM if family in ENCODER_DECODERS else transformers.AutoModelForCausalLM


def generator_checkpoint(folder, family, settings=None, tokenizer=None, **changes):
    config = transformers.AutoConfig.for_model(family, **(DECODERS | ENCODER_DECODERS | REFUSED)[family] | changes)
    return seeded(folder / "checkpoint", class_of(family), config, settings, tokenizer)


def whisper_checkpoint(folder):
    config, kind = transformers.WhisperConfig(**_WHISPER), transformers.AutoModelForSpeechSeq2Seq
    checkpoint = seeded(folder / "checkpoint", kind, config, _WHISPER_SETTINGS)
    transformers.WhisperFeatureExtractor(16, chunk_length=1).save_pretrained(checkpoint)
    tokenizing.byte_level().save(str(folder / "tokenizer.json"))
    return checkpoint


def chat_tokenizer():
    return tokenizing.in_transformers(tokenizing.byte_level(), chat_template=tokenizing.CHATML)


def export_task(folder, checkpoint, task, target="cpu", **keys):
    name = str(target).removeprefix(emulating.PREFIX)
    manifest = {"name": "model", "model": {"huggingface": str(checkpoint)}, "task": task, "target": name, **keys}
    (folder / "build.yaml").write_text(yaml.safe_dump(manifest))
    return export_named_model(Settings(folder / "build.yaml", verify=not str(target).startswith(emulating.PREFIX)))


def build_task(folder, checkpoint, task, target="cpu", **keys):
    """Where the target runs here, the build verifies it."""
    job = export_task(folder, checkpoint, task, target, **keys)
    return finish(job, as_one_file=True, is_emulated=str(target).startswith(emulating.PREFIX))


def greedy(reference, prompt, count):
    ids = torch.tensor([prompt])
    made = reference.generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False, num_beams=1
    )
    return made[0, 1 if reference.config.is_encoder_decoder else len(prompt) :].tolist()


def random_ids(count, seed=0):
    return torch.randint(3, VOCABULARY, (count,), generator=torch.Generator().manual_seed(seed)).tolist()


def check_generation(model, reference, sequences=1):
    """Prompts of one token and of several chunks; one that goes on from the last; then several at once."""
    prompts = [random_ids(1), random_ids(37, 1), random_ids(37, 1)[:20] + random_ids(3, 2), random_ids(2, 3)]
    expected = [greedy(reference, prompt, 12) for prompt in prompts]
    assert len({token for tokens in expected for token in tokens}) > 4
    assert [model.generate(prompt, 12).tokens for prompt in prompts] == expected
    if sequences > 1:
        waiting, started = list(prompts), []
        while model.advance() or waiting:
            if waiting and sum(x.is_running for x in started) < sequences:
                started.append(model.start(waiting.pop(0), 12))
        assert [sequence.result.tokens for sequence in started] == expected


def check_family(family, folder, target, sequences, connect=None):
    checkpoint = generator_checkpoint(folder, family)
    built = build_task(folder, checkpoint, {"kind": "generate", "context": 64, "sequences": sequences}, target)
    eager = {"attn_implementation": "eager"}
    check_generation(
        connect(built) if connect else built.load(), class_of(family).from_pretrained(checkpoint, **eager), sequences
    )
    return built


def check_running_ahead(folder, target, connect):
    """Texts that stop at an end token, at their limit and at a full context, and that go on from each other."""
    settings = {"eos_token_id": list(range(200, 280)), "repetition_penalty": 1.3}
    checkpoint = generator_checkpoint(folder, "llama", settings, num_hidden_layers=1)
    model = connect(build_task(folder, checkpoint, {"kind": "generate", "context": 24}, target))
    reference, prompt, states = class_of("llama").from_pretrained(checkpoint), random_ids(2), set()
    while len(prompt) <= 24:
        try:
            result = model.generate(prompt, 5)
        except aitbuild.ContextFullError as error:
            result = error.result
        assert result.tokens == greedy(reference, prompt, min(5, 25 - len(prompt)))
        assert result.reused_tokens == (len(prompt) - 1 if states else 0)
        prompt, states = prompt + result.tokens, states | {result.state}
        assert model.length() == len(prompt) - 1
    assert states == {"ended", "max_tokens", "context_full"}
    drawn, stepped = (model.generate([5], 6, temperature=1, top_k=9, seed=3, on_text=x) for x in (None, print))
    assert drawn.tokens == stepped.tokens


def read_wav(path):
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32768


def example_program(source, built, folder):
    """For a library that has the example's name."""
    name = built.plan.metadata["name"]
    artifact = SimpleNamespace(name=name, library=built.library, header=built.prefix / "include" / f"{name}.h")
    return compile_example(source, artifact, folder)


def emulated_model(built):
    """Its runner links the sanitizer, so it needs nothing preloaded."""
    variables = [f"EMULATED_GPU={built.plan.metadata['target'].partition(':')[2]}", "ASAN_OPTIONS=detect_leaks=0"]
    return aitbuild.connect(["env", *variables, built.runner])


def check_transcription(model, checkpoint):
    """Short, one window exactly, and several windows; with a language, a translation and timestamps."""
    reference = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(checkpoint)
    extractor, seen = transformers.WhisperFeatureExtractor.from_pretrained(checkpoint), set()
    for samples, options in [
        *((size, {}) for size in (100, 9000, 16000, 16200, 50000)),
        *((9000, {"language": "fr"}), (40000, {"language": "de", "translate": True}), (12000, {"timestamps": True})),
    ]:
        sound, is_long = hummed_sound(samples + 3000)[3000:], samples > 16000
        whole = {"truncation": False, "padding": "longest"} if is_long else {}
        features = extractor(sound, sampling_rate=16000, return_tensors="pt", **whole).input_features
        theirs = {"language": options.get("language"), "task": "translate" if "translate" in options else None}
        expected = reference.generate(features, return_timestamps=is_long or "timestamps" in options, **theirs)[
            0
        ].tolist()
        assert model.transcribe(sound, **options).tokens == expected, (samples, options)
        seen |= {*expected}
    assert min(seen) < 370 and max(seen) > 380
