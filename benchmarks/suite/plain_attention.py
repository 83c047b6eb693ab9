"""The examples' attention kernels, as a first attempt would be written: fixed shapes, one tile size, and no options."""

import random
from typing import Any

import torch

from examples.attention import attention
from examples.attention_backward import attention_backward
from examples.mla_decode import mla_decode
from tilewright import kernels

from . import attention as library
from .cases import TFLOPS, Row, Trial, normal


def heads_first(*arrays: torch.Tensor) -> list[torch.Tensor]:
    return [array.transpose(1, 2).contiguous() for array in arrays]


def forward(batch: int, length: int, heads: int, dim: int, mask: str) -> Trial:
    inputs = [normal(batch, length, heads, dim) for _ in "qkv"]
    trial, arguments = library.forward_on(*inputs, mask), heads_first(*inputs)
    kernel = attention(batch, heads, length, dim, mask == "causal", dtype="bfloat16")
    return trial._replace(ours=lambda: kernel(*arguments).transpose(1, 2))


def backward(batch: int, length: int, heads: int, dim: int) -> Trial:
    q, k, v, d_out = (normal(batch, length, heads, dim) for _ in range(4))
    out, log_sum = kernels.attention(q, k, v, causal=True, return_log_sum=True)
    arguments = [array.flatten(0, 1) for array in (*heads_first(q, k, v, out, d_out), log_sum)]
    kernel = attention_backward(batch * heads, length, dim, dtype="bfloat16")
    return library.backward_on(q, k, v, d_out, "causal")._replace(
        ours=lambda: [gradient.unflatten(0, (batch, heads)).transpose(1, 2) for gradient in kernel(*arguments)]
    )


def latent_decode(batch: int, length: int, heads: int) -> Trial:
    q, cache = normal(batch, heads, library.CACHE_WIDTH), normal(batch, length, library.CACHE_WIDTH)
    lengths = torch.full((batch,), length, dtype=torch.int32, device="cuda")
    one_page_each = torch.arange(batch, dtype=torch.int32, device="cuda")[:, None]
    kernel = mla_decode(batch, heads, length, splits=1, dtype="bfloat16")
    return library.mla_decode_on(q, cache[:, :, None], one_page_each, lengths)._replace(
        ours=lambda: kernel(q, cache, lengths)
    )


def draw(generator: random.Random) -> tuple[Any, ...]:
    return library.draw_attention(generator, (64, 128))


SHAPES = [shape for shape in library.attention_shapes((64, 128)) if shape[1] == 4096]

ROWS = [
    Row("attention forward, plain", "cuDNN", TFLOPS, None, forward, SHAPES, draw),
    Row(
        "attention backward, plain",
        "cuDNN",
        TFLOPS,
        None,
        backward,
        [shape[:-1] for shape in SHAPES if shape[-1] == "causal"],
        lambda generator: draw(generator)[:-1],
    ),
    Row("MLA decode, plain", None, TFLOPS, None, latent_decode, [(128, 8192, 128)], library.draw_mla_decode),
]
