"""TileLang's module paths."""

import importlib
import logging

import tilewright as tw
import tilewright.language as T
from tilewright import device, layout, math, testing
from tilewright.compat import UNSUPPORTED, publish


def _set_log_level(level: int | str) -> None:
    logging.getLogger("tilewright").setLevel(level.upper() if isinstance(level, str) else level)


publish(
    {
        "tilelang": {
            **{name: getattr(tw, name) for name in ("jit", "compile", "lower", "JITKernel", "PassConfigKey")},
            **{name: getattr(math, name) for name in math.__all__},
            "DataType": T.dtype,
            "TensorSupplyType": UNSUPPORTED,
            "autotune": UNSUPPORTED,
            **{name: getattr(tw, name) for name in ("disable_cache", "enable_cache", "clear_cache")},
            "set_log_level": _set_log_level,
            "tvm": importlib.import_module("tvm"),
        },
        "tilelang.autotuner": dict.fromkeys(["AutoTuner", "autotune", "set_autotune_inputs"], UNSUPPORTED),
        "tilelang.carver.arch": dict.fromkeys(["CUDA", "CDNA"], UNSUPPORTED),
        "tilelang.carver.arch.driver": {"get_num_sms": device.get_num_sms},
        "tilelang.carver.roller.rasterization": {"NoRasterization": UNSUPPORTED},
        "tilelang.carver.template": {"MatmulTemplate": UNSUPPORTED},
        "tilelang.contrib.nvcc": {"get_target_compute_version": device.get_target_compute_version},
        "tilelang.cuda.intrinsics": {"make_mma_swizzle_layout": layout.make_swizzled_layout},
        "tilelang.engine.callback": {"register_cuda_postproc_callback": UNSUPPORTED},
        "tilelang.language": T,
        "tilelang.language.dtypes": T.dtypes,
        "tilelang.language.fp8": T.fp8,
        "tilelang.layout": layout,
        "tilelang.math": math,
        "tilelang.profiler": {"do_bench": UNSUPPORTED},
        "tilelang.rocm.target": {"target_is_gfx950": lambda target=None: False},
        "tilelang.testing": testing,
        # Every function is simplified when it is compiled.
        "tilelang.transform": {"PassConfigKey": tw.PassConfigKey, "simplify_prim_func": lambda func: func},
        "tilelang.utils.tensor": {"get_tensor_supply": UNSUPPORTED, "torch_assert_close": testing.torch_assert_close},
    }
)
