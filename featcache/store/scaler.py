"""Per-channel scaling, shared by training and inference."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from featcache.errors import UsageError, unknown
from featcache.store.moments import summarise

SCALES = ("standard", "minmax", "item")
STEPS = (np.subtract, np.divide, np.add)  # of scaling in place
SCALED_WIDTH = 8192  # values scaled as one row. Along rows of under half of this, numpy is half as quick
SHORT = 4096  # rows that float32 can sum one by one


def per_field(option: Any, fields: Sequence[str]) -> dict[str, Any]:
    """An option by field. A bare value means the first field."""
    if not isinstance(option, Mapping):
        return {} if option is None else {fields[0]: option}
    for name in option:
        if name not in fields:
            raise unknown("field", name, fields)
    return {name: value for name, value in option.items() if value is not None}


class Scaler:
    """Maps a field to `(x - offset) / scale` per channel, like scikit-learn's StandardScaler or MinMaxScaler.

    `count`, `mean`, `std`, `min` and `max` describe the fitted values. A constant channel has a scale of 1.
    """

    def __init__(self, moments: Any, kind: str = "standard") -> None:
        if kind not in SCALES:
            raise unknown("scale", kind, SCALES)
        self.kind, self._moments = kind, np.array(moments, dtype=np.float64)
        self.count, self.mean, squares, self.min, self.max = self._moments
        varies = self.max > self.min
        self.std = np.where(varies, np.sqrt(squares / np.maximum(self.count, 1)), 0)
        self.offset = np.where(self.count > 0, np.where(varies & (kind != "minmax"), self.mean, self.min), 0)
        spread = self.max - self.min if kind == "minmax" else self.std
        self.scale = np.where(spread > 0, spread, 1)
        self._steps: dict[np.dtype, list[tuple[np.ufunc, np.ndarray]]] = {}

    def transform(self, values: Any) -> Any:
        """Scale a tensor or array whose last axis is the channels."""
        self._check(values)
        return _like(values, (_widened(values) - _like(values, self.offset, True)) / _like(values, self.scale, True))

    def inverse_transform(self, values: Any) -> Any:
        """Undo `transform`, as for a model's predictions."""
        self._check(values)
        return _like(values, _widened(values) * _like(values, self.scale, True) + _like(values, self.offset, True))

    def channel(self, number: int) -> "Scaler":
        """The scaler of one channel, as for a forecast of only that."""
        return Scaler(self._moments[:, [number]], self.kind)

    def _check(self, values: Any) -> None:
        if (channels := len(self.offset)) > 1 and tuple(np.shape(values)[-1:]) != (channels,):
            raise UsageError(
                f"Expected {channels} channels on the last axis; found shape {list(np.shape(values))}. "
                "For one channel, use scaler.channel(number)."
            )

    def apply(self, values: np.ndarray) -> None:
        """Scale contiguous floats in place."""
        if values.dtype not in self._steps:
            self._steps[values.dtype] = self._plan(values.dtype)
        flat = values.reshape(-1)
        for operation, operand in self._steps[values.dtype]:
            whole = len(flat) - len(flat) % len(operand)
            if whole:
                operation(folded := flat[:whole].reshape(-1, len(operand)), operand, out=folded)
            operation(rest := flat[whole:], operand[: len(rest)], out=rest)

    def operands(self, dtype: np.dtype) -> np.ndarray:
        """`[3, channels]`, one for each of `STEPS`. The last is all zero where it would change next to nothing."""
        rounded = self.offset.astype(dtype)
        lost = (rounded - self.offset) / self.scale  # a mean far larger than the spread loses digits in float32
        return np.array([rounded, self.scale, lost * (np.abs(lost).max() > 1e-6)], dtype)

    def _plan(self, dtype: np.dtype) -> list[tuple[np.ufunc, np.ndarray]]:
        operands = self.operands(dtype)
        tiled = np.tile(operands[: 3 if operands[2].any() else 2], max(1, SCALED_WIDTH // len(self.offset)))
        return list(zip(STEPS, tiled))

    def __repr__(self) -> str:
        return f"Scaler({self.kind}, {len(self.offset)} channels, fitted on {int(self.count.max()):,} rows)"


def standardise(values: np.ndarray) -> None:
    """Scale contiguous floats in place by their own mean and deviation."""
    if values.ndim == 2 and 0 < len(values) <= SHORT:  # making a Scaler would take longer than the scaling
        with np.errstate(all="ignore"):
            centred = values - values[len(values) // 2]
            centred -= np.einsum("ij->j", centred) / len(values)
            spread = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(values))
        if spread.max() < np.inf:  # else there is a NaN to leave out, or the squares overflowed
            np.divide(centred, spread + (spread == 0), out=values)
            return
    Scaler(summarise(values)).apply(values)


def _widened(values: Any) -> Any:
    """The values in float64, where their device has it."""
    if not hasattr(values, "new_tensor"):
        return np.asarray(values, np.float64)
    return values.float() if values.is_mps else values.double()


def _like(model: Any, values: Any, wide: bool = False) -> Any:
    """`values` as the same sort of array as `model`: in float64 if `wide`, else in `model`'s float type."""
    if not hasattr(model, "new_tensor"):
        return values if wide else values.astype(np.result_type(np.asarray(model), np.float32))
    if wide:
        return _widened(model.new_empty(0)).new_tensor(values)
    return values.to(model.dtype) if model.is_floating_point() else values.float()
