"""Run the kernel over a signal: its arguments, its buffers and the padding at the signal's ends."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from featcache.audio.signals import Signal, unconverted
from featcache.features.kernel import native
from featcache.features.kernel.interface import MOST_LANES, SPECTRUM_PARAMETERS
from featcache.features.kernel.plan import plan_fft

BLOCK_VALUES = 1 << 19  # One call of the kernel takes about this many samples, or gives this many values, at most.
NO_EMPHASIS = -1.0


class Mirror(NamedTuple):
    """How a signal is reflected at its ends."""

    length: int  # The signal is taken to be this long, and filled up with zeros if it is not.
    repeats_ends: bool = False  # Whether the first and the last sample are themselves reflected, as in Kaldi.


class Spectrum:
    """Computes the filtered power spectra of a signal's frames. It owns scratch memory, so each thread needs its own.

    Args:
        window: What each frame is multiplied by. The frame is then padded with zeros to `n_fft`.
        n_fft: The size of the FFT, which may be any.
        hop: The samples from the start of one frame to the next.
        filters: Weights `[channels, n_fft // 2 + 1]`, or None for the bins themselves.
        floor: No filter's output is lower than this.
        log_factor: Unless this is 0, the result is the natural logarithm of that output times this. It needs a floor.
        magnitude: Whether the filters get the square root of the power.
        epsilon: What is added to the power under that root.
        emphasis: Kaldi's pre-emphasis. Any number also turns on its removal of each frame's mean.
    """

    def __init__(
        self,
        window: np.ndarray,
        n_fft: int,
        hop: int,
        filters: np.ndarray | None,
        *,
        floor: float = 0.0,
        log_factor: float = 0.0,
        magnitude: bool = False,
        epsilon: float = 0.0,
        emphasis: float | None = None,
    ) -> None:
        bins = n_fft // 2 + 1
        self.width = len(window)
        self.hop = hop
        self.channels = bins if filters is None else len(filters)
        self.kernel = native.function("power.filtered_power")

        plan = plan_fft(window, n_fft)
        bands, weights = _one_filter_per_bin(bins) if filters is None else _without_zeros(filters)
        slots = max(2 * plan.size, self.channels) + 2 * MOST_LANES  # The kernel moves whole vectors of slots.
        # The kernel gets only the addresses of these arrays, so they must be kept.
        self._arguments = {
            "samples": _aligned_zeros(MOST_LANES * hop + self.width + MOST_LANES),
            "work": _aligned_zeros(slots * MOST_LANES),
            "spare": _aligned_zeros(slots * MOST_LANES),
            "hop": hop,
            "width": self.width,
            "emphasis": NO_EMPHASIS if emphasis is None else emphasis,
            "bins": bins,
            "magnitude": magnitude,
            "epsilon": epsilon,
            "filters": self.channels,
            "bands": bands,
            "weights": weights,
            "floor": floor,
            "log_factor": log_factor,
            **plan._asdict(),
        }
        self._c_arguments = [
            native.for_c(self._arguments[name], c_type)
            for name, c_type in SPECTRUM_PARAMETERS.items()
            if name in self._arguments
        ]

        groups_per_block = max(1, BLOCK_VALUES // max(hop, self.channels) // MOST_LANES)
        self._frames_per_block = groups_per_block * MOST_LANES

    def __call__(self, signal: Signal, first: int, frames: int, mirror: Mirror | None = None) -> Iterator[np.ndarray]:
        """Yield `frames` spectra in blocks `[frames, channels]`. Frame t begins at sample `first + t * hop`.

        Outside the signal lie zeros. With `mirror`, its reflections lie there.
        """
        for done in range(0, frames, self._frames_per_block):
            count = min(self._frames_per_block, frames - done)
            start = first + done * self.hop
            stop = start + (count - 1) * self.hop + self.width
            if mirror is None:
                yield self._run(unconverted(signal, max(start, 0), max(stop, 0)), min(start, 0), count)
            else:
                yield self._run(_with_reflections(signal, mirror, start, stop), 0, count)

    def _run(self, samples: np.ndarray, first: int, frames: int) -> np.ndarray:
        """Call the kernel on int16 samples or floats. The first frame begins at sample `first` of them."""
        are_integers = samples.dtype == np.int16
        samples = np.ascontiguousarray(samples, np.int16 if are_integers else np.float32)
        address = samples.ctypes.data
        out = np.empty((frames + 2 * MOST_LANES, self.channels), np.float32)
        self.kernel(address, address, are_integers, len(samples), first, frames, out.ctypes.data, *self._c_arguments)
        return out[:frames]


def _with_zeros(signal: Signal, start: int, stop: int) -> np.ndarray:
    """Return the samples from `start`, which is not negative, up to `stop`. After the signal lie zeros."""
    inside = unconverted(signal, start, stop)
    missing = stop - start - len(inside)
    return np.concatenate([inside, np.zeros(missing, inside.dtype)]) if missing > 0 else inside


def _with_reflections(signal: Signal, mirror: Mirror, start: int, stop: int) -> np.ndarray:
    """Return the samples from `start` up to `stop` of a signal that runs forwards and backwards without end."""
    period = 2 * mirror.length if mirror.repeats_ends else max(2 * mirror.length - 2, 1)
    parts = []
    while start < stop:
        phase = start % period
        if phase < mirror.length:
            count = min(mirror.length - phase, stop - start)
            parts.append(_with_zeros(signal, phase, phase + count))
        else:
            count = min(period - phase, stop - start)
            end = period - phase if mirror.repeats_ends else period - phase + 1
            parts.append(_with_zeros(signal, end - count, end)[::-1])
        start += count
    return np.concatenate(parts)


def _one_filter_per_bin(bins: int) -> tuple[np.ndarray, np.ndarray]:
    starts = np.arange(bins, dtype=np.int64)
    return np.stack([starts, starts + 1], axis=1), np.ones(bins, np.float32)


def _without_zeros(filters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the range of bins that each filter uses, and the weights in those ranges."""
    bands = np.zeros((len(filters), 2), np.int64)
    weights = []
    for number, filter_weights in enumerate(filters):
        used = np.flatnonzero(filter_weights)
        start, stop = (used[0], used[-1] + 1) if len(used) else (0, 0)
        bands[number] = start, stop
        weights.append(filter_weights[start:stop])
    return bands, np.concatenate(weights).astype(np.float32)


def _aligned_zeros(count: int) -> np.ndarray:
    """Return floats that begin on a cache line, which is as long as a vector."""
    padded = np.zeros(count + MOST_LANES, np.float32)
    skipped = -padded.ctypes.data // padded.itemsize % MOST_LANES
    return padded[skipped : skipped + count]
