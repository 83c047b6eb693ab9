"""Examples that PyTorch has no single operator for, against the fastest ways that we know to write them in it.

The CPU's benchmark uses the same trials, with the eager peers.
"""

import functools
import math
import random
from collections.abc import Callable
from typing import Any

import torch

# torch.compile imports this at its first call, which fails if several threads make one at once.
import torch._inductor.compile_fx
import torch.nn.functional as F
from torch._higher_order_ops import associative_scan
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from examples import gemm
from examples.cross_entropy import cross_entropy
from examples.hadamard import hadamard
from examples.moe_routing import moe_routing
from examples.selective_scan import selective_scan
from examples.window_attention import window_attention

from .cases import TERABYTES, TFLOPS, Row, Trial

TOLERANCE = 1e-2
Tensor = torch.Tensor


def halves(device: str, *shape: int) -> Tensor:
    return torch.randn(shape, device=device).half()


def widened(inputs: list[Tensor]) -> list[Tensor]:
    return [tensor.float() if tensor.is_floating_point() else tensor for tensor in inputs]


def worst_error(results: Any, expected: Any) -> float:
    pairs = [(results, expected)] if torch.is_tensor(results) else zip(results, expected, strict=True)
    return max(gemm.check(result.double(), exact.double(), TOLERANCE) for result, exact in pairs)


def peer_of(function: Callable[..., Any], inputs: list[Tensor], compiled: bool) -> Callable[[], Any]:
    """A CPU gets float32 copies, made beforehand, since PyTorch is faster with those there."""
    function = torch.compile(function, dynamic=False) if compiled else function
    return functools.partial(function, *(inputs if inputs[0].is_cuda else widened(inputs)))


def attention(device: str, compiled: bool, heads: int, length: int, window: int, dim: int) -> Trial:
    """Eight query heads share each head of keys. A sink scales a head's output by the share that it leaves."""

    def in_window(_batch: Any, _head: Any, query: Tensor, key: Tensor) -> Tensor:
        return (query >= key) & (query - key < window)

    def sunk(out: Tensor, log_sum: Tensor, sinks: Tensor) -> Tensor:
        return out * (log_sum - sinks[:, None]).sigmoid().to(out.dtype)[..., None]

    def flash(q: Tensor, k: Tensor, v: Tensor, sinks: Tensor) -> Tensor:
        arguments = (*(x.transpose(1, 2) for x in (q, k, v)), None, None, length, length, 0.0, True, False)
        out, log_sum, *_ = torch.ops.aten._flash_attention_forward(
            *arguments, window_size_left=window - 1, window_size_right=0
        )
        return sunk(out.transpose(1, 2), log_sum, sinks)

    def flex(q: Tensor, k: Tensor, v: Tensor, sinks: Tensor) -> Tensor:
        return sunk(*flex_attention(q, k, v, block_mask=blocks, enable_gqa=True, return_lse=True), sinks)

    def in_strips(q: Tensor, k: Tensor, v: Tensor, sinks: Tensor) -> Tensor:
        """Each strip of queries meets only the keys that it can see."""
        strips = []
        for start in range(0, length, 128):
            rows, seen = slice(start, start + 128), slice(max(0, start - window + 1), start + 128)
            if q.is_cuda:
                keys, values = (x[:, :, seen].repeat_interleave(8, 1) for x in (k, v))
                scores = q[:, :, rows] @ keys.mT * dim**-0.5 + mask[rows, seen]
                strips.append(sunk(scores.softmax(-1) @ values, scores.logsumexp(-1), sinks))
            else:
                fused = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
                out, log_sum = fused(q[:, :, rows], k[:, :, seen], v[:, :, seen], attn_mask=mask[rows, seen])
                strips.append(sunk(out, log_sum, sinks))
        return torch.cat(strips, 2)

    positions = torch.arange(length, device=device)
    visible = in_window(None, None, positions[:, None], positions)
    mask = torch.where(visible, 0.0, -math.inf)
    blocks = create_block_mask(in_window, None, None, length, length, device) if compiled else None
    sinks = 5 + torch.randn(8 * heads, device=device)
    inputs = [halves(device, 1, 8 * heads, length, dim), *halves(device, 2, 1, heads, length, dim), sinks]
    return Trial(
        lambda: window_attention(*inputs, window),
        lambda result: worst_error(result, in_strips(*widened(inputs))),
        peer_of(flex if compiled else flash if device == "cuda" else in_strips, inputs, compiled),
        4 * 8 * heads * int(visible.sum()) * dim,
    )


def scan_by_steps(x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    state, outputs = torch.zeros(len(x), *a.shape, device=x.device), []
    for step, push, into, out_of in zip(*(part.float().unbind(1) for part in (dt, dt * x, b, c)), strict=True):
        state.mul_((step[..., None] * a).exp_()).addcmul_(push[..., None], into[:, None])
        outputs.append(out_of[:, None] @ state.mT)
    return torch.cat(outputs, 1).to(x.dtype)


def scan_at_once(x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    def chain(first: tuple[Tensor, Tensor], second: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        return first[0] * second[0], first[1] * second[0] + second[1]

    step = dt.float()[..., None]
    _, states = associative_scan(chain, ((step * a).exp(), step * x[..., None] * b[:, :, None]), dim=1)
    return (states * c[:, :, None]).sum(-1).to(x.dtype)


def scan(device: str, compiled: bool, batch: int, length: int, channels: int, states: int) -> Trial:
    x, dt = halves(device, 2, batch, length, channels)
    a = -torch.randn(channels, states, device=device).abs()
    inputs = [x, dt.abs() / 8, a, *halves(device, 2, batch, length, states)]
    return Trial(
        lambda: selective_scan(*inputs),
        lambda result: worst_error(result, scan_by_steps(*widened(inputs))),
        peer_of(scan_at_once if compiled else scan_by_steps, inputs, compiled),
        3 * x.nbytes,
    )


def loss_in_place(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    logs = logits.log_softmax(1)
    losses = F.nll_loss(logs, labels, reduction="none")
    return losses, logs.exp_().scatter_add_(1, labels[:, None], logs.new_full((len(labels), 1), -1))


def loss_by_formula(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    logs = logits.float().log_softmax(1)
    chosen = torch.arange(logits.shape[1], device=logits.device) == labels[:, None]
    return F.nll_loss(logs, labels, reduction="none"), (logs.exp() - chosen.float()).to(logits.dtype)


def loss(device: str, compiled: bool, rows: int, vocabulary: int) -> Trial:
    inputs = [4 * halves(device, rows, vocabulary), torch.randint(vocabulary, (rows,), device=device)]
    return Trial(
        lambda: cross_entropy(*inputs),
        lambda results: worst_error(results, loss_in_place(*widened(inputs))),
        peer_of(loss_by_formula if compiled else loss_in_place, inputs, compiled),
        2 * inputs[0].nbytes,
    )


def routing(device: str, compiled: bool, tokens: int, hidden: int, experts: int, k: int) -> Trial:
    def route(x: Tensor, router: Tensor) -> tuple[Tensor, ...]:
        best, chosen = F.linear(x, router).topk(k)
        flat = chosen.flatten()
        counts = flat.new_zeros(experts).scatter_add_(0, flat, torch.ones_like(flat))
        return chosen, best.float().softmax(1), counts, flat.short().argsort()

    def check(results: list[Tensor]) -> float:
        """Near ties may go either way, so the experts are judged by their logits."""
        chosen, gates, counts, order = results
        flat, logits = chosen.flatten().long(), F.linear(*widened(inputs))
        torch.testing.assert_close(counts.long(), flat.bincount(minlength=experts))
        torch.testing.assert_close(order.long().sort().values, torch.arange(len(flat), device=device))
        torch.testing.assert_close(flat[order], flat.sort().values)
        best = logits.topk(k).values
        return worst_error([logits.gather(1, chosen.long()), gates], [best, best.softmax(1)])

    inputs = [halves(device, tokens, hidden), halves(device, experts, hidden) * hidden**-0.5]
    return Trial(lambda: moe_routing(*inputs, k), check, peer_of(route, inputs, compiled), inputs[0].nbytes)


def transform(device: str, compiled: bool, rows: int, side: int) -> Trial:
    """A row of side * side elements takes two small products, which PyTorch runs faster than butterflies."""

    def by_products(x: Tensor, matrix: Tensor) -> Tensor:
        return (matrix @ (x.view(rows, side, side) @ matrix)).flatten(1)

    pair = torch.tensor([[1.0, 1.0], [1.0, -1.0]], device=device)
    matrix = functools.reduce(torch.kron, [pair] * (side.bit_length() - 1)) * side**-0.5
    inputs = [halves(device, rows, side * side), matrix.half()]
    return Trial(
        lambda: hadamard(inputs[0]),
        lambda result: worst_error(result, by_products(*widened(inputs))),
        peer_of(by_products, inputs, compiled),
        2 * inputs[0].nbytes,
    )


def row(
    name: str, trial: Callable[..., Trial], shape: tuple[int, ...], unit: str, device: str, compiled: bool = False
) -> Row:
    def draw(generator: random.Random) -> tuple[int, ...]:
        return (generator.randint(max(1, shape[0] // 2), 2 * shape[0]), *shape[1:])

    peer = "torch.compile" if compiled else "eager PyTorch"
    return Row(f"layer, {name}, {peer}", peer, unit, None, functools.partial(trial, device, compiled), [shape], draw)


ROWS = [
    row(*case, "cuda", compiled)
    for case in [
        ("window_attention", attention, (8, 8192, 1024, 64), TFLOPS),
        ("selective_scan", scan, (8, 1024, 4096, 16), TERABYTES),
        ("cross_entropy", loss, (4096, 50257), TERABYTES),
        ("moe_routing", routing, (16384, 2048, 128, 8), TERABYTES),
        ("hadamard", transform, (16384, 64), TERABYTES),
    ]
    for compiled in (False, True)
]
