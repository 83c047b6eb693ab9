"""Arrays by name, as bytes: a ZIP archive with an index, and a member for each array's elements."""

import io
import json
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import _core
from .ndarray import NDArray, array

_INDEX = "tilewright-params.json"
_VERSION = 1


def save_param_dict(params: Mapping[str, Any]) -> bytes:
    """The named arrays as bytes, which `load_param_dict` reads."""
    contents, entries = io.BytesIO(), []
    with zipfile.ZipFile(contents, "w") as archive:
        for number, (name, value) in enumerate(params.items()):
            values = array(value)
            entries.append([name, values.dtype, values.shape])
            archive.writestr(zipfile.ZipInfo(str(number)), values.numpy().tobytes())
        archive.writestr(zipfile.ZipInfo(_INDEX), json.dumps({"version": _VERSION, "arrays": entries}))
    return contents.getvalue()


def load_param_dict(param_bytes: bytes | bytearray) -> dict[str, NDArray]:
    """Reads what `save_param_dict` gave."""
    contents = io.BytesIO(param_bytes)
    try:
        with zipfile.ZipFile(contents) as archive:
            index = json.loads(archive.read(_INDEX))
            if index["version"] != _VERSION:
                raise ValueError(f"their format is version {index['version']}, and this release reads {_VERSION}")
            return {
                name: array(np.frombuffer(archive.read(str(number)), dtype).reshape(shape))
                for number, (name, dtype, shape) in enumerate(index["arrays"])
            }
    except Exception as error:  # zipfile raises many kinds for damaged bytes.
        raise _core.StorageError(f"the bytes are damaged, or are not from save_param_dict: {error}") from None
