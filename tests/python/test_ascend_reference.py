"""Kernels for an NPU's three cores, which mean the same on every target."""

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as T


def small_integers(*shape, seed=0):
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(np.float16)


@pytest.fixture
def run_to_a_stop(run):
    if run.kind in ("cuda", "ascendc"):
        pytest.skip("a failed assertion ends the CUDA context, and Ascend C has none")
    return run


def test_unscoped_statements_run_in_program_order(run):
    # An NPU's cores must agree on how often they hand over.
    uneven = run.kind != "ascendc"

    @tw.jit(out_idx=[3], workspace_idx=[2], target=run.target)
    def make():
        @T.prim_func
        def main(
            A: T.Tensor((64, 32), "float16"),
            B: T.Tensor((16, 32), "float16"),
            Products: T.Tensor((2, 32, 16)),
            C: T.Tensor((64, 16)),
        ):
            with T.Kernel(2, is_npu=True) as (cid, vid):
                a, b = T.alloc_shared((32, 16), "float16"), T.alloc_L1((16, 16), "float16")
                left, right = T.alloc_L0A((32, 16), "float16"), T.alloc_L0B((16, 16), "float16")
                c = T.alloc_L0C((32, 16), "float")
                half, total = T.alloc_shared((16, 16), "float"), T.alloc_ub((16, 16), "float")
                steps = T.alloc_var("int32")
                T.tile.fill(total, vid)
                # The cores may leave this loop at different times, and the cube core sees 0 for vid.
                while steps < 5:
                    if steps == (2 - vid if uneven else 2):
                        break
                    T.copy(A[cid * 32, steps * 16], a)
                    T.copy(B[0, steps * 16], b)
                    T.copy(a, left)
                    T.copy(b, right, transpose=True)
                    T.mma(left, right, c, init=steps == 0)
                    T.copy(c, Products[cid, 0, 0], enable_relu=True)
                    T.copy(Products[cid, vid * 16, 0], half)
                    T.tile.add(total, total, half)
                    steps += 1
                for _ in T.serial(vid + 1):
                    T.tile.add(total, total, steps)
                T.copy(total, C[cid * 32 + vid * 16, 0])

        return main

    a, b = small_integers(64, 32), small_integers(16, 32, seed=1)
    first, whole = np.maximum(a[:, :16] @ b[:, :16].T, 0), np.maximum(a @ b.T, 0)
    on_second_core = (np.arange(64) // 16 % 2 == 1)[:, None]
    expected = np.where(on_second_core, first + 3 if uneven else first + whole + 5, first + whole + 2)
    np.testing.assert_array_equal(run.call(make(), a, b), expected)


def test_hand_overs_go_back_and_forth_between_scopes(run):
    @T.prim_func
    def main(
        Q: T.Tensor((64, 16), "float16"),
        K: T.Tensor((48, 16), "float16"),
        Out: T.Tensor((64, 16)),
        Scores: T.Tensor((2, 32, 16)),
        Weights: T.Tensor((2, 32, 16), "float16"),
        Parts: T.Tensor((2, 32, 16)),
        steps: T.int32,
    ):
        with T.Kernel(2, is_npu=True) as (cid, vid):
            q, k, p = T.alloc_L1((32, 16), "half"), T.alloc_L1((16, 16), "half"), T.alloc_L1((32, 16), "half")
            c = T.alloc_L0C((32, 16), "float")
            row = vid * 16
            with T.Scope("V"):
                total = T.alloc_ub((16, 16), "float")
                T.tile.fill(total, 0)
                for step in T.serial(4):
                    if step == 1:
                        continue
                    if step > steps:
                        break
                    scores, weights = T.alloc_ub((16, 16), "float"), T.alloc_ub((16, 16), "half")
                    T.wait_cross_flag(0)
                    T.copy(Scores[cid, row, 0], scores)
                    T.tile.relu(scores, scores)
                    T.copy(scores, weights)
                    T.copy(weights, Weights[cid, row, 0])
                    T.set_cross_flag("MTE3", 1)
                    T.wait_cross_flag(2 + step % 2)
                    T.copy(Parts[cid, row, 0], scores)
                    T.tile.add(total, total, scores)
                T.copy(total, Out[cid * 32 + row, 0])
            with T.Scope("C"):
                T.copy(Q[cid * 32, 0], q)
                for step in T.Pipelined(steps, num_stages=2):
                    T.copy(K[step * 16, 0], k)
                    T.gemm_v0(q, k, c, transpose_B=True, init=True)
                    T.copy(c, Scores[cid, 0, 0])
                    T.set_cross_flag("FIX", 0)
                    T.wait_cross_flag(1)
                    T.copy(Weights[cid, 0, 0], p)
                    T.gemm_v0(p, k, c, init=True)
                    T.copy(c, Parts[cid, 0, 0])
                    T.set_cross_flag("FIX", T.if_then_else(step == 2, 3, 2))

    kernel = run.compile(main, 2, workspace_idx=[3, 4, -2])
    q, k = small_integers(64, 16), small_integers(48, 16, seed=1)
    for steps in (2, 3):
        keys = k[: 16 * steps].astype(np.float32)
        np.testing.assert_array_equal(run.call(kernel, q, k, steps), np.maximum(q @ keys.T, 0) @ keys)


def test_vector_cores_meet_on_a_flag_and_blocks_on_a_barrier(run):
    def rotate(blocks, meet):
        @T.prim_func
        def main(A: T.Tensor((2 * blocks, 8))):
            with T.Kernel(blocks, is_npu=True) as (cid, vid), T.Scope("V"):
                a = T.alloc_ub(8, "float")
                T.copy(A[(cid * 2 + vid + 1) % (2 * blocks), :], a)
                meet()
                T.copy(a, A[cid * 2 + vid, :])

        return main

    def on_flag(mode):
        T.set_cross_flag("MTE2", 4, mode)
        T.wait_cross_flag(4)

    meetings = [(1, lambda: on_flag(1)), (3, lambda: on_flag(0))]
    for blocks, meet in meetings if run.kind == "ascendc" else [*meetings, (3, T.sync_all)]:
        a = np.arange(16 * blocks, dtype=np.float32).reshape(-1, 8)
        expected = np.roll(a, -1, 0)
        run(rotate(blocks, meet), None, a)
        np.testing.assert_array_equal(a, expected)


def test_a_broken_protocol_stops_with_its_line(run_to_a_stop):
    @T.prim_func
    def main(sets: T.int32, waits: T.int32, setters: T.int32):
        with T.Kernel(1, is_npu=True) as (_, vid):
            for _ in T.serial(waits):
                T.wait_cross_flag(3)
            for _ in T.serial(sets):
                if vid < setters:
                    T.set_cross_flag("MTE3", 3)

    kernel = run_to_a_stop.compile(main)
    kernel(5, 5, 2)
    for arguments in [(4, 5, 2), (5, 5, 1)]:
        with pytest.raises(RuntimeError, match="deadlock: the cube core") as stop:
            kernel(*arguments)
        assert "test_ascend_reference.py:" in str(stop.value)
    with pytest.raises(RuntimeError, match="15 sets"):
        kernel(16, 0, 2)


@pytest.mark.parametrize(
    ("on_cube", "message"),
    [
        (lambda ub, l1, scalar: T.set_cross_flag("FIX", 0, 0), "mode 0 joins different blocks"),
        (lambda ub, l1, scalar: T.fill(ub, 0), "is in UB"),
        (lambda ub, l1, scalar: T.fill(l1, scalar), "'scalar' comes from a tile of the vector cores"),
        (lambda ub, l1, scalar: T.set_cross_flag("FIX", 0) or T.sync_all(), "barrier for all blocks"),
    ],
)
def test_what_cannot_be_honoured_is_refused(on_cube, message):
    @T.prim_func
    def main():
        with T.Kernel(1, is_npu=True):
            ub, l1 = T.alloc_ub(8, "half"), T.alloc_L1((16, 16), "half")
            scalar = ub[0] + 1
            with T.Scope("C"):
                on_cube(ub, l1, scalar)

    with pytest.raises(tw.CompileError, match=rf"(?s){message}.*on_cube\(ub"):
        tw.compile(main, target="cpu")
