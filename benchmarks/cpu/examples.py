"""Each example's own source, with the tiles that it has for a GPU, against the same work in PyTorch.

Most examples take float16, which PyTorch multiplies slowly on many CPUs. So it is also timed on float32 copies, made
beforehand, and the faster of the two counts. The plain GEMM is in products.py.
"""

import functools
import random
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks.suite import layers
from benchmarks.suite.cases import GFLOPS, GIGABYTES, Row, Trial
from examples.attention import attention
from examples.attention_backward import attention_backward
from examples.block_sparse_attention import block_sparse_attention
from examples.convolution import convolution
from examples.gemv import gemv
from examples.linear_attention import linear_attention
from examples.mla_decode import mla_decode
from examples.rms_norm import rms_norm
from examples.split_k import split_k
from examples.top_k import top_k
from tilewright import kernels


def halves(*shape: int) -> torch.Tensor:
    return torch.randn(shape).half()


def against(peer: Callable[..., Any], ours: Callable[..., Any], inputs: list[torch.Tensor], work: float) -> Trial:
    """Both take `inputs`."""
    in_float32 = functools.partial(peer, *(tensor.float() for tensor in inputs))
    # Where the products dominate, float16 is many times slower unless oneDNN has instructions for it.
    try_float16 = work <= 4 * sum(tensor.nbytes for tensor in inputs) or torch.ops.mkldnn._is_mkldnn_fp16_supported()
    peers: list[Callable[[], object]] = [in_float32, functools.partial(peer, *inputs)] if try_float16 else [in_float32]
    return Trial(lambda: ours(*inputs), lambda results: layers.worst_error(results, in_float32()), peers, work)


def causal_attention(heads: int, length: int, dim: int) -> Trial:
    peer = functools.partial(F.scaled_dot_product_attention, is_causal=True)
    return against(
        peer, attention(1, heads, length, dim), [*halves(3, 1, heads, length, dim)], 2 * heads * length**2 * dim
    )


def gradients(heads: int, length: int, dim: int) -> Trial:
    q, k, v, d_out = halves(4, heads, length, dim)
    forward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward
    out, log_sum = forward(q[None].float(), k[None].float(), v[None].float(), is_causal=True)
    kernel, sums = attention_backward(heads, length, dim), log_sum[0].contiguous()
    return against(
        lambda *x: [part[0] for part in backward(*(x[i][None] for i in (4, 0, 1, 2, 3)), log_sum, 0, True)],
        lambda *x: kernel(*x, sums),
        [q, k, v, out[0].half().contiguous(), d_out],
        5 * heads * length**2 * dim,
    )


def block_sparse(heads: int, length: int, dim: int) -> Trial:
    tiles = length // 64
    mask = (torch.rand(heads, tiles, tiles) < 0.3) | torch.eye(tiles, dtype=torch.bool)
    dense = mask.repeat_interleave(64, 1).repeat_interleave(64, 2)
    return against(
        lambda *x: F.scaled_dot_product_attention(*(part[None] for part in x), attn_mask=dense[None])[0],
        lambda *x: block_sparse_attention(*x, mask, dim**-0.5),
        [*halves(3, heads, tiles * 64, dim)],
        4 * int(dense.sum()) * dim,
    )


def linear(chunks: int, heads: int, dim: int) -> Trial:
    def in_chunks(*inputs: torch.Tensor) -> torch.Tensor:
        q, k, v = (x.transpose(0, 1).reshape(heads, chunks, 64, dim) for x in inputs)
        updates = k.mT @ v
        return ((q @ k.mT).tril() @ v + q @ (updates.cumsum(1) - updates)).flatten(1, 2).transpose(0, 1)

    inputs = [*halves(3, chunks * 64, heads, dim) / 4]
    return against(in_chunks, linear_attention, inputs, 4 * chunks * 64 * heads * dim * (dim + 64))


def decode(batch: int, heads: int, length: int) -> Trial:
    kernel, lengths = mla_decode(batch, heads, length), torch.full((batch,), length, dtype=torch.int32)
    return against(
        lambda q, cache: (q @ cache.mT * 576**-0.5).softmax(-1) @ cache[..., :512],
        lambda q, cache: kernel(q, cache, lengths),
        [halves(batch, heads, 576), halves(batch, length, 576)],
        2 * batch * heads * length * (576 + 512),
    )


def convolve(batch: int, side: int, channels: int) -> Trial:
    filters = halves(3, 3, channels, channels)
    weights = filters.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
    in_type = {dtype: weights.to(dtype) for dtype in (torch.float16, torch.float32)}
    return against(
        lambda image: F.conv2d(image.permute(0, 3, 1, 2), in_type[image.dtype], padding=1).permute(0, 2, 3, 1),
        lambda image: convolution(image, filters),
        [halves(batch, side, side, channels)],
        18 * batch * (side * channels) ** 2,
    )


def long_product(M: int, N: int, K: int) -> Trial:
    return against(torch.mm, split_k, [halves(M, K), halves(K, N)], 2 * M * N * K)


def grouped(M: int, N: int, K: int) -> Trial:
    cuts = sorted(random.Random(M).sample(range(M), 7))
    offsets = torch.tensor([0, *cuts, M], dtype=torch.int32)
    return against(
        lambda x, w: torch.cat([part @ weights for part, weights in zip(x.tensor_split(cuts), w, strict=True)]),
        lambda x, w: kernels.grouped_matmul(x, w, offsets),
        [halves(M, K), halves(8, K, N)],
        2 * M * N * K,
    )


def dequantize(M: int, N: int, groups: int) -> Trial:
    """PyTorch is given the weights already unpacked."""
    nibbles, scales = torch.randint(0, 16, (N, 128 * groups), dtype=torch.uint8), halves(groups, N)
    packed = nibbles[:, 0::2] | nibbles[:, 1::2] << 4
    weights = (nibbles.half() - 8) * scales.T.repeat_interleave(128, 1)
    return against(
        F.linear,
        lambda x, _: kernels.int4_matmul(x, packed, scales, group=128),
        [halves(M, 128 * groups), weights],
        2 * M * weights.numel(),
    )


def times_vector(height: int, width: int) -> Trial:
    return against(torch.mv, gemv(height, width), [halves(height, width), halves(width)], 2 * height * width)


def norm(height: int, width: int) -> Trial:
    inputs = [halves(height, width), halves(width)]
    return against(lambda x, gain: F.rms_norm(x, (width,), gain, 1e-6), rms_norm, inputs, 4 * height * width)


def largest(height: int, width: int) -> Trial:
    # No two values of a row are equal, so their places are unique.
    logits = torch.rand(height, width).argsort().float()
    return against(lambda x: x.topk(8), lambda x: top_k(x, 8), [logits], logits.nbytes)


def row(name: str, trial: Callable[..., Trial], shape: tuple[int, ...], unit: str = GFLOPS) -> Row:
    def draw(generator: random.Random) -> tuple[int, ...]:
        """The last size is a tile's in most examples, so it stays."""
        return (*(generator.randint(size // 2, 2 * size) for size in shape[:-1]), shape[-1])

    return Row(f"example, {name}", "PyTorch", unit, None, trial, [shape], draw)


ROWS = [
    row("attention", causal_attention, (8, 1024, 128)),
    row("attention_backward", gradients, (8, 1024, 64)),
    row("block_sparse_attention", block_sparse, (8, 1024, 128)),
    row("convolution", convolve, (4, 28, 128)),
    row("dequantize_gemm", dequantize, (16, 2048, 16)),
    row("gemv", times_vector, (4096, 4096), GIGABYTES),
    row("grouped_gemm", grouped, (2048, 512, 512)),
    row("linear_attention", linear, (16, 8, 128)),
    row("mla_decode", decode, (4, 128, 1024)),
    row("rms_norm", norm, (2048, 4096), GIGABYTES),
    row("split_k", long_product, (256, 512, 4096)),
    row("top_k", largest, (16384, 128), GIGABYTES),
    layers.row("window_attention", layers.attention, (2, 2048, 512, 64), GFLOPS, "cpu"),
    layers.row("selective_scan", layers.scan, (4, 256, 2048, 16), GIGABYTES, "cpu"),
    layers.row("cross_entropy", layers.loss, (256, 50257), GIGABYTES, "cpu"),
    layers.row("moe_routing", layers.routing, (4096, 2048, 128, 8), GIGABYTES, "cpu"),
    layers.row("hadamard", layers.transform, (1024, 64), GIGABYTES, "cpu"),
]
