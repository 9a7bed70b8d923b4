"""`stft` and `istft`, in operators that fix no size and ask nothing about the data."""

import math

import torch
from torch.nn import functional

_LONGEST_AS_MATMUL = 512


def stft(
    input: torch.Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: torch.Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> torch.Tensor:
    """It stays in float32 at any `precision`."""
    if center:
        input = functional.pad(input.unsqueeze(-2), [n_fft // 2] * 2, pad_mode).squeeze(-2)
    elif align_to_window:
        input = functional.pad(input, [(n_fft - (win_length or n_fft)) // 2] * 2)
    with torch.autocast("cpu", enabled=False):
        weights = _centred(window, win_length, n_fft) / (n_fft**0.5 if normalized else 1)
        is_complex = input.is_complex() or weights.is_complex()
        count = n_fft if onesided is False or is_complex else n_fft // 2 + 1
        frames = input.unfold(-1, n_fft, hop_length or n_fft // 4)
        if is_complex or n_fft > _LONGEST_AS_MATMUL:
            spectrum = torch.fft.fft(frames * weights)[..., :count].transpose(-1, -2)
            return (
                spectrum if return_complex or (is_complex and return_complex is None) else torch.view_as_real(spectrum)
            )
        angles = (torch.arange(n_fft)[:, None] * torch.arange(count) % n_fft).double() * (-2 * math.pi / n_fft)
        waves = (torch.cat([angles.cos(), angles.sin()], 1) * weights.double()[:, None]).to(input.dtype)
        parts = (frames @ waves).transpose(-1, -2)
    real, imag = parts[..., :count, :], parts[..., count:, :]
    return torch.complex(real, imag) if return_complex else torch.stack([real, imag], -1)


def istft(
    input: torch.Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: torch.Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> torch.Tensor:
    hop, start, norm = hop_length or n_fft // 4, n_fft // 2 if center else 0, "ortho" if normalized else None
    count = input.shape[-1]
    with torch.autocast("cpu", enabled=False):
        weights, spectrum = _centred(window, win_length, n_fft), input.transpose(-1, -2)
        frames = (torch.fft.ifft if return_complex else torch.fft.irfft)(spectrum, n_fft, norm=norm)
        whole = n_fft + hop * (count - 1)
        kept = whole - 2 * start if length is None else torch.sym_min(length, whole - start)
        signal, envelope = (
            _overlapped(x, hop).narrow(-1, start, kept)
            for x in (frames * weights, weights.square().expand(count, n_fft))
        )
        torch._assert_async((envelope.abs() >= 1e-11).all(), "the windows of istft leave a gap")
        return signal / envelope if length is None else functional.pad(signal / envelope, [0, length - kept])


def _centred(window: torch.Tensor | None, length: int | None, n_fft: int) -> torch.Tensor:
    spare = n_fft - (length or n_fft)
    return functional.pad(torch.ones(length or n_fft) if window is None else window, [spare // 2, spare - spare // 2])


def _overlapped(frames: torch.Tensor, hop: int) -> torch.Tensor:
    """The sum of frames that begin `hop` apart. Rows that are read one piece short each shift by one more."""
    count, pieces = frames.shape[-2], -(-frames.shape[-1] // hop)
    padded = functional.pad(frames, [0, pieces * hop - frames.shape[-1], 0, pieces])
    rows = padded.unflatten(-1, (pieces, hop)).transpose(-2, -3).flatten(-3)
    length = (count + pieces - 1) * hop
    return torch.sum(rows.narrow(-1, 0, pieces * length).unflatten(-1, (pieces, length)), -2)
