"""TileLang's module paths."""

import importlib
import logging

import tilewright as tw
import tilewright.language as T
from tilewright import autotuner, layout, machine, math, profiler, testing
from tilewright.compat import UNSUPPORTED, publish


def _set_log_level(level: int | str) -> None:
    logging.getLogger("tilewright").setLevel(level.upper() if isinstance(level, str) else level)


publish(
    {
        "tilelang": {
            **{name: getattr(tw, name) for name in ("jit", "compile", "lower", "JITKernel", "PassConfigKey")},
            **{name: getattr(math, name) for name in math.__all__},
            "DataType": T.dtype,
            "Profiler": profiler.Profiler,
            "TensorSupplyType": tw.TensorSupplyType,
            "autotune": tw.autotune,
            **{name: getattr(tw, name) for name in ("disable_cache", "enable_cache", "clear_cache")},
            "set_log_level": _set_log_level,
            "tvm": importlib.import_module("tvm"),
        },
        "tilelang.autotuner": autotuner,
        "tilelang.carver.arch": dict.fromkeys(["CUDA", "CDNA"], UNSUPPORTED),
        "tilelang.carver.arch.driver": {"get_num_sms": machine.get_num_sms},
        "tilelang.carver.roller.rasterization": {"NoRasterization": UNSUPPORTED},
        "tilelang.carver.template": {"MatmulTemplate": UNSUPPORTED},
        "tilelang.contrib.nvcc": {"get_target_compute_version": machine.get_target_compute_version},
        "tilelang.cuda.intrinsics": {"make_mma_swizzle_layout": layout.make_swizzled_layout},
        "tilelang.engine": {"lower": tw.engine.lower},
        "tilelang.engine.callback": {"register_cuda_postproc_callback": UNSUPPORTED},
        "tilelang.language": T,
        "tilelang.language.dtypes": T.dtypes,
        "tilelang.language.fp8": T.fp8,
        "tilelang.layout": layout,
        "tilelang.math": math,
        "tilelang.profiler": profiler,
        "tilelang.rocm.target": {"target_is_gfx950": lambda target=None: False},
        "tilelang.testing": testing,
        # Every function is simplified when it is compiled.
        "tilelang.transform": {"PassConfigKey": tw.PassConfigKey, "simplify_prim_func": lambda func: func},
        "tilelang.utils.tensor": {
            "TensorSupplyType": tw.TensorSupplyType,
            "get_tensor_supply": profiler.get_tensor_supply,
            "torch_assert_close": testing.torch_assert_close,
        },
    }
)
