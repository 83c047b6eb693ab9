"""Calls from many threads, and a great many calls."""

import gc
import os
import pathlib
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
import tilewright.language as T


def scaled_sum(A, B, factor=1):
    n = T.const("n")
    A: T.Tensor((n,), "float32")
    B: T.Tensor((n,), "float32")
    C = T.empty((n,), "float32")
    with T.Kernel(T.ceildiv(n, 32), threads=32) as block:
        for i in T.Parallel(32):
            C[block * 32 + i] = (A[block * 32 + i] + B[block * 32 + i]) * factor
    return C


def test_threads_share_an_eager_function_from_its_first_call(run):
    eager, start = tw.jit(target=run.target)(scaled_sum), threading.Barrier(8)

    def work(thread):
        start.wait()
        for step in range(20):
            a = np.arange([32, 100][thread % 2], dtype=np.float32) + 1000 * thread + step
            assert_array_equal(run.call(eager, a, a + 1, 1 + step % 2), (2 * a + 1) * (1 + step % 2))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_python_runs_while_a_kernel_does():
    @T.prim_func
    def handshake(Flags: T.Tensor((3,), "int32")):
        with T.Kernel(1, threads=1):
            T.atomic_add(Flags[0], 1)
            for _ in T.serial(2**30):
                if T.atomic_add(Flags[1], 0, return_prev=True) != 0:
                    Flags[2] = 1
                    break

    flags = np.zeros(3, np.int32)
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(tw.compile(handshake, target="cpu"), flags)
        while flags[0] == 0 and not call.done():
            os.sched_yield()
        flags[1] = 1
        call.result()
    assert flags[2] == 1


def resident_bytes():
    return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_a_million_calls_take_no_memory(run):
    if run.kind == "sim":
        pytest.skip("the simulator is too slow")
    a = np.ones(32, np.float32)
    if run.kind == "cuda":
        import torch

        a = torch.from_numpy(a).cuda()
    eager = tw.jit(target=run.target)(scaled_sum)
    kernel = eager.compile(a, a)

    def memory_after(calls):
        for _ in range(calls // 2):
            total = eager(kernel(a, a), a, factor=0.5)
        assert total.tolist() == [1.5] * 32
        return resident_bytes(), sys.getrefcount(a), torch.cuda.memory_allocated() if run.kind == "cuda" else 0

    host_before, *before = memory_after(20_000)
    host_after, *after = memory_after(1_000_000)
    assert host_after - host_before < 1_000_000
    assert after == before


def test_an_eager_function_is_freed_with_its_kernels():
    eager, a = tw.jit(target="cpu")(scaled_sum), np.ones(32, np.float32)
    kernel = weakref.ref(eager.compile(a, a))
    del eager
    gc.collect()
    assert kernel() is None
