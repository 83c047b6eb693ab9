"""What the simulator tells a user about a faulty program."""

import signal

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as T

REFERENCE = {"kind": "sim", "lowered": False}
both_modes = pytest.mark.parametrize("mode", ["sim", REFERENCE], ids=["lowered", "reference"])
Vector = T.Tensor((128,), "int32")


def report_of(func, mode="sim"):
    kernel = tw.compile(func, out_idx=[1], target=mode)
    with pytest.raises(tw.SimulationError) as caught:
        kernel(np.arange(128, dtype=np.int32))
    return str(caught.value)


def test_iterations_that_depend_on_each_other_race():
    @T.prim_func
    def shift(X: Vector, Out: Vector):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((128,), "int32")
            T.copy(X, tile)
            for i in T.Parallel(127):
                after = tile[i + 1]
                tile[i] = after
            T.copy(tile, Out)

    report = report_of(shift)
    assert report.startswith("race on element")
    for phrase in ["shared buffer 'tile'", "read by thread", "after = tile[i + 1]", "tile[i] = after", __file__]:
        assert phrase in report


def test_blocks_that_add_without_atomics_race():
    @T.prim_func
    def accumulate(X: Vector, Out: Vector):
        with T.Kernel(2, threads=128):
            t = T.get_thread_binding()
            Out[t] += X[t] + 1

    report = report_of(accumulate)
    assert "global buffer 'Out'" in report
    assert "of block 0" in report and "of block 1" in report


@both_modes
def test_a_sum_that_was_not_cleared(mode):
    @T.prim_func
    def total(X: Vector, Out: Vector):
        with T.Kernel(1, threads=128):
            sums = T.alloc_fragment((128,), "int32")
            for i in T.Parallel(128):
                sums[i] += X[i]
            T.copy(sums, Out)

    report = report_of(total, mode)
    assert "a write to 'Out' depends on a part of 'sums' that nothing wrote" in report
    assert "T.copy(sums, Out)" in report


@both_modes
def test_a_loaded_index_outside_a_tile(mode):
    @T.prim_func
    def gather(X: Vector, Out: Vector):
        with T.Kernel(1, threads=128):
            table = T.alloc_shared((64,), "int32")
            T.clear(table)
            for i in T.Parallel(128):
                Out[i] = table[X[i]]

    report = report_of(gather, mode)
    assert report.startswith("out of range")
    assert "'table'" in report and "Out[i] = table[X[i]]" in report


@both_modes
def test_a_barrier_under_a_loaded_condition_deadlocks(mode):
    @T.prim_func
    def hang(X: Vector, Out: Vector):
        with T.Kernel(1, threads=128):
            t = T.get_thread_binding()
            if X[t] < 64:
                T.sync_threads()
            Out[t] = t

    report = report_of(hang, mode)
    assert report.startswith("deadlock")
    assert "threads 0-63 of block 0 wait" in report and "T.sync_threads()" in report


@both_modes
def test_printing_shows_what_is_undefined(mode, capsys):
    @T.prim_func
    def show(X: Vector):
        with T.Kernel(1, threads=32):
            pair = T.alloc_shared((2,), "int32")
            pair[0] = X[5]
            T.print(pair)

    tw.compile(show, target=mode)(np.arange(128, dtype=np.int32))
    assert sorted(capsys.readouterr().out.splitlines()) == ["pair[0] = 5", "pair[1] = undefined"]


@both_modes
def test_a_signal_stops_an_endless_loop(mode):
    @T.prim_func
    def spin(X: Vector):
        with T.Kernel(1, threads=32):
            count = T.alloc_var("int32")
            while X[0] == 0:
                count += 1
            X[1] = count

    kernel = tw.compile(spin, target=mode)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
            kernel(np.zeros(128, np.int32))
    finally:
        signal.signal(signal.SIGVTALRM, previous)
