"""Attention and its gradients against cuDNN, and decoding from a paged cache."""

import random
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from examples.gemm import check
from tilewright import kernels

from .cases import TERABYTES, TFLOPS, Row, Trial, device_copy, normal

TOKENS, WIDTH = 16384, 2048
LATENT, CACHE_WIDTH = 512, 576
# Weights and results are each rounded to the 8 bits of bfloat16, and gradients pass through two more roundings.
TOLERANCE, GRADIENT_TOLERANCE = 4e-2, 8e-2


def exact_attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    """For matrices of tokens by width, in float32."""
    scores = q.float() @ k.float().mT * q.shape[-1] ** -0.5
    if causal:
        scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -torch.inf)
    return scores.softmax(-1) @ v.float()


def cudnn_attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        heads_first = (x.transpose(1, 2) for x in (q, k, v))
        return scaled_dot_product_attention(*heads_first, is_causal=causal).transpose(1, 2)


def operations(q: torch.Tensor, causal: bool) -> int:
    return (2 if causal else 4) * q.numel() * q.shape[1]


def check_in_pieces(result: torch.Tensor, exact: torch.Tensor, tolerance: float) -> float:
    """Under a causal mask, early tokens average few terms and are far larger, so each piece has its own usual size."""
    pieces = max(len(exact) // 256, 1)
    pairs = zip(result.tensor_split(pieces), exact.tensor_split(pieces), strict=True)
    return max(check(ours, wanted, tolerance) for ours, wanted in pairs)


def checked_heads(q: torch.Tensor) -> list[tuple[Any, ...]]:
    """The first head of the first sequence, and the last of the last."""
    return [(0, slice(None), 0), (len(q) - 1, slice(None), q.shape[2] - 1)]


def forward(batch: int, length: int, heads: int, dim: int, mask: str) -> Trial:
    return forward_on(*(normal(batch, length, heads, dim) for _ in range(3)), mask)


def forward_on(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: str) -> Trial:
    causal = mask == "causal"

    def check_result(out: torch.Tensor) -> float:
        return max(
            check_in_pieces(out[at], exact_attention(q[at], k[at], v[at], causal), TOLERANCE) for at in checked_heads(q)
        )

    return Trial(
        lambda: kernels.attention(q, k, v, causal=causal),
        check_result,
        lambda: cudnn_attention(q, k, v, causal),
        operations(q, causal),
    )


def backward(batch: int, length: int, heads: int, dim: int, mask: str) -> Trial:
    return backward_on(*(normal(batch, length, heads, dim) for _ in range(4)), mask)


def backward_on(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, d_out: torch.Tensor, mask: str) -> Trial:
    causal = mask == "causal"
    out, log_sum = kernels.attention(q, k, v, causal=causal, return_log_sum=True)
    leaves = [x.detach().requires_grad_() for x in (q, k, v)]
    recorded: list[torch.Tensor] = []

    def peer() -> object:
        # `sdpa_kernel` sets global state, so this waits until the trial runs alone.
        if not recorded:
            recorded.append(cudnn_attention(*leaves, causal))
        return torch.autograd.grad(recorded, leaves, d_out, retain_graph=True)

    def check_result(gradients: tuple[torch.Tensor, ...]) -> float:
        errors = []
        for at in checked_heads(q):
            head = [x[at].float().requires_grad_() for x in (q, k, v)]
            exact = torch.autograd.grad(exact_attention(*head, causal), head, d_out[at].float())
            errors += [
                check_in_pieces(ours[at], wanted, GRADIENT_TOLERANCE)
                for ours, wanted in zip(gradients, exact, strict=True)
            ]
        return max(errors)

    return Trial(
        lambda: kernels.attention_backward(q, k, v, out, log_sum, d_out, causal=causal),
        check_result,
        peer,
        2.5 * operations(q, causal),
    )


def shuffled_pages(batch: int, length: int, page: int) -> tuple[torch.Tensor, torch.Tensor]:
    """A table of pages, and the lengths."""
    table = torch.randperm(batch * -(-length // page), dtype=torch.int32, device="cuda").view(batch, -1)
    return table, torch.full((batch,), length, dtype=torch.int32, device="cuda")


def check_decode(
    out: torch.Tensor, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, table: Any, length: int
) -> float:
    errors = []
    for b in (0, len(q) - 1):
        keys, values = (cache[table[b]].flatten(0, 1)[:length].transpose(0, 1) for cache in (k, v))
        exact = exact_attention(q[b].unflatten(0, (len(keys), -1)), keys, values, False)
        errors.append(check(out[b], exact.flatten(0, 1), TOLERANCE))
    return max(errors)


def paged_decode(batch: int, length: int, heads: int, kv_heads: int, dim: int, page: int) -> Trial:
    table, lengths = shuffled_pages(batch, length, page)
    q = normal(batch, heads, dim)
    k, v = (normal(table.numel(), page, kv_heads, dim) for _ in range(2))
    traffic = 2 * batch * length * kv_heads * dim * k.element_size()
    return Trial(
        lambda: kernels.paged_decode(q, k, v, table, lengths),
        lambda out: check_decode(out, q, k, v, table, length),
        device_copy(traffic),
        traffic,
    )


def mla_decode(batch: int, length: int, heads: int) -> Trial:
    page = 64
    table, lengths = shuffled_pages(batch, length, page)
    return mla_decode_on(normal(batch, heads, CACHE_WIDTH), normal(table.numel(), page, 1, CACHE_WIDTH), table, lengths)


def mla_decode_on(q: torch.Tensor, cache: torch.Tensor, table: torch.Tensor, lengths: torch.Tensor) -> Trial:
    length = int(lengths[0])
    return Trial(
        lambda: kernels.mla_decode(q, cache, table, lengths, latent=LATENT),
        lambda out: check_decode(out, q, cache, cache[..., :LATENT], table, length),
        None,
        2 * q.shape[0] * q.shape[1] * length * (CACHE_WIDTH + LATENT),
    )


def attention_shapes(dims: tuple[int, ...]) -> list[tuple[Any, ...]]:
    return [
        (TOKENS // length, length, WIDTH // dim, dim, mask)
        for dim in dims
        for mask in ("full", "causal")
        for length in (1024, 4096, 16384)
    ]


def draw_attention(generator: random.Random, dims: tuple[int, ...]) -> tuple[Any, ...]:
    length, dim = round(2 ** generator.uniform(10, 14)), generator.choice(dims)
    return TOKENS // length, length, generator.randint(8, 32), dim, generator.choice(("full", "causal"))


def draw_decode(generator: random.Random) -> tuple[Any, ...]:
    batch, kv_heads = round(2 ** generator.uniform(0, 6)), generator.choice((2, 4, 8))
    length = generator.randint(1 << 20, 1 << 22) // (batch * kv_heads)
    heads = kv_heads * generator.choice((1, 4, 7, 8))
    return batch, length, heads, kv_heads, generator.choice((64, 128)), generator.choice((16, 32, 64, 256))


def draw_mla_decode(generator: random.Random) -> tuple[Any, ...]:
    return 128, generator.randint(2048, 16384), 128


DECODE_SHAPES = [
    (1, 131072, 32, 8, 128, 64),
    (8, 32768, 32, 8, 128, 16),
    (8, 32768, 64, 8, 128, 256),
    (64, 8192, 32, 8, 128, 16),
    (64, 8192, 64, 8, 128, 64),
    (16, 16384, 64, 8, 64, 64),
]

ROWS = [
    Row(
        "attention forward",
        "cuDNN",
        TFLOPS,
        0.97,
        forward,
        attention_shapes((64, 128, 256)),
        lambda generator: draw_attention(generator, (64, 128, 256)),
    ),
    Row(
        "attention backward",
        "cuDNN",
        TFLOPS,
        0.8,
        backward,
        attention_shapes((64, 128)),
        lambda generator: draw_attention(generator, (64, 128)),
    ),
    Row("paged decode", "device copy", TERABYTES, 0.85, paged_decode, DECODE_SHAPES, draw_decode),
    Row(
        "MLA decode",
        None,
        TFLOPS,
        480,
        mla_decode,
        [(128, length, 128) for length in (4096, 8192, 16384)],
        draw_mla_decode,
    ),
]
