"""Which threads run a CPU kernel. Each case has a process of its own, since threads are counted once and then kept."""

import ctypes.util
import importlib.util
import os
import subprocess
import sys

import pytest

PRELUDE = """
import os, signal, time
import numpy as np
import tilewright as tw
import tilewright.language as T
from tilewright._core import cpu_thread_count

signal.alarm(60)

@tw.jit(target="cpu")
def double(X):
    n = T.dynamic("n")
    X: T.Tensor((n,), "float32")
    Y = T.empty((n,), "float32")
    with T.Kernel(T.ceildiv(n, 256)) as b:
        for i in T.Parallel(256):
            Y[b * 256 + i] = X[b * 256 + i] * 2
    return Y

def work(n=1 << 20):
    x = np.arange(n, dtype=np.float32)
    assert (double(x) == 2 * x).all()

def threads():
    return set(os.listdir("/proc/self/task"))

def started_by(action):
    before = threads()
    action()
    return len(threads() - before)

def in_child(action):
    if (child := os.fork()) == 0:
        signal.alarm(30)
        action()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

work(1)
"""

GOMP = """
import ctypes
gomp = ctypes.CDLL("libgomp.so.1", ctypes.RTLD_GLOBAL)
def their_work():
    gomp.GOMP_parallel(gomp.omp_get_thread_num, None, 0, 0)
set_threads = gomp.omp_set_num_threads
"""

TORCH = """
import torch
def their_work():
    assert torch.ones(1 << 20).sum() == 1 << 20
set_threads = torch.set_num_threads
"""

HOSTS = [
    pytest.param(GOMP, id="libgomp", marks=pytest.mark.skipif(not ctypes.util.find_library("gomp"), reason="absent")),
    pytest.param(TORCH, id="torch", marks=pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="absent")),
]


@pytest.fixture
def run(tmp_path):
    def run_script(*parts, **variables):
        script = tmp_path / "script.py"
        script.write_text("\n".join(parts))
        environment = {name: value for name, value in os.environ.items() if not name.startswith("OMP_")}
        environment |= {"OPENBLAS_NUM_THREADS": "1", **variables}
        result = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr

    return run_script


def test_threads_follow_the_affinity_and_the_variable_in_each_forked_child(run):
    check = """
def expect(count):
    assert started_by(work) == count - 1
    assert started_by(work) == 0 and cpu_thread_count() == count

def pinned():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    expect(1)

def asked():
    os.environ["OMP_NUM_THREADS"] = "3"
    expect(3)
    in_child(lambda: expect(3))

expect(len(os.sched_getaffinity(0)))
in_child(pinned)
in_child(asked)
work()
"""
    run(PRELUDE, check)


@pytest.mark.parametrize("host", HOSTS)
def test_the_programs_openmp_threads_are_shared_and_survive_forks(run, host):
    check = """
set_threads(3)
time.sleep(0.02)  # We look for a newly loaded runtime only every few milliseconds.
assert cpu_thread_count() == 3
assert started_by(work) == 2
assert started_by(their_work) == 0
# Without us, a child that used OpenMP would hang here.
in_child(lambda: (work(), their_work(), work()))
their_work()
assert started_by(work) == 0
set_threads(1)
assert cpu_thread_count() == 1
work()
"""
    run(PRELUDE, host, check)


@pytest.mark.parametrize("host", HOSTS)
def test_a_child_may_be_the_first_to_load_us(run, host):
    fork = """
import os
set_threads(2)
their_work()
if child := os.fork():
    raise SystemExit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    run(host, fork, PRELUDE, "work()\nos._exit(0)", OMP_NUM_THREADS="2")
