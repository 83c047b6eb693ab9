"""What a call accepts, what it refuses, and which variant it runs."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
import tilewright.language as T


def refused(message):
    return pytest.raises(tw.ArgumentError, match=re.escape(message))


def make_copy(dtype, shape=None, strides=None):
    rows, columns = shape or T.dynamic("rows, columns")
    source = T.StridedTensor((rows, columns), strides, dtype) if strides else T.Tensor((rows, columns), dtype)

    @T.prim_func
    def copy(X: source, Y: T.Tensor((rows, columns), dtype)):
        with T.Kernel(rows, threads=32) as r:
            for c in T.Parallel(columns):
                Y[r, c] = X[r, c]

    return copy


def on_cpu(func, out_idx=None):
    return tw.compile(func, out_idx, target="cpu")


def counting(*shape, dtype=np.float32):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


@pytest.fixture(scope="module")
def copy():
    return on_cpu(make_copy("float32"))


X = counting(3, 8)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (X.astype(np.float64), "copy: argument 'X' must have dtype float32, but has float64"),
        (X.astype(np.complex64), "'X' must have dtype float32, but has complex64"),
        (X.astype(object), "'X' must have dtype float32, but has object"),
        (X.astype(">f4"), "'X' must be in the machine's byte order"),
        (X[0], "'X' must have rank 2 and shape (rows, columns), but has rank 1 and shape (8,)"),
        (
            counting(4, 8),
            "'Y' must have shape (rows, columns) with rows = 4 from 'X' and columns = 8 from 'X', but has",
        ),
        (counting(8, 3).T, "'X' must have strides (columns, 1) with columns = 8 from 'X', but has (1, 3)"),
        (counting(3, 16)[:, :8], "but has (16, 1); pass a contiguous copy"),
        (X[::-1], "'X' must have no negative stride, but has strides (-8, 1)"),
        (np.zeros((3, 8), "f4,u1")["f0"], "'X' must have strides of whole 4-byte elements, but has one of 5 bytes"),
        (np.zeros(97, np.uint8)[1:].view(np.float32).reshape(3, 8), "'X' must start at a multiple of its element size"),
        (X.tolist(), "'X' must be a NumPy, PyTorch, JAX or CuPy array, but is list"),
        (None, "'X' is used by the kernel, so it cannot be None"),
    ],
)
def test_bad_tensor_is_refused_by_name_and_nothing_runs(copy, x, message):
    y = np.zeros_like(X)
    with refused(message):
        copy(x, y)
    assert not y.any()


def test_argument_error_is_a_type_error_and_a_value_error():
    assert issubclass(tw.ArgumentError, TypeError)
    assert issubclass(tw.ArgumentError, ValueError)


def test_wrong_count_lists_the_parameters(copy):
    with refused("copy takes 2 arguments (X, Y), but got 1"):
        copy(X)
    with refused("copy takes 1 argument (X), but got 2; it makes and returns Y"):
        on_cpu(make_copy("float32"), -1)(X, X)


def test_constant_shape_is_checked():
    with refused("'X' must have shape (3, 4), but has (3, 8)"):
        on_cpu(make_copy("float32", (3, 4)), 1)(X)


def test_read_only_array_may_be_read_but_not_written(copy):
    frozen, y = X.copy(), np.zeros_like(X)
    frozen.flags.writeable = False
    copy(frozen, y)
    assert_array_equal(y, X)
    with refused("'Y' is written by the kernel, but is read-only"):
        copy(y, frozen)


@pytest.mark.parametrize("host", ["cpu", "sim -lowered=false"])
def test_empty_tensors_and_axes_of_one_have_any_strides(host):
    copy = tw.compile(make_copy("float32"), 1, target=host)
    for x in (counting(0, 8), counting(3, 0), counting(4, 16)[::-1][:1, :8], counting(1, 5).T):
        assert_array_equal(copy(x), x, strict=True)


def test_dynamic_strides_are_bound():
    copy = on_cpu(make_copy("float32", strides=T.dynamic("s0, s1")), 1)
    for x in (counting(8, 3).T, counting(6, 20)[::2, 1::3], np.broadcast_to(counting(1, 5), (4, 5))):
        assert_array_equal(copy(x), x)


def test_linear_sizes_are_solved_in_any_order():
    n, m = T.dynamic("n, m")

    @T.prim_func
    def sizes(Grid: T.Tensor((n * m,), "int8"), Ends: T.Tensor((2 * n + 1,), "int8"), Out: T.Tensor((m, n), "int32")):
        with T.Kernel(m, n) as (i, j):
            Out[i, j] = 100 * m + n

    kernel = on_cpu(sizes, 2)
    assert_array_equal(kernel(np.zeros(12, np.int8), np.zeros(7, np.int8)), np.full((4, 3), 403))
    with refused("'Grid' must have shape"):
        kernel(np.zeros(13, np.int8), np.zeros(7, np.int8))
    with refused("'Ends' must have shape"):
        kernel(np.zeros(12, np.int8), np.zeros(8, np.int8))
    with refused("no input gives the value of m"):
        kernel(None, np.zeros(7, np.int8))


def test_untouched_tensor_may_be_none_and_outputs_follow_out_idx():
    n = T.dynamic("n")

    @T.prim_func
    def fill(A: T.Tensor((2,), "int32"), Unused: T.Tensor((n,), "float32"), B: T.Tensor((3,), "int64")):
        with T.Kernel(1):
            T.fill(A, 4)
            T.fill(B, 5)

    kernel = on_cpu(fill, [-1, 0])
    b, a = kernel(None)
    assert_array_equal(a, np.full(2, 4, np.int32), strict=True)
    assert_array_equal(b, np.full(3, 5, np.int64), strict=True)
    assert kernel.out_idx == [2, 0]
    assert kernel.params == [("A", "int32", (2,)), ("Unused", "float32", ("n",)), ("B", "int64", (3,))]


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float16", "uint64", "bool"])
def test_each_type_comes_back_as_it_went_in(dtype):
    x = counting(2, 5, dtype=dtype)
    y = on_cpu(make_copy(dtype), 1)(x)
    assert (y.dtype, y.tobytes()) == (x.dtype, x.tobytes())


def test_bool_may_be_passed_as_bytes():
    x = np.array([[0, 1, 1]], np.int8)
    assert_array_equal(on_cpu(make_copy("bool"), 1)(x), x.astype(bool), strict=True)


def test_four_bit_tensors_travel_as_bytes():
    copy = on_cpu(make_copy("int4"), 1)
    x = counting(3, 50, dtype=np.uint8)
    assert_array_equal(copy(x), x.view(np.int8), strict=True)
    with refused("pack them two to a byte"):
        copy(np.zeros((3, 4), ml_dtypes.int4))
    with refused("'X' must have shape (3, 8), but has (3, 8) in bytes"):
        on_cpu(make_copy("int4", (3, 8)), 1)(counting(3, 8, dtype=np.uint8))


def make_echo(dtype):
    @T.prim_func
    def echo(value: T.dtype(dtype), Out: T.Tensor((1,), dtype)):
        with T.Kernel(1, threads=1):
            Out[0] = value

    return on_cpu(echo, 1)


@pytest.mark.parametrize(
    ("dtype", "good", "out_of_range", "wrong_kind"),
    [
        ("int8", [-128, 127, np.int64(5), True], [128, -129], [1.0, "1", None]),
        ("uint32", [0, 2**32 - 1], [-1, 2**32], [0.5]),
        ("int64", [-(2**63), 2**63 - 1], [2**63, -(2**200)], [np.zeros(2, np.int64)]),
        ("uint64", [2**64 - 1, np.uint64(7), np.array(8, np.uint64)], [-1, 2**64], [np.zeros(2)]),
        ("bool", [True, 0, np.True_], [2], [0.0]),
        ("float16", [0.1, 3, -65504, np.inf, np.nan], [1e6, 10**400], ["1.5", 1j]),
        ("float64", [0.1, np.float32(2.5)], [10**400], [[1.0]]),
    ],
)
def test_scalars_are_checked_for_kind_and_range(dtype, good, out_of_range, wrong_kind):
    echo = make_echo(dtype)
    for value in good:
        assert_array_equal(echo(value), np.array([value], dtype), strict=True)
    for value in out_of_range:
        with refused(f"'value' must fit in {dtype}, but is {value}"):
            echo(value)
    for value in wrong_kind:
        with refused(f"'value' must be a scalar of type {dtype}, but is"):
            echo(value)


def test_pointer_takes_an_array_or_its_address():
    @T.prim_func
    def peek(address: T.ptr, Out: T.Tensor((8,), "float32")):
        with T.Kernel(1):
            T.copy(T.make_tensor(address, (8,), "float32"), Out)

    kernel = on_cpu(peek, 1)
    for pointer in (X[1], X[1].ctypes.data, np.uint64(X[1].ctypes.data)):
        assert_array_equal(kernel(pointer), X[1])


def test_grid_may_come_from_a_scalar_and_must_not_overflow():
    @T.prim_func
    def mark(count: T.int32, Out: T.Tensor((9,), "int32")):
        with T.Kernel(count * 2, threads=1) as block:
            Out[block] = 1

    kernel = on_cpu(mark)
    for count in (-3, 0, 2):
        out = np.zeros(9, np.int32)
        kernel(count, out)
        assert_array_equal(out, np.arange(9) < 2 * count)
    with refused("overflows its type"):
        kernel(2**30, out)


def variants(kernel):
    return re.findall(r"where tensors (.*)", kernel.explain())


def test_variants_are_compiled_when_a_call_first_needs_them():
    copy = on_cpu(make_copy("float32"))
    best = "start on 16 bytes and do not overlap, and columns is a multiple of 4"
    copy(X, np.zeros_like(X))
    assert variants(copy) == [best]

    def run(job):
        x = [counting(3, 7), counting(25)[1:].reshape(3, 8)][job % 2]
        y = np.zeros_like(x)
        copy(x, y)
        assert_array_equal(y, x)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, range(32)))
    assert variants(copy) == [
        best,
        "may be unaligned or empty and do not overlap",
        "start on 16 bytes and do not overlap",
    ]


def test_overlapping_arguments_see_each_others_writes():
    @T.prim_func
    def smear(Source: T.Tensor((64,), "int32"), Target: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=1):
            for i in T.serial(64):
                Target[i] = Source[i] + 1

    memory = np.zeros(68, np.int32)
    on_cpu(smear)(memory[:64], memory[4:])
    assert_array_equal(memory, np.arange(68) // 4)


def test_any_source_of_dlpack_is_taken(copy):
    class Foreign:
        def __init__(self, array):
            self.array = array

        def __dlpack__(self):
            return self.array.__dlpack__()

    y = np.zeros_like(X)
    copy(Foreign(X), Foreign(y))
    assert_array_equal(y, X)
    with refused("'X' cannot be shared through DLPack"):
        copy(Foreign(X.astype(object)), y)


def test_pytorch_tensors_give_pytorch_outputs():
    torch = pytest.importorskip("torch")
    copy = on_cpu(make_copy("bfloat16"), 1)
    x = torch.nn.Parameter(torch.randn(3, 8).bfloat16())
    assert torch.equal(copy(x), x)
    with refused("'X' must have strides"):
        copy(x.T)
    with refused("negated view"):
        copy(torch._neg_view(x))
    with refused("'X' cannot be shared through DLPack"):
        copy(x.to_sparse())
    with refused("'X' has no memory of its own"):
        copy(torch._efficientzerotensor((3, 8), dtype=torch.bfloat16))
    assert copy(x[1:]).tolist() == x[1:].tolist()
    assert copy(x[:0]).shape == (0, 8)


def test_importing_loads_no_array_library_but_numpy():
    script = "import sys, tilewright.language; assert not {'torch', 'jax', 'cupy'} & set(sys.modules)"
    subprocess.run(
        [sys.executable, "-c", script], check=True, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    )


def test_jax_arrays_give_jax_outputs_and_are_never_written(copy):
    jax = pytest.importorskip("jax")
    x = jax.device_put(X, jax.devices("cpu")[0])
    kernel = on_cpu(make_copy("float32"), 1)
    first, second = kernel(x), kernel(x + 1)
    assert isinstance(first, jax.Array)
    assert_array_equal(first, X)
    assert_array_equal(second, X + 1)
    with refused("'Y' is written by the kernel, but is read-only"):
        copy(X, x)

    @tw.jit(target="cpu")
    def pitch_of(X):
        rows, pitch = T.const("rows, pitch")
        X: T.StridedTensor((rows, 8), (pitch, 1), "float32")
        Pitch = T.empty((1,), "int32")
        with T.Kernel(1):
            T.fill(Pitch, pitch)
        return Pitch

    assert pitch_of(x).tolist() == pitch_of(x + 1).tolist() == [8]
