"""What scripts may ask about tiles, and do to the source of a kernel."""

import numpy as np
import pytest

import tilewright as tw
from tilewright.engine import register_cuda_postproc_callback
from tilewright.kernels._dispatch import machine_for
from tilewright.kernels.advice import MatmulTemplate

HOPPER = "cuda -arch=sm_90a"


def test_hints_follow_the_shape():
    large, small = (MatmulTemplate(n, n, 4096).with_arch(HOPPER).recommend_hints(5) for n in (8192, 256))
    assert len(large) == 5
    assert np.prod(large[0].block) == 128 * 256
    assert small[0].block[0] == 64
    assert all(hint.block[0] % hint.warp[0] == 0 and hint.pipeline_stage >= 2 for hint in large + small)
    with pytest.raises(ValueError, match="positive integers"):
        MatmulTemplate(0, 1, 1)


@pytest.mark.parametrize(
    ("arch", "kibibytes", "stages"),
    [
        (HOPPER, 227, 4),
        ("cuda -arch=sm_100", 227, 4),
        ("cuda -arch=sm_80", 163, 3),
        ("cuda -arch=sm_86", 99, 2),
        ("cuda -arch=sm_75", 64, 1),
        ("rocm", 64, 1),
        ("cpu", 227, 4),
    ],
)
def test_the_target_decides_only_how_many_stages_fit(arch, kibibytes, stages):
    template = MatmulTemplate(8192, 8192, 4096)
    hints, on_hopper = (template.with_arch(name).recommend_hints(100) for name in (arch, HOPPER))
    assert tw.resolve_target(arch).shared_bytes == kibibytes << 10
    assert [hint[:3] for hint in hints] == [hint[:3] for hint in on_hopper]
    assert min(hint.pipeline_stage for hint in hints) == stages


@pytest.mark.parametrize(("arch", "processors"), [("sm_90a", 132), ("sm_80", 108), ("gfx942", 304)])
def test_the_library_plans_for_the_simulated_gpu(arch, processors):
    assert machine_for(np.zeros(1), f"sim -arch={arch}").processors == processors


@pytest.mark.parametrize("transposed", [False, True])
def test_the_equivalent_function_multiplies(run, transposed):
    func = MatmulTemplate(70, 40, 24, transposed, transposed, accum_dtype="float32").equivalent_function()
    a, b = (np.random.default_rng(0).integers(-2, 3, shape).astype("float16") for shape in [(70, 24), (24, 40)])
    operands = (a.T.copy(), b.T.copy()) if transposed else (a, b)
    np.testing.assert_array_equal(run(func, [2], *operands), a @ b)


def test_a_callback_edits_what_is_compiled():
    func = MatmulTemplate(8, 8, 8).equivalent_function()
    plain = tw.compile(func, target=HOPPER).get_kernel_source()
    try:
        register_cuda_postproc_callback(lambda source, target: f"// {target.arch}\n{source}")
        assert tw.compile(func, target=HOPPER).get_kernel_source() == "// sm_90a\n" + plain
        with pytest.raises(ValueError, match="already registered"):
            register_cuda_postproc_callback(print, override=False)
        register_cuda_postproc_callback(lambda source, target: source + "#error edited")
        with pytest.raises(tw.TVMError, match="edited"):
            tw.compile(func, target=HOPPER)
        register_cuda_postproc_callback(lambda source, target: None)
        with pytest.raises(TypeError, match="must return a string"):
            tw.compile(func, target=HOPPER)
    finally:
        register_cuda_postproc_callback(None)
    assert tw.compile(func, target=HOPPER).get_kernel_source() == plain
