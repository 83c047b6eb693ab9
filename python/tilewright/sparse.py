"""The operands of `T.gemm_sp`. docs/operations.md gives their layout."""

from typing import Any

import numpy as np

from ._core import ArgumentError, DType
from .language import dtypes

__all__ = ["GROUP_CONFIG", "compress", "get_e_factor", "get_e_replicate_factor"]

GROUP_CONFIG: dict[str, tuple[int, int]] = {
    kind: (1, 2) if kind.bits == 32 else (2, 4)
    for kind in dtypes.BY_CODE.values()
    if 8 <= kind.bits <= 32 and kind.code != DType.bool
}
"""For each type of A, how many elements are kept, and of how many in a row."""


def _group_of(a_dtype: object) -> tuple[int, int]:
    kind = dtypes.dtype(a_dtype)
    if kind not in GROUP_CONFIG:
        raise ArgumentError(f"a sparse matrix holds numbers of 8 to 32 bits, not {kind}")
    return GROUP_CONFIG[kind]


def get_e_factor(a_dtype: object, meta_dtype: object) -> int:
    """How many columns of the dense A one element of the metadata describes."""
    kind = dtypes.dtype(meta_dtype)
    if "int" not in kind or not 8 <= kind.bits <= 32:
        raise ArgumentError(f"metadata holds integers of 8, 16 or 32 bits, not {kind}")
    return kind.bits // 4 * _group_of(a_dtype)[1]


def get_e_replicate_factor(a_dtype: object) -> int:
    """How many lanes of a warp hold each word of the metadata."""
    _group_of(a_dtype)
    return 1 if dtypes.dtype(a_dtype).bits == 8 else 2


def _compress_bits(bits: Any, is_used: Any, kind: dtypes.dtype, meta: dtypes.dtype) -> tuple[Any, Any]:
    (kept, group), span = _group_of(kind), get_e_factor(kind, meta)
    if bits.ndim < 2 or bits.shape[-1] % span != 0:
        raise ArgumentError(f"with {meta} metadata, A needs rows of a multiple of {span}, but has shape {bits.shape}")
    *rows, columns = bits.shape
    is_used = is_used.reshape(*rows, columns // group, group)
    if len(crowded := np.argwhere(is_used.sum(-1) > kept)) > 0:
        where = (*crowded[0][:-1].tolist(), int(crowded[0][-1]) * group)
        raise ArgumentError(
            f"A is not {kept}:{group}-sparse: more than {kept} of the {group} from {where} are not zero"
        )
    chosen = np.sort(np.argsort(~is_used, axis=-1, kind="stable")[..., :kept], axis=-1)
    values = np.take_along_axis(bits.reshape(is_used.shape), chosen, axis=-1)
    positions: np.ndarray = chosen if kept == 2 else 2 * chosen + [0, 1]
    fields = positions.reshape(*rows, columns // span, meta.bits // 2) << np.arange(0, meta.bits, 2)
    return values.reshape(*rows, columns // 2), fields.sum(-1).astype(meta.name)


def compress(A: Any, meta_dtype: object = "int16") -> tuple[Any, Any]:
    """Splits a NumPy or PyTorch matrix that is sparse along its last axis into `A_sparse` and `E`, on its device."""
    kind, meta = dtypes.dtype(A.dtype), dtypes.dtype(meta_dtype)
    _group_of(kind)
    if isinstance(A, np.ndarray):
        return _compress_bits(A, A != 0, kind, meta)
    import torch

    host = A.detach().cpu()
    bits = host.view(getattr(torch, f"int{kind.bits}")).numpy()
    values, metadata = _compress_bits(bits, (host.float() != 0).numpy(), kind, meta)
    return torch.from_numpy(values).view(A.dtype).to(A.device), torch.from_numpy(metadata).to(A.device)
