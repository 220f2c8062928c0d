"""Per-channel moments: the one statistic behind every scaler.

Moments are a float64 array `[5, channels]` of count, mean, sum of squared deviations, minimum and maximum.
Each value of a step is a channel, whatever the step's shape. NaN values are left out.
"""

import math
from collections.abc import Callable

import numpy as np

from featcache.store.codec import widen
from featcache.store.spans import ranges, starts_of

COUNT, MEAN, SQUARES, LOW, HIGH = range(5)
NOTHING = np.array([[0], [0], [0], [np.inf], [-np.inf]])  # The moments of one channel without values.

# numpy is slow along a short last axis, so steps are folded side by side until they hold this many values.
FOLDED_WIDTH = 1024
# This few folded lines stay in the CPU cache, and their float32 sums keep seven digits.
FOLDED_LINES = 128
# Spans of fewer values than this are summarised together, since a call for each would cost more than its sums.
SMALL_SPAN = 2048

Summariser = Callable[[np.ndarray], np.ndarray]  # `summarise`, or a quicker function that differs only by rounding.


def no_moments(channels: int) -> np.ndarray:
    """Give the moments of no values."""
    return NOTHING.repeat(channels, axis=1)


def summarise(values: np.ndarray) -> np.ndarray:
    """Give the moments of `[length, ...]` values."""
    values = _by_channel(values)
    length, channels = values.shape
    if not length:
        return no_moments(channels)
    fold = max(1, min(FOLDED_WIDTH // channels, length // 16))
    block = fold * FOLDED_LINES
    if length > block:
        return merge(np.stack([summarise(values[start : start + block]) for start in range(0, length, block)]))
    if values.dtype == np.float16:
        values = widen(values)
    with np.errstate(all="ignore"):
        moments = _folded(values.astype(np.result_type(values, np.float32), copy=False), fold)
    if np.isfinite(moments).all():
        return moments
    return _exact(values, np.array([length]))[0]  # There is a NaN to leave out, or the squares overflowed.


def summarise_each(values: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Give the moments of each of some spans of `values`, as `[spans, 5, channels]`."""
    values = _by_channel(values)
    channels = values.shape[1]
    moments = np.empty((len(lengths), 5, channels))
    small = (lengths > 0) & (lengths * channels < SMALL_SPAN)
    if small.any():
        moments[small] = _exact(values[ranges(starts[small], lengths[small])], lengths[small])
    for index in np.flatnonzero(~small):
        moments[index] = summarise(values[starts[index] : starts[index] + lengths[index]])
    return moments


def _by_channel(values: np.ndarray) -> np.ndarray:
    """See `[length, ...]` values as `[length, channels]`."""
    return values.reshape(len(values), math.prod(values.shape[1:]))


def _folded(values: np.ndarray, fold: int) -> np.ndarray:
    """Give the moments in the values' own precision, taking `fold` steps as one line."""
    length, channels = values.shape
    whole = length - length % fold
    lines = values[:whole].reshape(-1, fold * channels)
    rest = values[whole:]

    # Sums are taken around a typical value, so that a large mean does not swallow a small spread.
    samples = np.sort(values[:: length // 4 + 1], axis=0)
    centre = samples[(len(samples) - 1) // 2]
    centred = lines - centre[None].repeat(fold, axis=0).reshape(-1)
    totals = centred.sum(axis=0).reshape(fold, channels)
    squares = np.einsum("ij,ij->j", centred, centred).reshape(fold, channels)
    lows = lines.min(axis=0).reshape(fold, channels)
    highs = lines.max(axis=0).reshape(fold, channels)
    if len(rest):
        last = slice(len(rest))
        totals[last] += rest - centre
        squares[last] += (rest - centre) ** 2
        lows[last] = np.minimum(lows[last], rest)
        highs[last] = np.maximum(highs[last], rest)

    total = totals.sum(axis=0, dtype=np.float64)
    moments = np.empty((5, channels))
    moments[COUNT] = length
    moments[MEAN] = centre + total / length
    moments[SQUARES] = np.maximum(squares.sum(axis=0, dtype=np.float64) - total * total / length, 0)
    moments[LOW] = lows.min(axis=0)
    moments[HIGH] = highs.max(axis=0)
    return moments


def _exact(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Give in float64 the moments of spans that lie one after another. None may be empty."""
    values = values.astype(np.float64)
    starts = starts_of(lengths)
    present = ~np.isnan(values)
    count = np.add.reduceat(present, starts, dtype=np.int64)
    mean = np.add.reduceat(np.where(present, values, 0), starts) / np.maximum(count, 1)
    deviations = np.where(present, values - mean.repeat(lengths, axis=0), 0)
    squares = np.add.reduceat(deviations**2, starts)
    low = np.minimum.reduceat(np.where(present, values, np.inf), starts)
    high = np.maximum.reduceat(np.where(present, values, -np.inf), starts)
    return np.stack([count, mean, squares, low, high], axis=1)


def merge(parts: np.ndarray) -> np.ndarray:
    """Combine `[n, 5, channels]` moments into the moments of all their values."""
    return merge_runs(parts, np.array([len(parts)]))[0]


def merge_runs(parts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Combine the first `sizes[0]` of the moments, then the next `sizes[1]`, and so on. No size may be 0."""
    starts = starts_of(sizes)
    counts, means, squares, lows, highs = parts.swapaxes(0, 1)
    count = np.add.reduceat(counts, starts)
    mean = np.add.reduceat(counts * means, starts) / np.maximum(count, 1)
    shifts = means - mean.repeat(sizes, axis=0)
    total_squares = np.add.reduceat(squares + counts * shifts**2, starts)
    # JSON has no infinity, so the limits of a channel without values may come back as NaN.
    low = np.fmin.reduceat(lows, starts)
    high = np.fmax.reduceat(highs, starts)
    return np.stack([count, mean, total_squares, low, high], axis=1)


def amplified(moments: np.ndarray, gain: float | None) -> np.ndarray:
    """Give the moments that the values would have after multiplying them by a positive gain."""
    if not gain:
        return moments
    return moments * np.array([1, gain, gain**2, gain, gain])[:, None]
