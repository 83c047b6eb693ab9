"""te.gradient, against finite differences."""

import numpy as np
import pytest

import tilewright as tvm
from built import results_of, whole_numbers
from tilewright import te, tir, topi

product = te.comm_reducer(lambda x, y: x * y, lambda dtype: 1)
both_sums = te.comm_reducer(lambda x, y: (x[0] + y[0], x[1] * y[1]), lambda a, b: (0, 1))


def over(extent, reducer, term, shape, **options):
    def element(*at):
        k = te.reduce_axis((0, extent(*at) if callable(extent) else extent), "k")
        return reducer(term(*at, k), k, **{key: value(*at, k) for key, value in options.items()})

    return te.compute(shape, element)


def scalar_functions(x):
    unary = "exp exp2 exp10 log log2 log10 log1p sqrt rsqrt erf sin cos tan asin acos atan sinh cosh tanh sigmoid"

    def element(i):
        a, b = x[i], x[3 - i]
        total = te.power(a, b) + te.atan2(a, b) + te.fmod(a * 5, b) + te.abs(a - b) * te.copysign(a, b - 0.5) - a / b
        total += te.min(a, b) * te.floor(a * 3)
        return sum((getattr(te, name)(a) * (n + 1) for n, name in enumerate(unary.split())), total)

    return te.compute((4,), element)


CASES = {
    "scalar functions": ([(4,)], scalar_functions),
    "product": ([(2, 3, 4), (4, 5)], topi.matmul),
    "product with itself": ([(3, 3)], lambda x: topi.matmul(x, x)),
    "broadcast": ([(3, 1), (4,)], lambda x, y: x * y + x),
    "convolution": ([(1, 2, 6, 5), (3, 2, 3, 2)], lambda x, w: topi.nn.conv2d(x, w, (2, 1), 1, (1, 2))),
    "groups": ([(1, 4, 4, 4), (6, 2, 2, 2)], lambda x, w: topi.nn.conv2d(x, w, 2, groups=2)),
    "transposed convolution": ([(1, 2, 3, 3), (2, 2, 3, 3)], lambda x, w: topi.nn.conv2d_transpose_nchw(x, w, 2, 1)),
    "pools": (
        [(1, 2, 6, 6)],
        lambda x: topi.nn.pool2d(x, 3, 2, 1, 1, "max") * topi.nn.pool2d(x, 2, 2, 1, 0, "avg"),
    ),
    "adaptive pool": ([(1, 1, 5, 7)], lambda x: topi.nn.adaptive_pool(x, 3, "avg")),
    "softmax and norm": ([(3, 5), (5,)], lambda x, g: topi.nn.softmax(topi.nn.layer_norm(x, g, g))),
    "movements": (
        [(4, 6), (2, 3)],
        lambda x, y: topi.concatenate([topi.flip(topi.reshape(topi.transpose(x), (8, 3)), 0), y, y]),
    ),
    "quotients": ([(4, 3)], lambda x: te.compute((8, 7), lambda i, j: x[i // 2, j % 3] * x[(i + j) % 4, j // 3])),
    "diagonal and skew": ([(4, 7)], lambda x: over(4, te.sum, lambda i, k: x[i, i] * x[k, i - k + 3], (4,))),
    "gather": ([(5,)], lambda x: te.compute((5,), lambda i: x[(x[i] * 4).astype("int32")] * x[i * i % 5])),
    "prefix sums": ([(6,)], lambda x: over(lambda i: i + 1, te.sum, lambda i, k: x[k] * x[i - k] * x[i], (6,))),
    "products of windows": (
        [(5,)],
        lambda x: te.compute((3,), lambda i: product(x[(k := te.reduce_axis((i, i + 3)))], k)),
    ),
    "where and init": (
        [(3, 4), (3,)],
        lambda x, y: topi.elemwise_sum(
            [
                over(4, reducer, lambda i, k: x[i, k], (3,), where=lambda i, k: k != i, init=lambda i, k: y[i] * y[i])
                for reducer in (te.sum, te.min, product)
            ]
        ),
    ),
    "tuple reducer": ([(2, 3)], lambda x: topi.multiply(*over(3, both_sums, lambda i, k: (x[i, k],) * 2, (2,)))),
}


@pytest.mark.parametrize("case", CASES)
def test_gradients_agree_with_finite_differences(case):
    shapes, define = CASES[case]
    inputs = [te.placeholder(shape, "float64", f"x{index}") for index, shape in enumerate(shapes)]
    output = define(*inputs)
    head = te.placeholder(output.shape, "float64", "head")
    gradients = te.gradient(output, inputs, head)
    random = np.random.default_rng(1)
    values = [random.uniform(0.1, 0.9, shape) for shape in shapes]
    weights = random.uniform(-1, 1, topi.utils.get_const_tuple(output.shape))
    forward = tvm.build(te.create_schedule(output.op), [*inputs, output])

    def loss(*arrays):
        result = np.empty_like(weights)
        forward(*arrays, result)
        return (result * weights).sum()

    for schedule in (te.create_schedule([gradient.op for gradient in gradients]), None):
        found = results_of(schedule, [*inputs, head, *gradients], "llvm", [*values, weights])
        tvm.testing.check_numerical_grads(loss, values, found, delta=1e-6, atol=1e-6, rtol=1e-6)


def terms_of_each_sum(tensor):
    ops = [stage.op for stage in te.create_schedule(tensor.op).stages if isinstance(stage.op, te.ComputeOp)]
    return [[int(axis.dom.extent) for axis in op.reduce_axis] for op in ops if op.reduce_axis]


def test_equations_leave_only_the_sums_that_are_needed():
    x, w = te.placeholder((2, 8, 12, 12)), te.placeholder((16, 8, 3, 3))
    for output, inputs, sums in [
        (topi.nn.conv2d(x, w, 1, 1), [x, w], [[[16, 3, 3]], [[2, 12, 12]]]),
        (topi.nn.pool2d(x, 3, 3, 1, 0, "avg"), [x], [[]]),
        (topi.reshape(x, (9, 256)), [x], [[]]),
        (te.compute((2304,), lambda i: x[i // 1152, i % 1152 // 144, i // 12 % 12, i % 12]), [x], [[]]),
        (topi.sum(x, 1), [x], [[]]),
    ]:
        gradients = te.gradient(output, inputs, te.placeholder(output.shape))
        assert [terms_of_each_sum(gradient) for gradient in gradients] == sums


def test_the_gradients_of_a_product_are_products_of_any_size(target):
    n = te.var("n")
    a, b, head = (te.placeholder(shape, "float16") for shape in [(n, 32), (32, 48), (n, 48)])
    arguments = [a, b, head, *te.gradient(topi.matmul(a, b), [a, b], head)]
    assert str(te.create_prim_func(arguments)).count("gemm(") == 2
    x, y, h = (whole_numbers(*shape).astype("float16") for shape in [(20, 32), (32, 48), (20, 48)])
    by_a, by_b = results_of(None, arguments, target, [x, y, h], [x.shape, y.shape])
    np.testing.assert_array_equal(by_a, h @ y.T)
    np.testing.assert_array_equal(by_b, x.T @ h)


@pytest.mark.parametrize("stride", [1, 2])
def test_the_gradients_of_a_convolution_are_products(target, stride):
    x, w = te.placeholder((2, 6, 6, 32), "float16"), te.placeholder((3, 3, 32, 32), "float16")
    y = topi.nn.conv2d_nhwc(x, w, stride, 1, 1)
    inputs = [x, w, te.placeholder(y.shape, "float16")]
    gradients = te.gradient(y, [x, w], inputs[2])
    assert str(te.create_prim_func(inputs + gradients)).count("gemm(") == 2
    values = [whole_numbers(*map(int, tensor.shape)).astype("float16") for tensor in inputs]
    expected = results_of(te.create_schedule([one.op for one in gradients]), inputs + gradients, "llvm", values)
    for found, wanted in zip(results_of(None, inputs + gradients, target, values), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)


def test_jacobians_ties_and_a_saturated_sigmoid(target):
    x, unused = te.placeholder((2, 3)), te.placeholder((2,))
    by_x, by_unused = te.gradient(topi.max(x, 1), [x, unused])
    (slopes,) = te.gradient(topi.sum(topi.sigmoid(x)), x)
    values = np.array([[0, 0, -200], [-200, 200, 200]], "float32")
    found = results_of(None, [x, unused, by_x, by_unused, slopes], target, [values, np.ones(2, "float32")])
    np.testing.assert_array_equal(found[0], [[[1, 0, 0], [0, 0, 0]], [[0, 0, 0], [0, 1, 0]]])
    np.testing.assert_array_equal(found[1], np.zeros((2, 2)))
    np.testing.assert_allclose(found[2], [[0.25, 0.25, 0], [0, 0, 0]], atol=1e-7)


def test_refusals():
    x, state = te.placeholder((4, 2), name="x"), te.placeholder((4, 2))
    first, step = te.compute((1, 2), lambda t, i: x[0, i]), te.compute((4, 2), lambda t, i: state[t - 1, i] + x[t, i])
    for message, arguments in {
        "cannot pass through 'scan'": (te.scan(first, step, state), x),
        "no derivative of .*expf": (te.compute((4,), lambda i: tir.call_extern("float32", "expf", x[i, 0])), x),
        "takes floats": (topi.argmax(x, 0), x),
        "must end with that of": (x + x, x, te.placeholder((2, 4))),
        "takes tensors": (x + x, x.op),
    }.items():
        with pytest.raises(tvm.CompileError, match=message):
            te.gradient(*arguments)


@pytest.mark.parametrize("factor", ["alpha", "beta"])
def test_a_factor_of_zero_has_its_term_as_gradient(factor):
    A, Scale = te.placeholder((8, 8)), te.placeholder((1,))
    y = topi.matmul(A, A, addend=A, **{factor: Scale[0]})
    kernel = tvm.compile(te.create_prim_func([A, Scale, *te.gradient(topi.sum(y), [Scale])]), [2], target="cpu")
    assert kernel(np.ones((8, 8), "float32"), np.zeros(1, "float32"))[0] == {"alpha": 512, "beta": 64}[factor]
