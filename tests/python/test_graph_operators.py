"""The graph's operators and conveniences against NumPy."""

import io
import json
import zipfile

import numpy as np
import pytest

import tilewright as tw
from tilewright import relay, te, topi
from tilewright.contrib.graph_executor import GraphModule
from tilewright.relay import nn

RANDOM = np.random.default_rng(0)
DATA = RANDOM.standard_normal((2, 4, 5, 6), np.float32)
KERNEL = RANDOM.standard_normal((4, 4, 2, 3), np.float32)


def image():
    return relay.var("x", shape=DATA.shape)


def check(cases, target="llvm"):
    results = relay.create_executor("graph", target=target).evaluate(relay.Tuple(net for net, _ in cases))(DATA)
    for result, (_, expected) in zip(results, cases, strict=True):
        tw.testing.assert_allclose(result, expected, 1e-5, 1e-5)


def adaptive(reduce, x, counts):
    for axis, count in zip((2, 3), counts, strict=True):
        size = x.shape[axis]
        bins = [range(i * size // count, -(-(i + 1) * size // count)) for i in range(count)]
        x = np.stack([reduce(x.take(part, axis), axis) for part in bins], axis)
    return x


@pytest.mark.parametrize(
    "codes, shape",
    [
        ((-2,), (2, 4, 5, 6)),
        ((0, -3, -2, 1), (2, 20, 6, 1)),
        ((-3, -3), (8, 30)),
        ((0, -4, -1, 2, -2), (2, 2, 2, 5, 6)),
        ((-4, 1, 2, -1, 0), (1, 2, 24, 5)),
        ((-1, 0), (60, 4)),
    ],
)
def test_reshape_codes(codes, shape):
    assert relay.reshape(image(), codes).shape == shape


def test_movements():
    x, widths = image(), [(0, 0), (1, 0), (0, 2), (3, 1)]
    check(
        [
            (relay.sum(x, [0, -1], exclude=True), DATA.sum((1, 2))),
            (relay.max(x, [0, 1, 2, 3], exclude=True), DATA),
            *zip(relay.split(x, 2, 1), np.split(DATA, 2, 1), strict=True),
            *zip(relay.op.split(x, [1, 4], -1), np.split(DATA, [1, 4], -1), strict=True),
            (relay.strided_slice(x, [1, -1, 0], [9, -9], [1, -2]), DATA[1:, ::-2]),
            (relay.strided_slice(x, [1, 2], [2, -1], axes=[1, 3], slice_mode="size"), DATA[:, 1:3, :, 2:]),
            (relay.tile(x, (2, 1, 1, 1, 3)), np.tile(DATA, (2, 1, 1, 1, 3))),
            (relay.stack([x, relay.ones_like(x)], -1), np.stack([DATA, np.ones_like(DATA)], -1)),
            (nn.pad(x, widths, relay.const(7)), np.pad(DATA, widths, constant_values=7)),
            (nn.pad(x, widths, pad_mode="reflect"), np.pad(DATA, widths, "reflect")),
        ]
    )


@pytest.mark.parametrize("device", ["cpu", "sim", "cuda"])
def test_layers(device):
    if not tw.device(device).exist:
        pytest.skip("needs a CUDA device")
    x, kernel, reference = image(), relay.const(KERNEL), topi.testing
    halves = [
        reference.conv2d_transpose_nchw_python(DATA[:, part], KERNEL[part], (2, 3), (0, 3, 1, 1), (1, 0))
        for part in (slice(2), slice(2, 4))
    ]
    convolved = nn.conv2d(x, kernel, padding="SAME")
    padded = np.pad(DATA, [(0, 0), (0, 0), (1, 0), (1, 1)])
    same = reference.conv2d_nchw_python(padded, KERNEL, 1, "VALID")
    between = (DATA + DATA[..., [1, 2, 3, 4, 5, 5]]) / 2
    check(
        [
            (nn.leaky_relu(x, 0.1), np.maximum(DATA, DATA / 10)),
            (nn.conv2d_transpose(x, kernel, (2, 3), (0, 3, 1, 1), groups=2, output_padding=(1, 0)), np.hstack(halves)),
            (nn.adaptive_avg_pool2d(convolved, (3, 2)), adaptive(np.mean, same, (3, 2))),
            (nn.adaptive_max_pool2d(x, (7, 4)), adaptive(np.max, DATA, (7, 4))),
            (relay.call("require", x, relay.max(relay.reshape(x, -1), keepdims=True) > 0, message="negative"), DATA),
            (nn.upsampling(x, 2, 3), DATA.repeat(2, 2).repeat(3, 3)),
            (nn.upsampling(x, 1, 2, method="bilinear"), np.stack([DATA, between], -1).reshape(2, 4, 5, 12)),
        ],
        device,
    )


def test_topi_has_the_same_layers():
    x, kernel = te.placeholder(DATA.shape), te.placeholder(KERNEL.shape)
    y = topi.nn.adaptive_pool(topi.nn.leaky_relu(topi.nn.conv2d_transpose_nchw(x, kernel, 2, "SAME"), 0.5), 3, "avg")
    wide = topi.testing.conv2d_transpose_nchw_python(DATA, KERNEL, 2, "SAME")
    result = tw.compile(te.create_prim_func([x, kernel, y]), out_idx=[2], target="cpu")(DATA, KERNEL)
    tw.testing.assert_allclose(result, adaptive(np.mean, np.maximum(wide, wide / 2), (3, 3)), 1e-5, 1e-5)
    assert topi.utils.get_const_tuple(topi.nn.conv2d(x, kernel, 1, "SAME", 2).shape) == DATA.shape


def test_references_agree_with_the_operators():
    x, kernel, reference = image(), relay.const(KERNEL), topi.testing
    channels_last = reference.conv2d_hwcn_python(DATA.transpose(2, 3, 1, 0), KERNEL.transpose(2, 3, 1, 0), 2, 1)
    depthwise = nn.conv2d(x, relay.reshape(kernel, (16, 1, 2, 3)), groups=4)
    rows = relay.reshape(x, (-3, -2))
    check(
        [
            (nn.conv2d(x, kernel, 2, 1), channels_last.transpose(3, 2, 0, 1)),
            (depthwise, reference.depthwise_conv2d_python_nchw(DATA, KERNEL, 1, 0)),
            (nn.softmax(x, 1), reference.softmax_python(DATA)),
            (nn.batch_matmul(rows, rows), reference.batch_matmul(*[DATA.reshape(8, 5, 6)] * 2)),
        ]
    )


def test_relays_keywords():
    x, centred = image(), DATA - DATA.mean(-1, keepdims=True)
    gamma, beta = relay.var("gamma"), relay.var("beta")
    assert nn.layer_norm(x, gamma, beta, axis=2).shape == DATA.shape
    assert gamma.shape == beta.shape == (5,)
    twos = relay.const([2.0] * 6)
    check(
        [
            (relay.add(lhs=x, rhs=relay.exp(data=x)), DATA + np.exp(DATA)),
            (relay.where(x < 0.5, x=x, y=-x), np.where(DATA < 0.5, DATA, -DATA)),
            (nn.max_pool2d(x, out_layout="NHWC"), DATA.transpose(0, 2, 3, 1)),
            (nn.layer_norm(x, twos, twos, epsilon=0, center=False), 2 * centred / DATA.std(-1, keepdims=True)),
        ]
    )


def test_a_ready_schedule_lists_its_stages():
    x = te.placeholder((4,), name="x")
    y = topi.exp(x)
    assert [stage.op for stage in topi.cuda.schedule_injective(y).stages] == [x.op, y.op]


def test_a_transposed_convolution_implies_its_weight():
    weight = relay.var("weight")
    y = nn.conv2d_transpose(image(), weight, 2, 1, groups=2, channels=6, kernel_size=4)
    assert (weight.shape, y.shape) == ((4, 3, 4, 4), (2, 6, 10, 12))


@pytest.mark.parametrize(
    "make, complaint",
    [
        (lambda x: relay.reshape(x, (-3, -3, -3)), "does not fit"),
        (lambda x: relay.reshape(x, (0, -4, 3, -1, -2)), "does not split a size of 4"),
        (lambda x: bool(x < 0), "neither true nor false"),
        (lambda x: relay.split(x, 3, 1), "3 equal parts"),
        (lambda x: relay.sum(x, 4, exclude=True), "no axis 4"),
        (lambda x: nn.max_pool2d(x, 2, padding="FULL"), "'SAME' or 'VALID'"),
        (lambda x: nn.upsampling(x, 2, 2, method="bicubic"), "'bicubic'"),
        (lambda x: nn.conv2d_transpose(x, relay.const(KERNEL), padding=9), "leaves nothing"),
        (lambda x: tw._core.ops.elementwise("nothing", [te.placeholder((2,)).node]), "no operation `nothing`"),
    ],
)
def test_refusals(make, complaint):
    with pytest.raises(tw.CompileError, match=complaint):
        make(image())


def test_params_may_be_set_again_but_not_changed():
    net, params = relay.var("x", (2,)) * relay.var("w", (2,)), {"w": np.float32([2, 3])}
    module = GraphModule(
        relay.build_module.build(tw.ir.IRModule.from_expr(net), "llvm", params=params)["default"]("cpu")
    )
    module.set_input(**params)
    module.set_input("w", [2, 3])
    module.load_params(relay.save_param_dict(params))
    module.get_input("x").copyfrom([5, 7])
    module.run()
    assert module.get_output(0).numpy().tolist() == [10, 21]
    for changed in ([2, 4], [[2, 3]]):
        with pytest.raises(tw.ArgumentError, match="'w' was given to build with another value"):
            module.set_input(w=changed)


def test_params_may_hold_unused_names_and_a_misspelt_one_leaves_its_input_unset():
    net, params = relay.var("x", (2,)) * relay.var("w", (2,)), {"v": np.float32([2, 3])}
    module = GraphModule(relay.build(net, "llvm", params=params)["default"]("cpu"))
    module.set_input(x=[1, 2], **params)
    with pytest.raises(tw.ArgumentError, match="'w'"):
        module.run()


def test_an_executor_takes_each_input_once():
    x, y = relay.var("x", (2,)), relay.var("y", (2,))
    subtract = relay.create_executor(mod=tw.IRModule.from_expr(x - y)).evaluate()
    first, second = subtract([5, 6], y=[1, 3]), subtract([0, 0], [1, 1])
    assert (first.numpy().tolist(), second.numpy().tolist()) == ([4, 3], [-1, -1])
    with pytest.raises(tw.ArgumentError, match="give each of"):
        subtract([5, 6])
    assert relay.create_executor().evaluate(relay.const(2) + 3).numpy() == 5


def test_saved_params():
    params = {"größe/0": DATA, "half": DATA.astype("bfloat16"), "one": np.array(3), "none": np.ones((0, 2), "int8")}
    saved = relay.save_param_dict(params)
    for name, value in relay.load_param_dict(saved).items():
        np.testing.assert_array_equal(value.numpy(), params.pop(name), strict=True)
    assert not params

    newer = io.BytesIO()
    with zipfile.ZipFile(newer, "w") as archive:
        archive.writestr("tilewright-params.json", json.dumps({"version": 2}))
    for damaged, complaint in [
        (saved[:-30], "damaged"),
        (saved[:100] + bytes([saved[100] ^ 1]) + saved[101:], "CRC"),
        (newer.getvalue(), "version 2"),
    ]:
        with pytest.raises(tw.StorageError, match=complaint):
            relay.load_param_dict(damaged)
