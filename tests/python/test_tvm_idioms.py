"""What scripts written for TVM ask of objects, and the small operators that they use."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tvm
from built import results_of, whole_numbers
from tilewright import relay, te, testing, tir, topi
from tilewright.contrib import graph_executor, nvcc, tedd


def test_expressions_and_axes_tell_their_kind():
    n = te.var("n")
    a = te.placeholder((n, 4))
    kinds = tir.Var, tir.IntImm, tir.FloatImm
    values = [*a.op.shape, tir.FloatImm("float32", 2), n + 1, 4]
    assert [[kind for kind in kinds if isinstance(x, kind)] for x in values] == [*([kind] for kind in kinds), [], []]
    (k,) = topi.sum(a, 1).op.reduce_axis
    assert (k.iter_type, k.dom.min.value, k.dom.extent.value) == (tir.IterVar.CommReduce, 0, 4)
    analyzer = tvm.arith.Analyzer()
    assert analyzer.simplify(n + 3 - n).value == 3
    assert analyzer.can_prove(n % 4 < 4) and not analyzer.can_prove_equal(n, n + 1)


def test_targets_and_devices_of_other_machines():
    target = tvm.target.Target("llvm -libs=cblas -mcpu=core-avx2 -num-cores=4")
    assert (target, target.mcpu, target.attrs["libs"], target.keys) == (
        "llvm -mcpu=core-avx2",
        "core-avx2",
        "cblas",
        ["cpu"],
    )
    assert tvm.target.cuda(options="-max_num_threads=256").max_num_threads == 256
    assert not tvm.device("opencl").exist
    with pytest.raises(tvm.DeviceError, match=r"not on opencl\(0\)"):
        tvm.nd.empty(1, device="opencl")


def test_a_module_of_functions_is_built_under_its_names():
    a = te.placeholder((4,))
    b = te.compute((4,), lambda i: tir.call_intrin("float32", "tir.sqrt", a[i]))
    with tvm.transform.PassContext(config={"tir.noalias": True}):
        module = tvm.build(tvm.IRModule({"root": te.create_prim_func([a, b])}))
    result = np.empty(4, "float32")
    module["root"](np.float32([0, 1, 4, 9]), result)
    assert_array_equal(result, range(4))


def test_inlining_and_diagrams():
    a = te.placeholder((8, 4), name='the "input"')
    b = a + 1
    c = topi.sum(b, 1)
    d = c * 2
    s = te.create_schedule(d.op)
    te.schedule.AutoInlineInjective(s)
    assert [s.stage_map[tensor.op].attachment for tensor in (b, c, d)] == ["inline", "root", "root"]
    s[c].compute_at(s[d], s[d].split(d.op.axis[0], 2)[0])
    assert r'label="the \"input\"\nfloat32[8, 4]"' in tedd.viz_dataflow_graph(s, output_dot_string=True)
    assert 's2 -> s3 [label="i0.outer"]' in tedd.viz_schedule_tree(s, output_dot_string=True)
    assert tedd.viz_itervar_relationship_graph(s, output_dot_string=True).count("s3r0 ->") == 2


def test_depthwise_convolution_flip_and_stack():
    x, w = te.placeholder((1, 2, 4, 4)), te.placeholder((2, 3, 2, 2))
    outputs = [topi.nn.depthwise_conv2d_nchw(x, w, 1, 1, 1), topi.stack([x, topi.flip(x, 2)], -1)]
    image, filters = whole_numbers(1, 2, 4, 4), whole_numbers(2, 3, 2, 2)
    found = results_of(None, [x, w, *outputs], "llvm", [image, filters])
    assert_array_equal(found[0], topi.testing.depthwise_conv2d_python_nchw(image, filters, 1, 1))
    assert_array_equal(found[1], np.stack([image, image[:, :, ::-1]], -1))


def test_operators_of_fixed_layouts_agree_with_their_references():
    image, filters = whole_numbers(2, 4, 4, 2), whole_numbers(2, 2, 2, 2)
    x, w, references = te.placeholder(image.shape), te.placeholder(filters.shape), topi.testing
    planes, stacked = topi.transpose(x, (0, 3, 1, 2)), topi.transpose(x, (1, 2, 3, 0))
    nchw, hwcn = image.transpose(0, 3, 1, 2), image.transpose(1, 2, 3, 0)
    pairs = [
        (topi.nn.conv2d_nchw(planes, w, 2, 1, 1), references.conv2d_nchw_python(nchw, filters, 2, 1)),
        (topi.nn.conv2d_nhwc(x, w, 1, "SAME", 1), references.conv2d_nhwc_python(image, filters, 1, "SAME")),
        (topi.nn.conv2d_hwcn(stacked, w, 1, "VALID", 1), references.conv2d_hwcn_python(hwcn, filters, 1, "VALID")),
        (
            topi.nn.group_conv2d_nchw(x, w, 1, 1, 1, 2),
            references.conv2d_nchw_python(image, filters, 1, 1, 2),
        ),
        (topi.nn.log_softmax(x, 1), references.log_softmax_python(image)),
    ]
    found = results_of(None, [x, w, *(tensor for tensor, _ in pairs)], "llvm", [image, filters])
    for actual, (_, expected) in zip(found, pairs, strict=True):
        tvm.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


def test_hints_of_a_schedule_change_nothing():
    a = te.placeholder((te.size_var("n"), 4))
    b = te.compute(a.shape, lambda i, j: a[i, te.indexdiv(j, 2)])
    s, rows = te.create_schedule(b.op), b.op.axis[0]
    cache = s.cache_read(a, "local", [b])
    s[cache].compute_at(s[b], rows)
    plain = str(tvm.lower(s, [a, b]))
    s[cache].double_buffer()
    s[b].prefetch(a, rows, 1)
    for pragma in ("parallel_launch_point", "parallel_stride_pattern", "parallel_barrier_when_finish"):
        s[b].pragma(rows, pragma)
    s[b].pragma(rows, "auto_unroll_max_step", 16)
    s[b].pragma(rows, "unroll_explicit", True)
    with tvm.transform.PassContext(config={"tir.LoopPartition": {"partition_const_loop": True}}):
        assert str(tvm.lower(s, [a, b])) == plain


def test_operators_of_a_graph_and_its_timers():
    values, slopes = whole_numbers(2, 3, 4), np.float32([1, 2, 3])
    x = relay.Var("x", relay.TensorType(values.shape))
    windows = np.lib.stride_tricks.sliding_window_view(values, 2, 2)
    pairs = [
        (relay.repeat(relay.reverse(x, 1), 2, -2), values[:, ::-1].repeat(2, -2)),
        (relay.std(x, [0, 2], unbiased=True), values.std((0, 2), ddof=1)),
        (relay.nn.prelu(x, relay.const(slopes)), np.where(values < 0, values * slopes[:, None], values)),
        (relay.nn.matmul(x, x, transpose_a=True), values.swapaxes(1, 2) @ values),
        (relay.nn.max_pool1d(x, 2), windows.max(-1)),
        (relay.nn.avg_pool1d(x, 2), windows.mean(-1)),
        (relay.nn.avg_pool3d(relay.expand_dims(x, 0, 2), (2, 3, 1)), values.mean((0, 1)).reshape(1, 1, 1, 1, 4)),
        (relay.nn.batch_flatten(x), values.reshape(2, 12)),
        (
            relay.image.resize2d(relay.expand_dims(x, 0), (3, 8), method="nearest_neighbor", rounding_method="round"),
            values[None].repeat(2, -1),
        ),
        (relay.nn.conv1d(x, relay.ones((1, 3, 2), "float32"), kernel_size=2), windows.sum((1, 3))[:, None]),
        (relay.full_like(relay.layout_transform(x, "NCW", "WNC"), relay.const(2)), np.full((4, 2, 3), 2)),
    ]
    mod = tvm.IRModule.from_expr(relay.Tuple(expr for expr, _ in pairs))
    mod = tvm.transform.Sequential([relay.transform.InferType()])(mod)
    model = graph_executor.GraphModule(relay.build(mod, "llvm -libs=cblas")["default"](tvm.cpu()))
    assert model.get_input_info() == ({"x": (2, 3, 4)}, {"x": "float32"})
    assert len(model.benchmark(tvm.cpu(), "run", 2, 1, end_to_end=True, x=values).results) == 2
    assert len(model.module.time_evaluator("run", tvm.cpu(), number=1, repeat=3)().results) == 3
    for index, (_, expected) in enumerate(pairs):
        tvm.testing.assert_allclose(model.get_output(index), expected, rtol=1e-6)


def test_a_model_counts_and_finds_its_inputs():
    x, y, bias = (relay.var(name, shape=(2,)) for name in ("x", "y", "bias"))
    library = relay.build(relay.Function([y, bias, x], x - y + bias), "llvm", params={"bias": np.ones(2, "float32")})
    module = graph_executor.GraphModule(library["default"](tvm.cpu()))
    assert module.get_num_inputs() == 2
    assert [module.get_input_index(name) for name in ("y", "x", "bias", "absent")] == [0, 1, -1, -1]


def test_tuples_and_pointers_give_what_they_hold():
    parts = relay.split(relay.var("x", shape=(4,)), 2)
    assert parts.astuple() is parts
    buffer = tir.decl_buffer((4,), "float32")
    assert tir.ir_builder.create().buffer_ptr(buffer).asobject() is buffer


@pytest.mark.parametrize(
    ("has", "last_without", "first_with"),
    [(nvcc.have_fp16, "5.2", "5.3"), (nvcc.have_int8, "6.0", "6.1"), (nvcc.have_bf16, "7.5", "8.0")],
)
def test_the_types_of_each_compute_version(has, last_without, first_with):
    assert [has(version) for version in (last_without, first_with, "10.0")] == [False, True, True]


def test_the_targets_that_can_run_here():
    on_gpu = [("cuda", tvm.cuda()), ("nvptx", tvm.cuda())] if tvm.cuda().exist else []
    assert testing.enabled_targets() == [("llvm", tvm.cpu()), *on_gpu]


@pytest.mark.parametrize(("version", "skips"), [("7.5", True), ("8.0", False)])
def test_a_test_may_require_tensor_cores(monkeypatch, version, skips):
    monkeypatch.setattr(nvcc, "get_target_compute_version", lambda target: version)

    @testing.requires_tensorcore
    def marked():
        pass

    assert [(mark.name, mark.args) for mark in marked.pytestmark] == [("skipif", (skips,))]


def test_what_is_missing_says_so(tmp_path):
    a = te.placeholder((4,))
    b = a * 2
    module, volume = tvm.build(te.create_schedule(b.op), [a, b]), relay.var("x", shape=(1, 1, 4, 4, 4))
    for message, use in {
        "'float32x4' is a vector": lambda: te.placeholder((4,), "float32x4"),
        "no source in the format 'asm'": lambda: module.get_source("asm"),
        "'hybrid'; write te.compute": lambda: te.hybrid,
        "'Any'; a graph's shapes are constants": lambda: relay.Any(),
        "f_preproc is not supported": lambda: module.time_evaluator(module.entry_name, tvm.cpu(), f_preproc="flush"),
        "fcompile is not supported": lambda: module.export_library(tmp_path / "a.so", print),
        "max_pool1d: the data must have 3 dimensions": lambda: relay.nn.max_pool1d(volume, 2),
        "padding must have the length 1 or 3 or 6": lambda: relay.nn.max_pool3d(volume, 2, padding=(1, 0)),
        "must be NCDHW, not OIDHW": lambda: relay.nn.conv3d(volume, volume, data_layout="OIDHW"),
        "has 1 dimension, but is given 2 indices": lambda: a[0, 0] + 1,
    }.items():
        with pytest.raises((tvm.TVMError, AttributeError), match=message):
            use()
