"""Between numpy and Arrow without copies.

pyarrow's own conversions import pandas where it is installed, which takes longer than opening a cache.
"""

import sys
from typing import Any

import numpy as np
import pyarrow as pa


def to_numpy(array: pa.Array) -> np.ndarray:
    """A read-only view of a numeric array without nulls."""
    dtype = np.dtype(
        {"double": "float64", "float": "float32", "halffloat": "float16"}.get(name := str(array.type), name)
    )
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array), array.offset * dtype.itemsize)


def from_numpy(values: np.ndarray) -> pa.Array:
    values = np.ascontiguousarray(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])


def is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string())


def is_list(kind: Any) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def whole(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    """`combine_chunks` would copy even a lone chunk."""
    if isinstance(cells, pa.Array):
        return cells
    return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()


def pythonic(cells: Any) -> Any:
    """A column that `to_pylist` can read. Without pandas, times that use their nanoseconds can only be text."""
    if getattr(cells.type, "unit", "") == "ns":
        try:
            pa.scalar(1, cells.type).as_py()
        except ValueError:
            if (cells.drop_null().cast(pa.int64()).to_numpy() % 1000).any():
                return cells.cast(pa.large_string())
    return cells


class _NoPandas:
    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def keep_pandas_out() -> None:
    """Make pyarrow's one unasked look for pandas fail. Only for processes that are featcache's own."""
    sys.meta_path.insert(0, _NoPandas)
    try:
        pa.array([0])
    finally:
        sys.meta_path.pop(0)
