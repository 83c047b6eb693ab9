"""Times the two hand-scheduled examples in turn with cuBLAS and cuDNN, in bfloat16, after checking every element.

Run it from the repository's root: python -m benchmarks.expert
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import tilewright as tw
from benchmarks.gemm import in_turn
from examples.gemm import check

# The examples import their harness as a neighbour.
sys.path.append(str(Path(__file__).parents[1] / "examples"))


def report(label: str, operations: float, ours: Callable[[], Any], peer: Callable[[], Any], peer_name: str) -> None:
    mine, theirs = (1e-9 * operations / milliseconds for milliseconds in in_turn(ours, peer))
    print(f"{label}: {mine:.0f} TFLOP/s, {peer_name} {theirs:.0f}, ratio {mine / theirs:.2f}", flush=True)


def time_gemm(torch: Any, size: int) -> None:
    from examples.expert_gemm import CLUSTER, expert_gemm

    clusters = torch.cuda.get_device_properties(0).multi_processor_count // CLUSTER
    a, b = torch.randn(2, size, size, dtype=torch.bfloat16, device="cuda")
    ours = partial(expert_gemm(size, size, size, clusters, "bfloat16"), a, b)
    check(ours().double(), a.double() @ b.double(), tolerance=2**-8)
    report(f"GEMM {size}^3", 2 * size**3, ours, partial(torch.matmul, a, b), "cuBLAS")


def time_attention(torch: Any, batch: int, heads: int, length: int, dim: int) -> None:
    from torch.nn.attention import SDPBackend, sdpa_kernel

    from examples.expert_attention import expert_attention

    inputs = torch.randn(3, batch, heads, length, dim, dtype=torch.bfloat16, device="cuda")
    ours = partial(expert_attention(batch, heads, length, dim, "bfloat16"), *inputs)
    by_head = zip(*inputs.flatten(1, 2).double(), strict=True)
    exact = torch.stack([(q @ k.T / dim**0.5).softmax(-1) @ v for q, k, v in by_head])
    check(ours().flatten(0, 1).double(), exact, tolerance=2e-2)
    peer = partial(torch.nn.functional.scaled_dot_product_attention, *inputs)
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        report(f"attention, head {dim}, length {length}", 4 * batch * heads * length**2 * dim, ours, peer, "cuDNN")


def main() -> None:
    if tw.resolve_target("auto").arch != "sm_90a":
        print("The hand-scheduled examples are skipped: there is no Hopper GPU.", file=sys.stderr)
        return
    import torch

    torch.manual_seed(0)
    print(torch.cuda.get_device_name())
    for size in (4096, 8192):
        time_gemm(torch, size)
    time_attention(torch, 4, 16, 4096, 128)


if __name__ == "__main__":
    main()
