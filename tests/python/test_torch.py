"""Kernels as custom operators of PyTorch."""

import pytest

import tilewright as tw
import tilewright.language as T

torch = pytest.importorskip("torch")
custom_op = pytest.importorskip("tilewright.torch").custom_op


@pytest.fixture
def counting(run):
    def make(*shape, **options):
        values = torch.arange(torch.Size(shape).numel(), device="cuda" if run.kind == "cuda" else "cpu")
        return (values % 7).float().reshape(shape).requires_grad_(options.get("grad", False))

    return make


@pytest.fixture
def compiled(run):
    """`torch.compile`, counting its graphs. Inductor is left to the GPU, since on a CPU it takes many seconds."""
    from torch._dynamo.testing import CompileCounterWithBackend

    def compile_whole(function, **options):
        return torch.compile(function, fullgraph=True, backend=compile_whole.counter, **options)

    torch.compiler.reset()
    compile_whole.counter = CompileCounterWithBackend("inductor" if run.kind == "cuda" else "aot_eager")
    return compile_whole


def scaler(factor, n=None):
    n = T.dynamic("n") if n is None else n

    @T.prim_func
    def scale(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(n, threads=1) as i:
            Y[i] = X[i] * factor

    return scale


def product(X, W, gain: T.float32, power=1):
    rows, columns = T.dynamic("rows"), T.const("columns")
    X: T.Tensor((rows, columns), "float32")
    W: T.Tensor((rows, columns), "float32")
    Y = T.empty((rows, columns), "float32")
    with T.Kernel(rows, threads=32) as r:
        for c in T.Parallel(columns):
            Y[r, c] = X[r, c] * W[r, c] * gain * 2**power
    return Y


def product_backward(dY, X, W, gain: T.float32, power):
    rows, columns = T.dynamic("rows"), T.const("columns")
    dY: T.Tensor((rows, columns), "float32")
    X: T.Tensor((rows, columns), "float32")
    W: T.Tensor((rows, columns), "float32")
    dX = T.empty((rows, columns), "float32")
    dW = T.empty((rows, columns), "float32")
    with T.Kernel(rows, threads=32) as r:
        for c in T.Parallel(columns):
            dX[r, c] = dY[r, c] * W[r, c] * gain * 2**power
            dW[r, c] = dY[r, c] * X[r, c] * gain * 2**power
    return dW, dX


def test_one_graph_serves_every_dynamic_size(run, counting, compiled):
    n = T.dynamic("n")

    @T.prim_func
    def split(
        Odd: T.Tensor((T.ceildiv(n, 2),), "int32"),
        X: T.Tensor((2 * n + 1,), "float32"),
        Unused: T.Tensor((4,), "int8"),
        count: T.int32,
        Tail: T.Tensor((n, 2), "float32"),
    ):
        with T.Kernel(1, threads=1):
            for i in T.serial(T.ceildiv(n, 2)):
                Odd[i] = X[4 * i + 1]
            for i, j in T.grid(n, 2):
                Tail[i, j] = X[2 * n - i] + count

    op = custom_op(run.compile(split, [0, -1]))

    @compiled
    def function(x):
        odd, tail = op(x + 1, None, x.shape[0] - 3)
        return odd * 2, tail.sum(1), odd.shape[0]

    for size in (9, 11, 21):
        x = counting(size)
        torch._dynamo.mark_dynamic(x, 0)
        odd, tail, length = function(x)
        assert torch.equal(odd, (x[1::4].int() + 1) * 2)
        assert torch.equal(tail, (x.flip(0)[: size // 2] + 1 + size - 3) * 2)
        assert length == len(odd)
    assert compiled.counter.frame_count == 1


def test_writes_to_arguments_are_seen_and_ordered(run, counting, compiled):
    op = custom_op(run.compile(scaler(3)))

    def function(x, y):
        before = y + 0
        op(x, y[4:])
        return before, y + 0

    x, y = counting(4), counting(8)
    before, after = compiled(function)(x, y)
    assert torch.equal(before, counting(8))
    assert torch.equal(after, torch.cat([x, 3 * x]))
    assert torch.equal(y, after)


def test_a_graph_is_not_reused_for_another_kernel(run, counting, compiled):
    function, x = compiled(lambda op, x: op(x)), counting(4)
    for factor in (2, 3):
        assert torch.equal(function(custom_op(run.compile(scaler(factor), 1)), x), x * factor)


def test_a_factory_may_be_called_with_sizes(run, counting, compiled):
    factory = custom_op(tw.jit(scaler, out_idx=[1], target=run.target))
    function = compiled(lambda x: factory(5, n=x.shape[0])(x) + 1, dynamic=True)
    for size in (4, 6, 4):
        assert torch.equal(function(counting(size)), counting(size) * 5 + 1)
    assert compiled.counter.frame_count == 2


def test_an_eager_function_specialises_only_its_constants(run, counting, compiled):
    op = custom_op(tw.jit(product, target=run.target))
    function = compiled(lambda x: op(x, x + 1, gain=0.5, power=3) - 1, dynamic=True)
    for shape, graphs in [((3, 8), 1), ((5, 8), 1), ((5, 12), 2)]:
        x = counting(*shape)
        assert torch.equal(function(x), x * (x + 1) * 4 - 1)
        assert compiled.counter.frame_count == graphs


def test_an_eager_function_may_write_and_return(run, counting, compiled):
    @custom_op
    @tw.jit(target=run.target)
    def take(Total, X, Bias, dtype):
        n = T.const("n")
        Total: T.Tensor((n,), "float32")
        X: T.Tensor((n,), "float32")
        assert dtype in (torch.int32, T.int8) and type(dtype) is not str
        Old = T.empty((n,), dtype)
        with T.Kernel(n, threads=1) as i:
            Old[i] = Total[i]
            Total[i] += X[i]
        return (Old,)

    total, x = counting(4), counting(4) + 1
    function = compiled(lambda total, x: (take(total, x, None, torch.int32), take(total, x, None, T.int8)))
    (first,), (second,) = function(total, x)
    assert (first.dtype, first.tolist()) == (torch.int32, [0, 1, 2, 3])
    assert (second.dtype, second.tolist()) == (torch.int8, [1, 3, 5, 7])
    assert total.tolist() == [2, 5, 8, 11]


@pytest.mark.parametrize("whole", [False, True], ids=["eager", "compiled"])
def test_an_eager_backward_kernel_gives_the_gradients(run, counting, compiled, whole):
    jit = tw.jit(target=run.target)
    op = custom_op(jit(product), backward=jit(product_backward))

    def loss(x, w):
        return op(x, w + 1, 0.5, power=3).sum()

    loss = compiled(loss, dynamic=True) if whole else loss
    for rows in (3, 5):
        x, w = counting(rows, 8, grad=True), counting(rows, 8, grad=True)
        loss(x, w).backward()
        assert torch.equal(x.grad, 4 * (w + 1))
        assert torch.equal(w.grad, 4 * x)


def test_a_backward_may_be_a_factory_a_kernel_or_a_function(run, counting, compiled):
    def unscaler(factor):
        n = T.dynamic("n")

        @T.prim_func
        def unscale(dY: T.Tensor((n,), "float32"), dX: T.Tensor((n,), "float32")):
            with T.Kernel(n, threads=1) as i:
                dX[i] = dY[i] * factor

        return unscale

    jit = tw.jit(out_idx=[1], target=run.target)
    forward, backward = jit(scaler), jit(unscaler)
    inner = custom_op(backward(3))
    by_factory = custom_op(forward, backward=backward)
    by_kernel = custom_op(forward(3), backward=backward(3))
    by_function = custom_op(forward(3), backward=lambda dY: {"dX": inner(dY)})
    x = counting(5, grad=True)
    compiled(lambda x: (by_function(by_kernel(by_factory(2)(x))) * x.detach()).sum())(x).backward()
    assert torch.equal(x.grad, 18 * x)


def test_mistakes_are_named(run, counting):
    kernel, x = run.compile(scaler(2), 1), counting(4, grad=True)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        custom_op(kernel)(x).sum().backward()
    with pytest.raises(RuntimeError, match="'X' requires a gradient, but the backward of scale gives no 'dX'"):
        custom_op(kernel, backward=lambda dY: {"dZ": dY})(x).sum().backward()
    with pytest.raises(TypeError, match="writes to its argument 'Y', so it cannot have a backward"):
        custom_op(run.compile(scaler(2)), backward=kernel)
    with pytest.raises(tw.ArgumentError, match=r"takes the arguments \(X\), but got 2"):
        custom_op(kernel)(x, x)
    with pytest.raises(tw.ArgumentError, match="'X' must have dtype float32"):
        custom_op(kernel)(x.double())
    with pytest.raises(TypeError, match=r"a kernel or a tilewright\.jit function"):
        custom_op(scaler(2))
