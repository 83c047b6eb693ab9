"""Times the simulator on a 256 x 256 x 128 GEMM.

Run it from the repository's root: python -m benchmarks.simulator
"""

from functools import partial

import numpy as np

import tilewright as tw
from benchmarks.overheads import median_seconds
from examples.gemm import matmul

TARGETS: dict[str, dict[str, object]] = {
    "sm_90a": {"kind": "sim"},
    "sm_80": {"kind": "sim", "arch": "sm_80"},
    "unlowered": {"kind": "sim", "lowered": False},
}

if __name__ == "__main__":
    random = np.random.default_rng(0)
    a, b = (random.normal(size=shape).astype(np.float16) for shape in [(256, 128), (128, 256)])
    for name, target in TARGETS.items():
        kernel = tw.compile(matmul(256, 256, 128, dtype="float16"), out_idx=[2], target=target)
        print(f"{name}: {median_seconds(partial(kernel, a, b), repeat=5):.3f} s")
