"""Whole pipelines from other libraries' own code. Each is compared with eager at three sizes, on any target."""

import runpy
import types

import numpy as np
import torch
import transformers
import yaml
from torch import nn

from tests.support.building import ROOT, build, spec
from tests.support.running import assert_matches, eager, random_inputs


def build_example(name, make, folder, target, **changes):
    """Gives the model too."""
    torch.manual_seed(0)
    manifest = yaml.safe_load((ROOT / "examples" / name / "build.yaml").read_text()) | changes
    module = runpy.run_path(str(ROOT / "examples" / name / "model.py"))[make]()
    keys = {key: value for key, value in manifest.items() if key not in ("model", "inputs", "dims")}
    return module, build(
        folder, module, manifest.get("inputs", {}), manifest["dims"], target, as_one_file=True, verifies=True, **keys
    )


def photograph(height, width):
    blobs = torch.rand(1, 3, 6, 6, generator=torch.Generator().manual_seed(height))
    return (
        (nn.functional.interpolate(blobs, (height, width), mode="bilinear")[0] * 255)
        .byte()
        .permute(1, 2, 0)
        .contiguous()
    )


def check_detector(folder, target):
    dims = {"height": {"min": 65, "max": 200}, "width": {"min": 65, "max": 200}}
    module, built = build_example("detect", "Detector", folder, target, dims=dims)
    with built.session() as session:
        for image in (photograph(65, 200), photograph(170, 90), photograph(99, 99)):
            expected = eager(module, [image])
            assert len(expected[0]) > 1
            assert_matches(session.run([image]), expected, 1e-4)
    return module, built


def check_diffusion(folder, target):
    module, built = build_example(
        "diffusion",
        "StableDiffusion",
        folder,
        target,
        dims={x: {"min": 8, "max": 24, "multiple_of": 8} for x in ("height", "width")},
    )
    library, tokens = built.load().functions, torch.randint(3, 1000, (2, 77))
    with torch.no_grad():
        context = module.encode(tokens)
        assert_matches([torch.from_numpy(library["encode"](tokens.numpy()))], [context], 1e-4)
        for size, time in (
            ((8, 8), 951),
            ((24, 16), 51),
            ((16, 24), 1),
        ):  # the last step takes the scheduler's other branch
            latents, timestep = torch.randn(1, 4, *size), torch.tensor(time)
            found = library["step"](latents.numpy(), timestep.numpy(), context.numpy())
            assert_matches([torch.from_numpy(found)], [module.step(latents, timestep, context)], 1e-4)
            assert np.abs(library["decode"](latents.numpy()).astype(int) - module.decode(latents).numpy()).max() <= 1
    return module, built


class Detr(nn.Module):
    """With its processor's own resizing, and its own threshold and boxes."""

    def __init__(self):
        super().__init__()
        backbone = transformers.ResNetConfig(
            embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"]
        )
        sizes = {
            f"{part}_{name}": size
            for part in ("encoder", "decoder")
            for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 32))
        }
        config = transformers.DetrConfig(
            backbone_config=backbone, d_model=32, num_queries=12, num_labels=3, init_std=0.3, **sizes
        )
        self.detr = transformers.DetrForObjectDetection(config)
        self.processor = transformers.DetrImageProcessor(size={"shortest_edge": 48, "longest_edge": 80})

    def forward(self, image):
        resized = self.processor.resize(image, self.processor.size)
        found = self.detr((resized[None] / 255 - 0.45) / 0.22)
        found = types.SimpleNamespace(logits=found.logits, pred_boxes=found.pred_boxes)
        sizes = torch.stack([torch.full((), size) for size in image.shape[1:]])[None]
        return self.processor.post_process_object_detection(found, 0.3, sizes)[0]


def check_detr(folder, target):
    torch.manual_seed(0)
    module, dims = Detr(), {"h": {"min": 90, "max": 200}, "w": {"min": 90, "max": 200}}
    built = build(folder, module, [spec("uint8", 3, "h", "w")], dims, target, as_one_file=True)
    with built.session() as session:
        for image in (photograph(*size).permute(2, 0, 1).contiguous() for size in ((90, 200), (150, 101), (120, 120))):
            expected = eager(module, [image])
            assert len(expected[0]) > 0
            assert_matches(session.run([image]), expected, 1e-3)


class Listener(nn.Module):
    """A log-mel spectrogram into a Conformer-like speech encoder."""

    def __init__(self):
        super().__init__()
        mels = transformers.audio_utils.mel_filter_bank(513, 16, 0, 8000, 16000)
        self.register_buffer("mels", torch.from_numpy(mels).float())
        self.register_buffer("window", torch.hann_window(800))
        self.front, self.layer = nn.Conv1d(16, 32, 3, 2), nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)

    def forward(self, wave):
        power = torch.stft(wave, 1024, 160, 800, self.window, return_complex=True).abs() ** 2
        features = (power.transpose(1, 2) @ self.mels).clamp(min=1e-10).log10()
        return self.layer(self.front((features - features.mean(1, keepdim=True)).transpose(1, 2)).transpose(1, 2))


def check_listener(folder, target):
    torch.manual_seed(0)
    module, inputs = Listener(), [spec("float32", "batch", "samples")]
    built = build(folder, module, inputs, {"batch": 2, "samples": {"min": 600, "max": 16000}}, target, as_one_file=True)
    with built.session() as session:
        for batch, samples in ((1, 600), (2, 1777), (1, 4000)):
            wave = random_inputs(inputs, {"batch": batch, "samples": samples})
            assert_matches(session.run(wave), eager(module, wave), 1e-4)


class Stream(nn.Module):
    """It listens only to chunks that are loud enough, and forgets during the others."""

    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(8, 8)
        self.register_buffer("memory", torch.zeros(1, 8))

    def forward(self, chunk):
        def listen(chunk, memory):
            return self.cell(chunk.amax(0, keepdim=True), memory)

        self.memory.copy_(torch.cond(chunk.mean() > 0, listen, lambda _, memory: memory * 0.5, (chunk, self.memory)))
        return chunk + self.memory


def check_stream(folder, target):
    torch.manual_seed(0)
    module = Stream()
    built = build(folder, module, [spec("float32", "n", 8)], {"n": 9}, target, as_one_file=True)
    with built.session() as session:
        for count, loudness in ((1, 2), (9, -2), (4, 2), (4, 2), (1, -2)):
            chunk = [torch.randn(count, 8) + loudness]
            assert_matches(session.run(chunk), eager(module, chunk), 1e-4)


class Regions(nn.Module):
    def forward(self, images, boxes, scores):
        from torchvision.ops import batched_nms, nms, roi_align

        corners = torch.cat([boxes[:, :2] * 12 - 3, boxes[:, :2] * 12 - 2 + boxes[:, 2:] * 16], 1)
        numbers = (scores * 100).long() % 2
        regions = torch.cat([numbers[:, None], corners], 1)
        pooled = [
            roi_align(images, regions, (2, 3), 0.75, samples, is_aligned)
            for samples in (2, -1)
            for is_aligned in (False, True)
        ]
        return nms(corners, scores, 0.3), batched_nms(corners, scores, numbers, 0.2), *pooled


def check_regions(folder, target):
    inputs = [
        spec("float32", 2, 3, "h", 9),
        spec("float32", "n", 4, values=(0, 1)),
        spec("float32", "n", values=(0, 1)),
    ]
    built = build(folder, Regions(), inputs, {"h": 12, "n": {"min": 0, "max": 600}}, target, as_one_file=True)
    with built.session() as session:
        for height, count in ((1, 1), (5, 0), (12, 30), (3, 600 if target == "cpu" else 40)):
            given = random_inputs(inputs, {"h": height, "n": count})
            assert_matches(session.run(given), eager(Regions(), given), 1e-4)
        # The second box covers 0.3 of the first, and in float32 that is just above the threshold.
        given = [torch.zeros(2, 3, 1, 9), torch.tensor([[0, 0, 9, 9], [0, 0, 9, 2]]) / 16, torch.tensor([0.9, 0.8])]
        assert session.run(given)[0].tolist() == eager(Regions(), given)[0].tolist() == [0]
