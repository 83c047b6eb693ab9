"""Times the simulator on a 256 x 256 x 128 GEMM.

Run it from the repository's root: python -m benchmarks.simulator
"""

import tilewright as tw
from examples.gemm import matmul

TARGETS: dict[str, dict[str, object]] = {
    "sm_90a": {"kind": "sim"},
    "sm_80": {"kind": "sim", "arch": "sm_80"},
    "unlowered": {"kind": "sim", "lowered": False},
}

if __name__ == "__main__":
    for name, target in TARGETS.items():
        kernel = tw.compile(matmul(256, 256, 128, dtype="float16"), out_idx=[2], target=target)
        print(f"{name}: {kernel.get_profiler().do_bench(n_warmup=1, n_repeat=5, return_mode='median'):.0f} ms")
