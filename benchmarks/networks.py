"""Well-known networks with seeded weights and fixed shapes, as aitbuild and torch.compile both take them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import nn

from benchmarks import llama

Shape = tuple[int, ...]
_TOKENS = (1000, 29999)


class _Picked(nn.Module):
    """A model with one output, and with inputs by position."""

    def __init__(self, model: nn.Module, call: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.call(self.model, *inputs)


def _first(model: Any, *inputs: torch.Tensor) -> torch.Tensor:
    result: torch.Tensor = model(*inputs)[0]
    return result


def _from_transformers(architecture: str, **settings: Any) -> nn.Module:
    kind = getattr(transformers, architecture)
    return _Picked(kind(kind.config_class(use_cache=False, **settings)), _first)


@torch.no_grad()
def as_if_trained(model: nn.Module, image: Shape) -> nn.Module:
    """With batch norms as training leaves them. With their first values, ResNet overflows float16."""
    if norms := [x for x in model.modules() if isinstance(x, nn.BatchNorm2d)]:
        for convolution in (x for x in model.modules() if isinstance(x, nn.Conv2d)):
            nn.init.kaiming_normal_(convolution.weight)  # transformers' own can be too small for the norms' epsilon
        for norm in norms:
            norm.momentum = None
            norm.weight.uniform_(0.5, 1)
            norm.bias.uniform_(0, 1.5)
        model.train()(torch.randn(4, *image))
    return model


def with_global_pooling(model: nn.Module) -> nn.Module:
    """transformers' EfficientNet pools with a window far larger than its image, which peers refuse or are slow with."""
    for name, module in list(model.named_modules()):
        if isinstance(module, nn.AvgPool2d) and module.kernel_size == EFFICIENTNET_B0["hidden_dim"]:
            model.set_submodule(name, nn.AdaptiveAvgPool2d(1))
    return model


def _classifier(architecture: str, **settings: Any) -> nn.Module:
    return as_if_trained(_from_transformers(architecture, num_labels=1000, **settings), (3, 224, 224))


def _whisper_encoder() -> nn.Module:
    sizes = {"d_model": 768, "encoder_layers": 12, "encoder_attention_heads": 12, "encoder_ffn_dim": 3072}
    encoder = transformers.models.whisper.modeling_whisper.WhisperEncoder(transformers.WhisperConfig(**sizes))
    return _Picked(encoder, _first)


def _llama_layers() -> nn.Module:
    shape = llama.SHAPES["1B"]
    heads = {"num_attention_heads": shape.heads, "num_key_value_heads": shape.key_heads}
    sizes = {"hidden_size": shape.width, "intermediate_size": shape.inner, "num_hidden_layers": 4}
    return _from_transformers("LlamaModel", **sizes, **heads)


def _unet() -> nn.Module:
    from diffusers import UNet2DConditionModel

    def denoise(model: Any, latents: torch.Tensor, timestep: torch.Tensor, context: torch.Tensor) -> Any:
        return model(latents, timestep, context).sample

    return _Picked(UNet2DConditionModel(sample_size=64, cross_attention_dim=768), denoise)


def _vae_decoder() -> nn.Module:
    from diffusers.models.autoencoders.vae import Decoder

    return _Picked(Decoder(4, 3, ("UpDecoderBlock2D",) * 4, (128, 256, 512, 512)), nn.Module.__call__)


EFFICIENTNET_B0 = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280, "image_size": 224}
_MODELS: dict[str, Callable[[], nn.Module]] = {
    "BERT-base": lambda: _from_transformers("BertModel"),
    "GPT-2": lambda: _from_transformers("GPT2LMHeadModel"),
    "ResNet-50": lambda: _classifier("ResNetForImageClassification"),
    "Llama-1B's 4 layers": _llama_layers,
    "Whisper-small's encoder": _whisper_encoder,
    "Swin-T": lambda: _classifier("SwinForImageClassification"),
    "EfficientNet-B0": lambda: _classifier("EfficientNetForImageClassification", **EFFICIENTNET_B0),
    "SD 1.5's UNet": _unet,
    "SD 1.5's VAE decoder": _vae_decoder,
}


def make(name: str, dtype: str) -> nn.Module:
    torch.manual_seed(0)
    model = with_global_pooling(_MODELS[name]()).eval()
    frequencies = {key: x for key, x in model.named_buffers() if "inv_freq" in key}  # as from_pretrained leaves them
    model.to(getattr(torch, dtype))
    for key, values in frequencies.items():
        owner, _, attribute = key.rpartition(".")
        setattr(model.get_submodule(owner), attribute, values)
    return model


@dataclass(frozen=True)
class Integers:
    shape: Shape
    values: tuple[int, int]


@dataclass(frozen=True)
class Network:
    model: str
    ports: tuple[Shape | Integers, ...]
    dtype: str = "float16"
    precision: str | None = None

    @property
    def name(self) -> str:
        first = self.ports[0]
        size = "x".join(map(str, first.shape)) if isinstance(first, Integers) else first[0]
        return f"{self.model}, {size}, {self.precision or self.dtype}"

    def inputs(self) -> list[torch.Tensor]:
        generator = torch.Generator().manual_seed(0)
        return [
            torch.randint(1, x.values[1] + 1, x.shape, generator=generator).clamp(*x.values)
            if isinstance(x, Integers)
            else torch.randn(x, generator=generator).to(getattr(torch, self.dtype))
            for x in self.ports
        ]

    def manifest(self) -> dict[str, Any]:
        ports = [
            {"dtype": "int64", "shape": list(x.shape), "values": list(x.values)}
            if isinstance(x, Integers)
            else {"dtype": self.dtype, "shape": list(x)}
            for x in self.ports
        ]
        return {
            "name": "net",
            "model": {"source": f"{__name__}:make", "args": {"name": self.model, "dtype": self.dtype}},
            "inputs": {f"x{number}": port for number, port in enumerate(ports)},
            "options": {"precision": self.precision, "weights": "external"},
        }


def _masked_text(batch: int) -> tuple[Integers, ...]:
    return Integers((batch, 128), _TOKENS), Integers((batch, 128), (0, 1))


def _images(batch: int) -> tuple[Shape]:
    return ((batch, 3, 224, 224),)


NETWORKS = (
    Network("BERT-base", _masked_text(1)),
    Network("BERT-base", _masked_text(32)),
    Network("GPT-2", (Integers((1, 256), _TOKENS),)),
    Network("ResNet-50", _images(1)),
    Network("ResNet-50", _images(32)),
    Network("Llama-1B's 4 layers", (Integers((1, 2048), _TOKENS),), "bfloat16"),
    Network("Whisper-small's encoder", ((1, 80, 3000),)),
    Network("Swin-T", _images(32)),
    Network("EfficientNet-B0", _images(32)),
    Network("SD 1.5's UNet", ((2, 4, 64, 64), Integers((2,), (0, 999)), (2, 77, 768))),
    Network("SD 1.5's VAE decoder", ((1, 4, 64, 64),)),
    Network("BERT-base", _masked_text(8), "float32"),
    Network("ResNet-50", _images(8), "float32"),
    Network("ResNet-50", _images(8), "float32", "tf32"),
)
