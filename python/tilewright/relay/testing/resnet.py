"""The residual networks of He, Zhang, Ren and Sun (2015), with each batch norm after its convolution."""

from collections.abc import Sequence

from ...language._trace import refuse
from ...runtime.ndarray import NDArray
from .. import nn
from ..expr import Expr, Function, IRModule, free_vars, var
from .weights import create_workload

_UNITS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}


def _layer(x: Expr, name: str, channels: int, size: int, stride: int = 1) -> Expr:
    x = nn.conv2d(x, var(f"{name}_weight"), stride, size // 2, channels=channels, kernel_size=size)
    gamma, beta, mean, variance = (var(f"{name}_{part}") for part in ("gamma", "beta", "moving_mean", "moving_var"))
    return nn.batch_norm(x, gamma, beta, mean, variance)[0]


def _unit(x: Expr, name: str, width: int, stride: int, bottleneck: bool) -> Expr:
    layers = (
        [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)] if bottleneck else [(width, 3, stride), (width, 3, 1)]
    )
    y = x
    for number, layer in enumerate(layers, 1):
        y = _layer(nn.relu(y) if number > 1 else y, f"{name}_conv{number}", *layer)
    if stride != 1 or y.shape != x.shape:
        x = _layer(x, f"{name}_shortcut", y.shape[1], 1, stride)
    return nn.relu(x + y)


def get_net(
    batch_size: int,
    num_classes: int,
    num_layers: int = 50,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
) -> Function:
    """From NCHW images, named "data", to each class's probability."""
    if num_layers not in _UNITS:
        refuse(f"num_layers must be one of {', '.join(map(str, _UNITS))}, but is {num_layers}")
    x = _layer(var("data", shape=(batch_size, *image_shape), dtype=dtype), "conv0", 64, 7, 2)
    x = nn.max_pool2d(nn.relu(x), 3, 2, padding=1)
    for stage, units in enumerate(_UNITS[num_layers]):
        for unit in range(units):
            stride = 2 if stage > 0 and unit == 0 else 1
            x = _unit(x, f"stage{stage + 1}_unit{unit + 1}", 64 << stage, stride, num_layers >= 50)
    x = nn.dense(nn.batch_flatten(nn.global_avg_pool2d(x)), var("fc_weight"), num_classes)
    x = nn.softmax(nn.bias_add(x, var("fc_bias")))
    return Function(free_vars(x), x)


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    num_layers: int = 18,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
) -> tuple[IRModule, dict[str, NDArray]]:
    """The network, and repeatable random weights for it."""
    return create_workload(get_net(batch_size, num_classes, num_layers, image_shape, dtype))
