"""Stable Diffusion from diffusers' own parts, as three functions. With no checkpoint it is tiny and random."""

import torch
from diffusers import AutoencoderKL, DDIMScheduler, StableDiffusionPipeline, UNet2DConditionModel
from torch import Tensor, nn
from transformers import CLIPTextConfig, CLIPTextModel


def tiny_parts() -> tuple[CLIPTextModel, UNet2DConditionModel, AutoencoderKL, DDIMScheduler]:
    widths = {"block_out_channels": (8, 16), "norm_num_groups": 4}
    text = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    return (
        CLIPTextModel(CLIPTextConfig(vocab_size=1000, bos_token_id=0, eos_token_id=2, **text)),
        UNet2DConditionModel(
            down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
            up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
            layers_per_block=1,
            cross_attention_dim=16,
            attention_head_dim=2,
            **widths,
        ),
        AutoencoderKL(down_block_types=("DownEncoderBlock2D",) * 2, up_block_types=("UpDecoderBlock2D",) * 2, **widths),
        DDIMScheduler(
            beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear", clip_sample=False, steps_offset=1
        ),
    )


class StableDiffusion(nn.Module):
    def __init__(self, checkpoint: str | None = None, steps: int = 20, guidance: float = 7.5) -> None:
        super().__init__()
        if checkpoint is None:
            self.text, self.unet, self.vae, self.scheduler = tiny_parts()
        else:
            pipeline = StableDiffusionPipeline.from_pretrained(checkpoint, safety_checker=None)
            self.text, self.unet, self.vae = pipeline.text_encoder, pipeline.unet, pipeline.vae
            self.scheduler = DDIMScheduler.from_config(pipeline.scheduler.config)
        self.scheduler.set_timesteps(steps)
        self.guidance = guidance

    def encode(self, tokens: Tensor) -> Tensor:
        """The first row is the negative prompt, and the second the prompt."""
        return self.text(tokens).last_hidden_state

    def step(self, latents: Tensor, timestep: Tensor, context: Tensor) -> Tensor:
        plain, prompted = self.unet(torch.cat([latents] * 2), timestep, context).sample.chunk(2)
        return self.scheduler.step(plain + self.guidance * (prompted - plain), timestep, latents).prev_sample

    def decode(self, latents: Tensor) -> Tensor:
        image = self.vae.decode(latents / self.vae.config.scaling_factor).sample
        return ((image[0] / 2 + 0.5).clamp(0, 1) * 255).round().to(torch.uint8).permute(1, 2, 0)
