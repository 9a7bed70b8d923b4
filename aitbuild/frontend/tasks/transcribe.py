"""`task: transcribe`, for Whisper."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
import transformers

from aitbuild.formats.answers import Answer, hummed_sound
from aitbuild.formats.tables import Tables
from aitbuild.frontend.model.hub_files import download_options, find_file, hub_location, hub_options
from aitbuild.frontend.tasks.decoding import DecodingFromSource, explaining_refusals, margin_of, scale_of
from aitbuild.frontend.tasks.task import Inputs, chosen_context, floats, require_close
from aitbuild.manifest.project import Project
from aitbuild.support.errors import Error

_NEW_TOKENS = 8  # for each window that transformers answers
_MOST_WINDOWS = 4
_TO_BE_DETECTED = -1  # in place of a language


class Transcribe(DecodingFromSource):
    has_timestamps = True

    def __init__(self, model: Any, project: Project) -> None:
        with explaining_refusals(model, project):
            super().__init__(model, sequences=1)
            encoder, limit = model.get_encoder(), model.config.max_target_positions
            self.context = chosen_context(project, limit, limit)
            self.extractor = _extractor_of(model, project)
            self.stride = encoder.conv1.stride[0] * encoder.conv2.stride[0]
            self.frames = self.stride * model.config.max_source_positions
            if self.extractor.nb_max_frames != self.frames or self.extractor.dither or self.extractor.n_fft % 2:
                raise Error("its preprocessor_config.json has dither, an odd n_fft, or another length than the model")
            if not hasattr(model.generation_config, "no_timestamps_token_id"):
                raise Error("its generation_config.json has no no_timestamps_token_id; copy that of its base model")
            self.learn_from(torch.zeros(1, model.config.num_mel_bins, self.frames, dtype=model.dtype), room=None)
        self.register_buffer("filters", torch.tensor(self.extractor.mel_filters.T, dtype=torch.float32).contiguous())

    def features(self, wave: torch.Tensor) -> Any:
        """One window's log-mel spectrogram, before its floor and scale, which depend on the whole recording."""
        size, hop = self.extractor.n_fft, self.extractor.hop_length
        with torch.autocast("cpu", enabled=False):
            spectrum = torch.stft(wave, size, hop, window=torch.hann_window(size), center=False, return_complex=True)
            power = spectrum.real.square() + spectrum.imag.square()
            return {"features": (self.get_buffer("filters") @ power).clamp(min=1e-10).log10()}

    def encode(self, features: torch.Tensor) -> None:
        self.store_source(features.to(self.model.dtype), None)

    def step(self, tokens: torch.Tensor, positions: torch.Tensor) -> Any:
        return self.decode(tokens, positions, None, self.source_length)

    def functions(self) -> Mapping[str, Inputs]:
        return {
            "step": self.step_inputs(1, 1, longest=1),
            "encode": {"features": floats(1, self.model.config.num_mel_bins, self.frames) | {"values": [-1, 1]}},
            "features": {"wave": floats((self.frames - 1) * self.extractor.hop_length + self.extractor.n_fft)},
            "sample": self.sample_inputs(),
        }

    def description(self) -> dict[str, Any]:
        return {"kind": "transcribe", "context": self.context, "sample_rate": self.extractor.sampling_rate}

    def tables(self, tokenizer: Any) -> Tables:
        settings = self.model.generation_config
        first_time, latest = settings.no_timestamps_token_id + 1, getattr(settings, "max_initial_timestamp_index", None)
        tasks = getattr(settings, "task_to_id", None) or {}
        return {
            "rules": self.rules,
            "start": np.array(self._start(), np.int64),
            "languages": [{"code": name.strip("<|>"), "token": token} for name, token in self._languages().items()],
            "tasks": np.array([tasks.get(name, 0) for name in ("transcribe", "translate")], np.int64),
            "hop": self.extractor.hop_length,
            "stride": self.stride,
            "end": int(self.rules["ends"][0]),
            "first_timestamp": first_time,
            "latest_first_timestamp": self.vocabulary if latest is None else first_time + latest,
            "has_timestamps": bool(getattr(settings, "return_timestamps", False)),
        }

    def _languages(self) -> dict[str, int]:
        return getattr(self.model.generation_config, "lang_to_id", None) or {}

    def _start(self) -> list[int]:
        """The prompt when the caller names no language, without the token that turns timestamps off."""
        settings = self.model.generation_config
        language, task = (getattr(settings, name, None) for name in ("language", "task"))
        tokens = [settings.decoder_start_token_id]
        if language or task:  # as a model that was tuned for one language has them
            codes = transformers.models.whisper.tokenization_whisper.TO_LANGUAGE_CODE
            code = language and codes.get(language.lower(), language.lower().strip("<|>"))
            first = self._languages()[f"<|{code}|>"] if code else _TO_BE_DETECTED
            return [*tokens, first, settings.task_to_id[task or "transcribe"]]
        forced = getattr(settings, "forced_decoder_ids", None) or getattr(self.model.config, "forced_decoder_ids", None)
        tokens += [token for _, token in forced or ()]
        if self._languages() and tokens[1:2] in ([], [None]):
            tokens[1:2] = [_TO_BE_DETECTED]
        return [token for token in tokens if token not in (None, settings.no_timestamps_token_id)]

    def answers(self, tokenizer: Any, project: Project) -> Iterator[Answer]:
        window, count = self.extractor.n_samples, min(_NEW_TOKENS, self.context // 2)
        for samples in (window // 9, window * 8 // 7):
            is_long = samples > window
            whole = {"truncation": False, "padding": "longest"} if is_long else {}
            rate = self.extractor.sampling_rate
            features = self.extractor(hummed_sound(samples), sampling_rate=rate, return_tensors="pt", **whole)
            with contextlib.suppress(_TooManyWindowsError):
                tokens, margin = self._by_transformers(features.input_features.to(self.model.dtype), count, is_long)
                title = f"{samples / rate:.1f} s of sound"
                yield Answer(
                    "transcribe", title, [samples], {"max_tokens": count}, tokens, [margin] * (len(tokens) + 1)
                )
            if not is_long:
                self._require_same_logits(features.input_features, project)

    def _require_same_logits(self, features: torch.Tensor, project: Project) -> None:
        tokens = torch.tensor([[self.model.generation_config.decoder_start_token_id, 1, 2]])
        theirs = self.model(features.to(self.model.dtype), decoder_input_ids=tokens, use_cache=False).logits[0]
        self.encode(features)
        ours = torch.cat([self.step(tokens[:, n : n + 1], torch.tensor([n]))["logits"] for n in range(3)])
        require_close(ours, theirs, "its logits with a cache of fixed size", self.model.dtype.itemsize < 4, project)

    def _by_transformers(self, features: torch.Tensor, count: int, has_times: bool) -> tuple[list[int], float]:
        """Also gives the narrowest margin of any choice: of the language, of a token, and between text and a time."""
        settings = self.model.generation_config
        margins, windows, latest = list[float](), list[None](), list[torch.Tensor]()
        first_time, start = settings.no_timestamps_token_id + 1, len(self._start())

        def note_logits(_: Any, __: Any, logits: torch.Tensor) -> None:
            latest[:] = [logits[0, -1].float()]
            if not margins and _TO_BE_DETECTED in self._start():
                margins.append(margin_of(latest[0][list(self._languages().values())], latest[0]))

        def note_scores(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            margins.append(margin_of(scores[0], latest[0]))
            if has_times:
                allowed = transformers.WhisperTimeStampLogitsProcessor(settings, start, False)(ids, latest[0][None])[0]
                allowed[self.rules["suppressed"]] = -torch.inf
                gap = float(allowed[first_time:].logsumexp(0) - allowed[:first_time].max())
                margins.append(min(abs(gap) / scale_of(latest[0]), 1e9))
            return scores

        def note_window(_: Any) -> None:
            windows.append(None)
            if len(windows) > _MOST_WINDOWS:
                raise _TooManyWindowsError

        watching = {
            "logits_processor": transformers.LogitsProcessorList([note_scores]),
            "monitor_progress": note_window,
        }
        greedy = {"do_sample": False, "num_beams": 1, "max_new_tokens": count, "use_cache": True}
        with self.model.get_output_embeddings().register_forward_hook(note_logits):
            tokens = self.model.generate(features, return_timestamps=has_times or None, **greedy, **watching)
        return tokens[0].tolist(), min(margins)


class _TooManyWindowsError(Exception):
    """On sound that is no speech, a model may move on by a fraction of a second at a time."""


def _extractor_of(model: Any, project: Project) -> Any:
    """A checkpoint that was saved without its processor gets Whisper's usual one."""
    location, options = hub_location(project), download_options(hub_options(project))
    if location and any(find_file(location, x, options) for x in ("preprocessor_config.json", "processor_config.json")):
        return transformers.WhisperFeatureExtractor.from_pretrained(location, **options)
    return transformers.WhisperFeatureExtractor(model.config.num_mel_bins)
