"""Per-channel moments: the one statistic behind every scaler.

Moments are a float64 array `[5, channels]` of count, mean, sum of squared deviations, minimum and maximum.
NaN values are left out.
"""

import numpy as np

COUNT, MEAN, SQUARES, LOW, HIGH = range(5)

# numpy is slow along a short last axis, so rows are folded side by side until they hold this many values.
FOLDED_WIDTH = 1024
# Few enough folded rows to stay in the CPU cache, and for float32 sums to keep seven digits.
FOLDED_ROWS = 128


def widen(halves: np.ndarray) -> np.ndarray:
    """float16 to float32 by moving bits, which is several times quicker than numpy's cast."""
    if not np.float32(1e-30) * np.float32(1e-10):  # the CPU is set to flush the tiny floats that this passes through
        return halves.astype(np.float32)
    bits = halves.view(np.int16).astype(np.int32)
    bits <<= 13
    bits &= -0x70000001  # keeps the sign, the exponent and the mantissa
    floats = bits.view(np.float32)
    floats *= np.float32(2.0**112)  # the difference between the two exponent biases
    return floats if max(floats.max(initial=0), -floats.min(initial=0)) < 65536 else halves.astype(np.float32)  # NaN


def summarise(values: np.ndarray) -> np.ndarray:
    """The moments of `[length]` or `[length, channels]` values."""
    values = values[:, None] if values.ndim == 1 else values
    if not len(values):
        return _exact(values)
    fold = max(1, min(FOLDED_WIDTH // values.shape[1], len(values) // 16))
    step = fold * FOLDED_ROWS
    if len(values) > step:
        return merge(np.stack([summarise(values[at : at + step]) for at in range(0, len(values), step)]))
    values = widen(values) if values.dtype == np.float16 else values
    with np.errstate(all="ignore"):
        quick = _folded(values.astype(np.result_type(values, np.float32), copy=False), fold)
    return quick if np.isfinite(quick).all() else _exact(values)


def _folded(values: np.ndarray, fold: int) -> np.ndarray:
    length, channels = values.shape
    whole = length - length % fold
    folded, rest = values[:whole].reshape(-1, fold * channels), values[whole:]
    # Sums are taken around a typical value, so that a large mean does not swallow a small spread.
    centre = np.sort(values[:: length // 4 + 1], axis=0)[(length - 1) // (length // 4 + 1) // 2]
    parts = np.empty((4, fold, channels), values.dtype)
    flat = parts.reshape(4, -1)
    flat[0].reshape(fold, channels)[:] = centre
    centred = folded - flat[0]
    np.add.reduce(centred, out=flat[0])
    np.einsum("ij,ij->j", centred, centred, out=flat[1])
    np.minimum.reduce(folded, out=flat[2])
    np.maximum.reduce(folded, out=flat[3])
    if len(rest):
        total, squares, low, high = parts[:, : len(rest)]
        total += rest - centre
        squares += (rest - centre) ** 2
        np.minimum(low, rest, out=low)
        np.maximum(high, rest, out=high)
    total, squares = parts[:2].sum(axis=1, dtype=np.float64)
    moments = np.empty((5, channels))
    moments[COUNT] = length
    moments[MEAN] = centre + total / length
    moments[SQUARES] = np.maximum(squares - total * total / length, 0)
    moments[LOW] = parts[2].min(axis=0)
    moments[HIGH] = parts[3].max(axis=0)
    return moments


def _exact(values: np.ndarray) -> np.ndarray:
    """The plain float64 way, for values with NaN or too large to square in float32."""
    values = values.astype(np.float64)
    present = ~np.isnan(values)
    count = present.sum(axis=0)
    mean = values.sum(axis=0, where=present) / np.maximum(count, 1)
    squares = ((values - mean) ** 2).sum(axis=0, where=present)
    low = values.min(axis=0, where=present, initial=np.inf)
    high = values.max(axis=0, where=present, initial=-np.inf)
    return np.stack([count, mean, squares, low, high])


def merge(parts: np.ndarray) -> np.ndarray:
    """Combine `[n, 5, channels]` moments into the moments of all their values."""
    counts = parts[:, COUNT]
    count = counts.sum(axis=0)
    mean = (counts * parts[:, MEAN]).sum(axis=0) / np.maximum(count, 1)
    squares = (parts[:, SQUARES] + counts * (parts[:, MEAN] - mean) ** 2).sum(axis=0)
    return np.stack([count, mean, squares, parts[:, LOW].min(axis=0), parts[:, HIGH].max(axis=0)])
