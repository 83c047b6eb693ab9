"""The layers of neural networks."""

from collections.abc import Sequence

from .expr import Expr, Tuple, call

Sizes = int | Sequence[int]


def conv2d(
    data: Expr,
    weight: Expr,
    strides: Sizes = (1, 1),
    padding: Sizes = (0, 0),
    dilation: Sizes = (1, 1),
    groups: int = 1,
    channels: int | None = None,
    kernel_size: Sizes | None = None,
    data_layout: str = "NCHW",
    kernel_layout: str = "OIHW",
    *,
    out_dtype: str = "",
) -> Expr:
    """Cross-correlation. `channels` and `kernel_size` give the weight a shape, if it has none."""
    return call(
        "conv2d",
        data,
        weight,
        strides=strides,
        padding=padding,
        dilation=dilation,
        groups=groups,
        channels=channels,
        kernel_size=kernel_size,
        layout=data_layout,
        kernel_layout=kernel_layout,
        dtype=out_dtype or None,
    )


def batch_norm(
    data: Expr,
    gamma: Expr,
    beta: Expr,
    moving_mean: Expr,
    moving_var: Expr,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Tuple:
    """For inference: the result, and then the mean and the variance as they were given."""
    inputs = data, gamma, beta, moving_mean, moving_var
    result = call("batch_norm", *inputs, axis=axis, epsilon=epsilon, center=center, scale=scale)
    return Tuple([result, moving_mean, moving_var])


def dense(data: Expr, weight: Expr, units: int | None = None, out_dtype: str = "") -> Expr:
    """The weight is (units, inputs)."""
    return call("dense", data, weight, units=units, dtype=out_dtype or None)


def bias_add(data: Expr, bias: Expr, axis: int = 1) -> Expr:
    return call("bias_add", data, bias, axis=axis)


def max_pool2d(
    data: Expr,
    pool_size: Sizes = (1, 1),
    strides: Sizes = (1, 1),
    dilation: Sizes = (1, 1),
    padding: Sizes = (0, 0),
    layout: str = "NCHW",
    *,
    ceil_mode: bool = False,
) -> Expr:
    return call(
        "max_pool2d",
        data,
        size=pool_size,
        strides=strides,
        dilation=dilation,
        padding=padding,
        layout=layout,
        ceil_mode=ceil_mode,
    )


def avg_pool2d(
    data: Expr,
    pool_size: Sizes = (1, 1),
    strides: Sizes = (1, 1),
    dilation: Sizes = (1, 1),
    padding: Sizes = (0, 0),
    layout: str = "NCHW",
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
) -> Expr:
    return call(
        "avg_pool2d",
        data,
        size=pool_size,
        strides=strides,
        dilation=dilation,
        padding=padding,
        layout=layout,
        ceil_mode=ceil_mode,
        count_padding=count_include_pad,
    )


def global_avg_pool2d(data: Expr, layout: str = "NCHW") -> Expr:
    return call("global_avg_pool2d", data, layout=layout)


def global_max_pool2d(data: Expr, layout: str = "NCHW") -> Expr:
    return call("global_max_pool2d", data, layout=layout)


def batch_flatten(data: Expr) -> Expr:
    return call("flatten", data)


def relu(data: Expr) -> Expr:
    return call("relu", data)


def softmax(data: Expr, axis: int = -1) -> Expr:
    return call("softmax", data, axis=axis)


def log_softmax(data: Expr, axis: int = -1) -> Expr:
    return call("log_softmax", data, axis=axis)


def layer_norm(data: Expr, gamma: Expr, beta: Expr, axis: int = -1, epsilon: float = 1e-5) -> Expr:
    return call("layer_norm", data, gamma, beta, axes=axis, epsilon=epsilon)


def batch_matmul(
    tensor_a: Expr, tensor_b: Expr, out_dtype: str = "", transpose_a: bool = False, transpose_b: bool = True
) -> Expr:
    """The second operand is transposed by default."""
    return call("matmul", tensor_a, tensor_b, transpose_a=transpose_a, transpose_b=transpose_b, dtype=out_dtype or None)


def dropout(data: Expr, rate: float = 0.5) -> Expr:
    """Graphs are for inference, where it changes nothing."""
    return data
