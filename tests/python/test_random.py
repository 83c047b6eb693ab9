"""Random numbers. The known answers are those of cuRAND's own Philox4x32-10, from the headers of CUDA 13.0."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
import tilewright.language as T

# By seed, sequence and offset. The third carries into the counter's second word, and the last passes 2⁶⁴ numbers.
KNOWN = {
    (0x0, 0x0, 0x0): "6627e8d5 e169c58d bc57ac4c 9b00dbd8 f8e4cca4 5cb200db b1a574eb",
    (0x2A, 0x7, 0x3): "557398d3 e5dde940 600f6196 8fcdf8f1 2c8ed839 24ecfc6e f000aacd",
    (
        0x123456789ABCDEF0,
        0xFEDCBA9876543210,
        0x3FFFFFFFD,
    ): "aa5a42e4 d70a6e51 e042811f 55967395 400f3218 22d001be fd1835ca",
    (
        0xFFFFFFFFFFFFFFFF,
        0x7FFFFFFFFFFFFFFF,
        0xFFFFFFFFFFFFFFFE,
    ): "592503a0 a925a566 456fd906 b13108bb faa1e3e0 13bb406a c1a1397b",
}
# From (42, 7, 3): two of curand_uniform, three of curand_normal, and one more of curand_uniform.
KNOWN_FLOATS = [0.33379513, 0.89791733, -0.529602051, -1.29612076, 1.4720813, 0.937510192]


@T.prim_func
def draw(Starts: T.Tensor((4, 3), "uint64"), Y: T.Tensor((4, 7), "uint32")):
    with T.Kernel(1, threads=4):
        t = T.get_thread_binding()
        T.rng_init(Starts[t, 0], Starts[t, 1], Starts[t, 2])
        for i in T.serial(7):
            Y[t, i] = T.rng_rand()


@T.prim_func
def draw_floats(Y: T.Tensor((6,), "float32")):
    with T.Kernel(1, threads=32):
        T.rng_init(42, 7, 3)
        for i in T.serial(2):
            Y[i] = T.rng_rand_float()
        for i in T.serial(3):
            Y[2 + i] = T.rng_rand_float(dist="normal")
        Y[5] = T.rng_rand_float()


def test_the_bits_are_those_of_curand(run):
    want = [[int(word, 16) for word in words.split()] for words in KNOWN.values()]
    assert_array_equal(run(draw, [1], np.array(list(KNOWN), np.uint64)), want)


def test_the_floats_are_those_of_curand(run):
    got, want = run(draw_floats, [0]), np.float32(KNOWN_FLOATS)
    assert_array_equal(got[[0, 1, 5]], want[[0, 1, 5]])
    assert_allclose(got, want, atol=2e-6, rtol=0)


def test_each_thread_of_the_grid_has_its_own_sequence(run):
    @T.prim_func
    def fill(Y: T.Tensor((2, 3, 7, 2), "uint32")):
        with T.Kernel(3, 2, threads=2) as (bx, by):
            T.rng_init(42, off=3)
            tile = T.alloc_fragment((7, 2), "uint32")
            for i, j in T.Parallel(7, 2):
                tile[i, j] = T.rng_rand()
            T.copy(tile, Y[by, bx, :, :])

    sequences = run(fill, [0]).transpose(0, 1, 3, 2).reshape(12, 7)
    assert [f"{word:08x}" for word in sequences[7]] == KNOWN[42, 7, 3].split()
    assert len(np.unique(sequences)) == sequences.size


@pytest.mark.parametrize("arch", ["sm_90a", "sm_80"])
def test_the_state_stays_in_registers(arch):
    report = tw.compile(draw_floats, target={"kind": "cuda", "arch": arch}).explain()
    assert "with no spills" in str(report)
