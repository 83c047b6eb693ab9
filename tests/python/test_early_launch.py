"""Which kernels start while the one before them drains, and what their source then may not promise."""

import pytest

import tilewright as tw
import tilewright.language as T
from examples.gemm import matmul


def compiled(func, arch="sm_90a", **pass_configs):
    return tw.compile(func, target={"kind": "cuda", "arch": arch}, pass_configs=pass_configs)


def copy_rows(rows, meet=False):
    @T.prim_func
    def main(X: T.Tensor((rows, 128), "float32"), Y: T.Tensor((rows, 128), "float32")):
        with T.Kernel(1, threads=128):
            for row in T.serial(rows):
                for i in T.Parallel(128):
                    Y[row, i] = X[row, i]
            if meet:
                T.sync_grid()

    return main


@pytest.mark.parametrize("func", [copy_rows(1), matmul(256, 256, 256)], ids=["threads load", "a producer loads"])
def test_early_kernel_waits_and_calls_no_tensor_constant(func):
    kernel = compiled(func)
    assert "starts early" in kernel.get_host_source()
    assert kernel.get_kernel_source().count("griddepcontrol.wait") == 1
    assert "__restrict__" not in kernel.get_kernel_source()


@pytest.mark.parametrize(
    ("func", "options"),
    [
        (copy_rows(100), {}),
        (copy_rows(1, meet=True), {}),
        (copy_rows(1), {"arch": "sm_80"}),
        (copy_rows(1), {"tw.overlap_launches": False}),
    ],
    ids=["loads follow stores", "grid barrier", "older device", "switched off"],
)
def test_other_kernels_start_late_and_keep_their_constants(func, options):
    kernel = compiled(func, **options)
    assert "starts early" not in kernel.get_host_source()
    assert "griddepcontrol" not in kernel.get_kernel_source()
    assert "__restrict__ X" in kernel.get_kernel_source()
