"""Times ResNet-18 in float16 at batch 1 on a GPU, in turn with torch.compile and its CUDA graphs, and both compiles.

Run it from the repository's root: python -m benchmarks.gpu_resnet
"""

import os
import tempfile
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F

import tilewright as tw
from benchmarks.gemm import in_turn
from tilewright import relay
from tilewright.contrib.graph_executor import GraphModule
from tilewright.relay.testing import resnet

# Of the largest probability, after some twenty roundings to float16.
TOLERANCE = 2e-2
RUNS = 200


def network(x: torch.Tensor, weights: dict[str, torch.Tensor]) -> torch.Tensor:
    def layer(x: torch.Tensor, name: str, stride: int = 1) -> torch.Tensor:
        kernel = weights[f"{name}_weight"]
        statistics = (weights[f"{name}_{part}"] for part in ("moving_mean", "moving_var", "gamma", "beta"))
        return F.batch_norm(F.conv2d(x, kernel, None, stride, kernel.shape[2] // 2), *statistics)

    x = F.max_pool2d(layer(x, "conv0", 2).relu(), 3, 2, 1)
    for stage in range(1, 5):
        for unit in (1, 2):
            name, stride = f"stage{stage}_unit{unit}", 2 if stage > 1 and unit == 1 else 1
            y = layer(layer(x, f"{name}_conv1", stride).relu(), f"{name}_conv2")
            x = (y + (layer(x, f"{name}_shortcut", 2) if stride == 2 else x)).relu()
    return F.linear(x.mean((2, 3)), weights["fc_weight"], weights["fc_bias"]).softmax(1)


def seconds_of(work: Callable[[], object], runs: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(runs):
        work()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / runs


@torch.no_grad()
def main() -> None:
    tw.disable_cache()
    module, params = resnet.get_workload(dtype="float16")
    image = torch.randn(1, 3, 224, 224, dtype=torch.half, device="cuda")
    weights = {name: torch.from_numpy(value.numpy()).cuda() for name, value in params.items()}
    exact = network(image.double(), {name: value.double() for name, value in weights.items()})

    start = time.perf_counter()
    with tw.transform.PassContext(opt_level=3):
        ours = GraphModule(relay.build(module, "cuda", params=params)["default"](tw.cuda()))
    ours.run(data=image.cpu().numpy())
    torch.cuda.synchronize()
    print(f"Tilewright compiles in {time.perf_counter() - start:.1f} s", flush=True)
    seconds_of(ours.run, 3)
    error = (torch.from_numpy(ours.get_output(0).numpy()).cuda() - exact).abs().max() / exact.max()
    print(f"Its error is {error:.1e}", flush=True)
    if not error <= TOLERANCE:
        raise SystemExit(f"That is more than {TOLERANCE}.")

    for name, value in weights.items():
        weights[name] = value.contiguous(memory_format=torch.channels_last) if value.ndim == 4 else value
        torch._dynamo.mark_static_address(weights[name])
    torch._dynamo.mark_static_address(image)
    compiled = torch.compile(network, mode="reduce-overhead")

    def theirs() -> torch.Tensor:
        return compiled(image, weights)

    print(f"torch.compile takes {seconds_of(theirs):.1f} s", flush=True)
    seconds_of(theirs, 5)
    own, peer = in_turn(ours.run, theirs, timer=lambda call: 1e3 * seconds_of(call, RUNS))
    print(f"A run takes {own:.3f} ms against {peer:.3f} ms: {peer / own:.2f}x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty:
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=empty, TRITON_CACHE_DIR=empty)
        main()
