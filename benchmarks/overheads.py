"""Times the host's work in a call of a kernel that does next to nothing, beside NumPy, PyTorch and Triton.

The contenders take turns, in batches short enough that the GPU's queue never fills. Each figure is a median of batches.

Run it from the repository's root: python -m benchmarks.overheads
"""

import importlib.util
import statistics
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

import tilewright as tw
import tilewright.language as T
from examples.gemm import matmul

ROUNDS, BATCH = 101, 200


def add_into(A, B, C):
    n = T.const("n")
    A: T.Tensor((n,), "float32")
    B: T.Tensor((n,), "float32")
    C: T.Tensor((n,), "float32")
    with T.Kernel(1, threads=32):
        for i in T.Parallel(n):
            C[i] = A[i] + B[i]


def add_in_blocks(A, B, C, block):
    n = T.const("n")
    A: T.Tensor((n,), "float32")
    B: T.Tensor((n,), "float32")
    C: T.Tensor((n,), "float32")
    with T.Kernel(T.ceildiv(n, block)) as b:
        for i in T.Parallel(block):
            C[b * block + i] = A[b * block + i] + B[b * block + i]


def compare(title: str, statements: dict[str, str], names: dict[str, Any], wait: Callable[[], object]) -> None:
    timers = {label: timeit.Timer(statement, wait, globals=names) for label, statement in statements.items()}
    rounds = [[timer.timeit(BATCH) / BATCH for timer in timers.values()] for _ in range(ROUNDS)]
    print(f"{title}, in microseconds a call (median and quartiles)")
    for label, seconds in zip(timers, zip(*rounds, strict=True), strict=True):
        low, middle, high = (quartile * 1e6 for quartile in statistics.quantiles(seconds))
        print(f"  {label:36}{middle:6.2f}  ({low:.2f} to {high:.2f})")


def our_calls(target: str, a: Any, b: Any, c: Any) -> tuple[dict[str, str], dict[str, Any]]:
    eager = tw.jit(add_into, target=target)
    kernel = eager.compile(a, b, c)
    making = tw.compile(kernel.prim_func, out_idx=2, target=target)
    statements = {"kernel": "kernel(a, b, c)", "eager style": "eager(a, b, c)", "kernel, making c": "making(a, b)"}
    return statements, {"eager": eager, "kernel": kernel, "making": making, "a": a, "b": b, "c": c}


def on_cpu() -> None:
    statements, names = our_calls("cpu", *np.zeros((3, 32), np.float32))
    in_blocks = tw.jit(add_in_blocks, target="cpu")
    names |= {"add": np.add, "four": in_blocks.compile(*np.zeros((3, 32), np.float32), 8)}
    statements |= {"kernel of 4 blocks": "four(a, b, c)", "numpy.add": "add(a, b, c)"}
    compare("NumPy arrays", statements, names, lambda: None)

    a, b, c = np.zeros((3, 1 << 17), np.float32)
    names = {"add": np.add, "kernel": in_blocks.compile(a, b, c, 4096), "a": a, "b": b, "c": c}
    statements = {"kernel": "kernel(a, b, c)", "numpy.add": "add(a, b, c)"}
    compare("128k elements, on our own threads", statements, names, lambda: None)


def between_torch_operators() -> None:
    import torch

    a, b, c = torch.zeros(3, 1 << 17)
    names = {"add": torch.add, "kernel": tw.jit(add_in_blocks, target="cpu").compile(a, b, c, 4096)}
    ours, theirs = "kernel(a, b, c)", "add(a, b, out=c)"
    statements = {"kernel": ours, "torch.add": theirs, "one after the other": f"{ours}; {theirs}"}
    compare("128k elements, beside PyTorch", statements, names | {"a": a, "b": b, "c": c}, lambda: None)


def on_gpu() -> None:
    import torch

    statements, names = our_calls("cuda", *torch.zeros(3, 32, device="cuda"))
    gemm = tw.compile(matmul(128, 128, 256, (128, 128, 64)), target="cuda")
    x, y, z = (
        torch.zeros(shape, dtype=torch.bfloat16, device="cuda") for shape in ((128, 256), (256, 128), (128, 128))
    )
    names |= {"gemm": gemm, "x": x, "y": y, "z": z, "add": torch.add}
    statements[f"GEMM with {gemm.get_host_source().count('tensor map')} tensor maps"] = "gemm(x, y, z)"
    statements |= {"torch.add": "add(a, b, out=c)", "torch.add, making c": "add(a, b)"}
    if importlib.util.find_spec("triton"):
        from benchmarks import triton_kernels

        names["triton_add"] = triton_kernels.add
        statements["Triton"] = "triton_add[(1,)](a, b, c, 32)"
    compare(f"PyTorch tensors on {torch.cuda.get_device_name()}", statements, names, torch.cuda.synchronize)


def in_a_queue() -> None:
    """Times the device, which a first kernel holds up until the whole batch is queued."""
    import torch

    print("Queued kernels, in microseconds each on the device")
    a, b, c = torch.zeros(3, 32, device="cuda")
    for early in (True, False):
        kernel = tw.jit(add_into, target="cuda", pass_configs={"tw.overlap_launches": early}).compile(a, b, c)
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        times = []
        for _ in range(9):
            torch.cuda._sleep(10_000_000)
            start.record()
            for _ in range(BATCH):
                kernel(a, b, c)
            end.record()
            end.synchronize()
            times.append(1e3 * start.elapsed_time(end) / BATCH)
        print(f"  {'starting early' if early else 'starting late':36}{statistics.median(times):6.2f}")


if __name__ == "__main__":
    on_cpu()
    if importlib.util.find_spec("torch"):
        between_torch_operators()
    if tw.resolve_target("auto").kind == "cuda":
        on_gpu()
        in_a_queue()
