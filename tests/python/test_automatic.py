"""Tensor expressions with no schedule: the results, and how many kernels make them."""

import re

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as T
from tilewright import te, topi


def random(*shape, dtype="float32"):
    return np.asarray(np.random.default_rng(shape).standard_normal(shape), dtype)


def kernel_count(func):
    return func.script().count("with kernel(")


def check(run, arguments, inputs, expected, kernels, tolerance=2e-5):
    """The last arguments are the outputs, one for each of `expected`."""
    kernel = run.compile(te.create_prim_func(arguments), list(range(len(inputs), len(arguments))))
    assert kernel_count(kernel.prim_func) == kernels
    results = run.call(kernel, *inputs)
    for result, wanted in zip(results if len(expected) > 1 else [results], expected, strict=True):
        assert result.shape == np.shape(wanted)
        np.testing.assert_allclose(result, wanted, rtol=tolerance, atol=tolerance)
    return kernel


def reduce(reducer, X, axis):
    """Keeps the dimension."""
    k = te.reduce_axis((0, X.shape[axis]))
    shape = [1 if d == axis else size for d, size in enumerate(X.shape)]
    return te.compute(shape, lambda *i: reducer(X(*i[:axis], k, *i[axis + 1 :]), axis=k))


def elementwise(function, *tensors):
    """Broadcasts over dimensions of extent 1, to the first tensor's shape."""

    def element(X, indices):
        return X(*(0 if str(size) == "1" else index for size, index in zip(X.shape, indices, strict=True)))

    return te.compute(tensors[0].shape, lambda *i: function(*(element(X, i) for X in tensors)))


def softmax(X, axis):
    E = elementwise(lambda x, peak: T.exp(x - peak), X, reduce(te.max, X, axis))
    return elementwise(lambda e, total: e / total, E, reduce(te.sum, E, axis))


def numpy_softmax(x, axis):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def test_chain_with_broadcasts_and_a_scalar(run):
    X, B, scale = te.placeholder((2, 5, 7, 9)), te.placeholder((1, 5, 1, 1)), te.var("scale", "float32")
    Y = elementwise(lambda x: T.max(x, 0) * scale, elementwise(lambda x, b: x + b, X, B))
    x, b = random(2, 5, 7, 9), random(1, 5, 1, 1)
    kernel = check(run, [X, B, scale, Y], [x, b, 1.5], [np.maximum(x + b, 0) * 1.5], kernels=1)
    assert run.kind != "cpu" or "runs as vectors" in kernel.explain()


@pytest.mark.parametrize("is_symbolic", [False, True])
def test_contiguous_axes_run_as_one(run, is_symbolic):
    x = random(9, 1, 56, 56)
    X = te.placeholder((te.var("m"), 1, te.var("n"), 56) if is_symbolic else x.shape)
    kernel = check(run, [X, elementwise(T.exp, X)], [x], [np.exp(x)], kernels=1)
    assert "%" not in kernel.prim_func.script()
    assert run.kind != "cpu" or "runs as vectors" in kernel.explain()


def test_transpose(run):
    X = te.placeholder((2, 37, 50))
    Y = te.compute((2, 50, 37), lambda b, i, j: X[b, j, i] + 1)
    x = random(2, 37, 50)
    check(run, [X, Y], [x], [x.transpose(0, 2, 1) + 1], kernels=1)


def test_costly_producer_is_computed_once(run):
    X, W = te.placeholder((6, 1)), te.placeholder((6, 40))
    Y = elementwise(lambda w, e: w * e, W, elementwise(T.exp, X))
    x, w = random(6, 1), random(6, 40)
    check(run, [X, W, Y], [x, w], [w * np.exp(x)], kernels=2)


def test_several_outputs_share_a_kernel(run):
    X = te.placeholder((5, 33))
    A, B = te.compute(X.shape, lambda i, j: (X[i, j] * 2, X[i, j] + 1))
    C, D = elementwise(lambda a, b: a * b, A, B), elementwise(lambda x: -x, X)
    x = random(5, 33)
    check(run, [X, A, C, D], [x], [x * 2, x * 2 * (x + 1), -x], kernels=1)


@pytest.mark.parametrize(
    ("shape", "axis"), [((5, 77), 1), ((2, 9000), 1), ((2, 300, 9), 1), ((2, 20, 35), 1), ((40, 3), 1)]
)
def test_softmax(run, shape, axis):
    X, x = te.placeholder(shape), random(*shape)
    check(run, [X, softmax(X, axis)], [x], [numpy_softmax(x, axis)], kernels=1, tolerance=1e-6)


@pytest.mark.parametrize("width", [1025, 3001, 8191])
def test_long_rows_of_odd_width_are_not_padded(run, width):
    X, x = te.placeholder((5, width)), random(5, width)
    kernel = check(run, [X, softmax(X, 1)], [x], [numpy_softmax(x, 1)], kernels=1, tolerance=1e-6)
    assert f"float32[1, {width}]" in kernel.prim_func.for_target(kernel.target).script()


@pytest.mark.parametrize("shape", [(3, 21, 50), (1, 130, 7), (1, 6000, 12), (2, 1100, 70)])
@pytest.mark.parametrize("is_symbolic", [False, True])
def test_reductions_down_columns(run, shape, is_symbolic):
    X = te.placeholder((shape[0], te.var("n") if is_symbolic else shape[1], shape[2]), "float16")
    results = [topi.sum(X, 1), topi.max(X, 1), topi.argmin(X, 1)]
    x = np.round(random(*shape, dtype="float16"))
    x[0, -1, 1] = np.nan
    kernel = run.compile(te.create_prim_func([X, *results]), [1, 2, 3])
    for result, wanted in zip(run.call(kernel, x), [x.sum(1, "float64"), x.max(1), x.argmin(1)], strict=True):
        np.testing.assert_array_equal(result, wanted)


def test_a_gpu_fills_its_multiprocessors_with_few_columns():
    X = te.placeholder((1 << 20, 12), "float16")
    kernel = tw.compile(te.create_prim_func([X, topi.max(X, 0)]), out_idx=[1], target="cuda -arch=sm_90a")
    assert int(re.search(r"grid=\[(\d+)\]", kernel.prim_func.script())[1]) > 132
    assert "tw_load64(x" in kernel.get_kernel_source().replace("placeholder", "x")


def test_softmax_of_symbolic_size(run):
    X, x = te.placeholder((te.var("m"), te.var("n"))), random(11, 300)
    kernel = check(run, [X, softmax(X, 1)], [x], [numpy_softmax(x, 1)], kernels=1, tolerance=1e-6)
    assert run.call(kernel, random(3, 0)).shape == (3, 0)


def test_norm_from_two_independent_sums(run):
    X, x = te.placeholder((6, 96)), random(6, 96)
    mean = elementwise(lambda s: s / 96, reduce(te.sum, X, 1))
    squares = reduce(te.sum, elementwise(lambda x: x * x, X), 1)
    Y = elementwise(lambda x, m, s: (x - m) * T.rsqrt(s / 96 - m * m), X, mean, squares)
    centre = x.mean(1, keepdims=True)
    check(run, [X, mean, Y], [x], [centre, (x - centre) / x.std(1, keepdims=True)], kernels=1)


def test_product_takes_its_producer_and_epilogue(run):
    A, B, Bias = te.placeholder((20, 24)), te.placeholder((24, 40)), te.placeholder((1, 40))
    doubled, k = elementwise(lambda a: a * 2, A), te.reduce_axis((0, 24))
    C = te.compute((20, 40), lambda i, j: te.sum(doubled[i, k] * B[k, j], axis=k))
    Y = elementwise(lambda c: T.max(c, 0), elementwise(lambda c, b: c + b, C, Bias))
    a, b, bias = random(20, 24), random(24, 40), random(1, 40)
    check(run, [A, B, Bias, Y], [a, b, bias], [np.maximum(2 * a @ b + bias, 0)], kernels=1, tolerance=1e-4)


def test_padded_pool(run):
    X, x = te.placeholder((3, 9, 9)), random(3, 9, 9)
    padded = te.compute(
        (3, 11, 11), lambda c, h, w: te.if_then_else((h > 0) & (h < 10) & (w > 0) & (w < 10), X[c, h - 1, w - 1], -9.0)
    )
    r, s = te.reduce_axis((0, 3)), te.reduce_axis((0, 3))
    Y = te.compute((3, 5, 5), lambda c, h, w: te.max(padded[c, 2 * h + r, 2 * w + s], axis=[r, s]))
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, [(0, 0), (1, 1), (1, 1)], constant_values=-9), (3, 3), (1, 2)
    )
    check(run, [X, Y], [x], [windows[:, ::2, ::2].max((3, 4))], kernels=1)


@pytest.mark.parametrize(("width", "kernels"), [(30, 1), (22000, 2)])
def test_tuple_reducer_keeps_the_first_of_equals(run, width, kernels):
    argmax = te.comm_reducer(
        lambda a, b: (te.if_then_else(a[1] >= b[1], a[0], b[0]), T.max(a[1], b[1])), lambda i, v: (-1, te.min_value(v))
    )
    X, k = te.placeholder((3, width)), te.reduce_axis((0, width))
    where, peak = te.compute((3,), lambda i: argmax((k, X[i, k]), axis=k))
    x = np.minimum(random(3, width), 1)
    check(run, [X, where, peak], [x], [x.argmax(1), x.max(1)], kernels)


def test_where_init_and_ranges(run):
    X, Start = te.placeholder((20, 50)), te.placeholder((20,))
    k = te.reduce_axis((3, 45))
    Y = te.compute((20,), lambda i: te.sum(X[i, k], axis=k, where=k % 2 == 0, init=Start[i]))

    def prefix(i):
        j = te.reduce_axis((0, i))
        return te.sum(X[i, j], axis=j)

    x, start = random(20, 50), random(20)
    expected = [start + x[:, 4:45:2].sum(1), np.tril(x, -1).sum(1)]
    check(run, [X, Start, Y, te.compute((20,), prefix)], [x, start], expected, kernels=2)


@pytest.mark.parametrize("is_symbolic", [False, True])
def test_sum_of_everything_is_split(run, is_symbolic):
    x = np.random.default_rng(0).integers(-9, 9, (37, 1800), dtype="int32")
    X = te.placeholder((te.var("m"), te.var("n")) if is_symbolic else x.shape, "int32")
    i, j = (te.reduce_axis((0, size)) for size in X.shape)
    check(run, [X, te.compute((), lambda: te.sum(X[i, j], axis=[i, j], init=5))], [x], [x.sum() + 5], kernels=2)


def test_narrow_sums_do_not_stall(run):
    X, x = te.placeholder((3000, 16), "float16"), np.ones((3000, 16), "float16")
    check(run, [X, reduce(te.sum, X, 0)], [x], [np.full((1, 16), 3000)], kernels=1)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("shape", [(8192, 3), (1, 1 << 17)])
def test_parts_of_a_sum_are_not_rounded(run, shape, dtype):
    """Alternate rows cancel, and so do the halves of a row. In float16 either kind of part would overflow."""
    axis = int(np.argmax(shape))
    x = np.full(shape, 1000, dtype)
    x[np.s_[:, 1 << 16 :] if axis else np.s_[1::2]] *= -1
    x[0] += axis == 0
    X = te.placeholder(shape, dtype)
    kernel = run.compile(te.create_prim_func([X, reduce(te.sum, X, axis)]), [1])
    np.testing.assert_array_equal(run.call(kernel, x), x.sum(axis, np.float64, keepdims=True))


@pytest.mark.parametrize(("width", "dtype"), [(8203, "float16"), (12289, "float32"), (16411, "float32")])
def test_many_long_rows(run, width, dtype):
    """A GPU takes them in small pieces, in large ones, or whole. The simulator runs only a few."""
    X, x = te.placeholder((te.var("height"), width), dtype), random(3, width, dtype=dtype) * 4
    x[1, -1] = 20
    results = [topi.nn.log_softmax(X, 1), topi.max(X, 1), topi.argmax(X, 1)]
    wanted = [np.log(numpy_softmax(x.astype("float64"), 1)), x.max(1), x.argmax(1)]
    for result, exact in zip(results, wanted, strict=True):
        check(run, [X, result], [x], [exact], kernels=1, tolerance=2**-10 if dtype == "float16" else 2e-6)


def test_empty_tensors(run):
    X = te.placeholder((4, 0))
    Y = elementwise(T.exp, X)
    check(run, [X, Y, reduce(te.sum, Y, 1)], [random(4, 0)], [np.zeros((4, 0)), np.zeros((4, 1))], kernels=1)


def test_cumulative_sum(run):
    m, n = te.var("m"), te.var("n")
    X, State = te.placeholder((m, n)), te.placeholder((m, n))
    first = te.compute((1, n), lambda _, i: X[0, i])
    Y = te.scan(first, te.compute((m, n), lambda t, i: State[t - 1, i] + X[t, i]), State)
    x = random(7, 150)
    check(run, [X, Y], [x], [x.cumsum(0)], kernels=2)


def test_recurrent_cell(run):
    X, W, State = te.placeholder((5, 2, 40)), te.placeholder((40, 40)), te.placeholder((5, 2, 40))
    k = te.reduce_axis((0, 40))
    mixed = te.compute(X.shape, lambda t, b, i: te.sum(State[t - 1, b, k] * W[k, i], axis=k))
    first = te.compute((1, 2, 40), lambda _, b, i: X[0, b, i])
    Y = te.scan(first, elementwise(lambda m, x: T.tanh(m + x), mixed, X), State)
    x, w = random(5, 2, 40), random(40, 40) / 8
    expected = x.copy()
    for t in range(1, 5):
        expected[t] = np.tanh(expected[t - 1] @ w + x[t])
    check(run, [X, W, Y], [x, w], [expected], kernels=2)


def test_scan_of_two_states(run):
    X, A, B = (te.placeholder((9,), "int32") for _ in range(3))
    first = [te.compute((2,), lambda t: X[t]), te.compute((2,), lambda t: -X[t])]
    results = te.scan(first, te.compute((9,), lambda t: (A[t - 1] + B[t - 2], A[t - 2] * 2 + X[t])), [A, B])
    x = np.arange(1, 10, dtype="int32")
    a, b = x.copy(), -x
    for t in range(2, 9):
        a[t], b[t] = a[t - 1] + b[t - 2], a[t - 2] * 2 + x[t]
    check(run, [X, *results], [x], [a, b], kernels=3)


def test_gather_by_a_reduced_index(run):
    Table, Picks = te.placeholder((50, 20)), te.placeholder((7, 40), "int64")
    last = reduce(te.max, Picks, 1)
    Y = te.compute((7, 20), lambda i, j: Table[last[i, 0], j])
    table, picks = random(50, 20), np.random.default_rng(0).integers(0, 50, (7, 40)) // np.arange(1, 8)[:, None]
    check(run, [Table, Picks, Y], [table, picks], [table[picks.max(1)]], kernels=2)


def test_repeated_operands_do_not_grow_exponentially():
    def size(steps):
        Y = X = te.placeholder((64,))
        for _ in range(steps):
            Y = te.compute((64,), lambda i, Y=Y: Y[i] * Y[(i + 1) % 64] + Y[i])
        return len(te.create_prim_func([X, Y]).script())

    assert size(200) < 12 * size(20)


def test_candidates_change_only_sizes(run):
    X, x = te.placeholder((600, 20)), random(600, 20)
    kernels = [run.compile(te.create_prim_func([X, reduce(te.sum, X, 1)], candidate=k), 1) for k in (0, 2)]
    assert kernels[0].prim_func.script() != kernels[1].prim_func.script()
    np.testing.assert_allclose(run.call(kernels[1], x), x.sum(1, keepdims=True), atol=1e-5)


def test_refusals():
    X, k = te.placeholder((4,), name="X"), te.reduce_axis((0, 4), "k")
    Y = te.compute((4,), lambda i: X[i], name="Y")
    for arguments, message in [
        ([Y], "'Y' needs 'X', which is not among the arguments"),
        ([X, X, Y], "'X' is among the arguments twice"),
        ([X, te.compute((4,), lambda i: X[k], name="Z")], "'Z' uses 'k', which is not one of its axes"),
        ([X, te.var("n") + 1], "must be a te.var"),
        ([X, 3], "takes a list of tensors"),
    ]:
        with pytest.raises(tw.CompileError, match=message):
            te.create_prim_func(arguments)


def random_step(rng, known):
    """One more tensor and its value, from earlier ones. All have three dimensions."""
    X, x = known[-1 - int(rng.integers(min(3, len(known))))]
    axis = int(rng.integers(3))
    match int(rng.integers(8)):
        case 0:
            return elementwise(T.tanh, X), np.tanh(x)
        case 1:
            order = rng.permutation(3)
            moved = te.compute([x.shape[d] for d in order], lambda *i: X(*(i[d] for d in np.argsort(order))))
            return moved, x.transpose(order)
        case 2:
            size = x.shape[axis]
            rolled = te.compute(x.shape, lambda *i: X(*i[:axis], (i[axis] + 1) % size, *i[axis + 1 :]))
            return rolled, np.roll(x, -1, axis)
        case 3:
            return reduce(te.sum, X, axis), x.sum(axis, keepdims=True)
        case 4:
            return reduce(te.max, X, axis), x.max(axis, keepdims=True)
    fitting = [(Z, z) for Z, z in known if all(a in (1, b) for a, b in zip(x.shape, z.shape, strict=True))]
    Z, z = fitting[int(rng.integers(len(fitting)))]
    return elementwise(lambda z, x: z * 0.5 - x, Z, X), z * 0.5 - x


@pytest.mark.parametrize("seed", range(8))
def test_random_graphs(run, seed):
    rng = np.random.default_rng(seed)
    shape = [int(size) for size in rng.permutation([rng.choice([1, 2, 5]), rng.choice([5, 18]), rng.choice([18, 33])])]
    x = random(*shape)
    known = [(te.placeholder(shape), x.astype("float64"))]
    for _ in range(10):
        known.append(random_step(rng, known))
    outputs = [known[int(rng.integers(1, 9))], known[-2], known[-1]]
    func = te.create_prim_func([known[0][0], *(Y for Y, _ in outputs)])
    for result, (_, wanted) in zip(run(func, [1, 2, 3], x), outputs, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-5 * max(np.abs(v).max() for _, v in known))


@pytest.mark.parametrize("size", [70, te.var("n")], ids=["constant", "symbolic"])
@pytest.mark.parametrize("work", ["transpose", "square"])
def test_a_result_may_be_written_over_its_input(run, work, size):
    X = te.placeholder((size, size), name="X")
    k = te.reduce_axis((0, size), "k")
    rule = (lambda i, j: X[j, i]) if work == "transpose" else (lambda i, j: te.sum(X[i, k] * X[k, j], axis=k))
    kernel = run.compile(te.create_prim_func([X, te.compute(X.shape, rule)]))
    x = random(70, 70)
    expected = x.T.copy() if work == "transpose" else x @ x
    run.call(kernel, x, x)
    np.testing.assert_allclose(x, expected, rtol=2e-5, atol=2e-5)
