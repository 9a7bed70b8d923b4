"""Attention with heads of more than 128, up to the 512 of a diffusion model's autoencoder."""

from torch.nn import functional as F

from aitbuild.formats.comparisons import DEFAULT_TOLERANCES
from tests.support.building import Function, build, spec
from tests.support.running import assert_matches, eager, random_inputs

INPUTS = [spec("float32", 2, "q", 512), spec("float32", 2, "k", 512), spec("bool", "q", "k")]
DIMS = {"q": 8192, "k": 300}  # with so many queries, sm_90 has work for all its multiprocessors


def large_heads(w, x, y, keep):
    def attend(key, value, **mask):
        return F.scaled_dot_product_attention(x[..., :key], y[..., :key], y[..., -value:], **mask)

    return (
        *(attend(512, 512), attend(512, 512, attn_mask=keep), attend(384, 64, is_causal=True), attend(40, 336)),
        *(attend(160, 160), attend(256, 256, is_causal=True), attend(256, 256, attn_mask=keep)),
    )


def check_large_heads(folder, target, precision, sizes=((1, 1), (70, 33), (150, 300))):
    module = Function(large_heads)
    built = build(folder, module, INPUTS, DIMS, target, precision, as_one_file=True)
    with built.session() as session:
        for size in sizes:
            values = random_inputs(INPUTS, dict(zip(DIMS, size, strict=True)))
            tolerance = DEFAULT_TOLERANCES[precision or "float32"]
            assert_matches(session.run(values), eager(module, values), tolerance, f"at {size}")
    if target in ("cpu", "cuda:sm_90"):
        assert not any("return ait::matmul" in kernel.text for kernel in built.plan.kernels.values())
