"""From a source to mono samples at a wanted rate, with the facts that `inspect` reports."""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from featcache.audio import levels, signals, wav
from featcache.audio.blocks import Blocks, as_floats, gain, signed
from featcache.audio.decode import decode
from featcache.audio.resample import resample
from featcache.audio.signals import Signal, collect, pieces
from featcache.errors import DataError
from featcache.storage import Source

FULL_SCALE = 0.999
OVERRUN = 0.1  # The seconds by which two statements of one length may differ, because annotations are often rounded.
SEGMENT_OVERRUN = 0.5  # The seconds by which a segment may end after its recording, as in Kaldi.
CANCELLED_SHARE = 0.05  # Channels cancel if their mix keeps less than this of what the first one alone would give it.
LEVEL_STRIDE = 101  # That is judged on a sample of the frames. A prime does not fall in step with a tone.
SHORT_BLOCK = 1 << 15  # Below this, `argmax` is quicker than `max`, although it copies samples that are read-only.

Segment = tuple[float, float | None]  # A start and an end in seconds. None is the recording's end.
Facts = dict[str, Any]  # Numbers by name: "seconds", "source_rate", "channels", "peak", "clipped" and so on.


def as_segments(times: np.ndarray) -> list[Segment]:
    """Give `[n, 2]` seconds as segments. An end of NaN is the recording's end."""
    return [(start, None if math.isnan(end) else end) for start, end in times.tolist()]


def duration(source: Source) -> float:
    """Give a recording's length in seconds. Most files are taken at their word here, and held to it when decoded."""
    frames = 0
    for rate, block in decode(source, count_only=True).blocks:  # noqa: B007
        frames += len(block)
    return frames / rate


def find_oddities(source: Source) -> int:
    """Give the `Oddity` bits of a recording, or raise a DataError if it is damaged.

    For plain WAV the header tells everything. Other files are decoded, because gaps and damage can lie anywhere.
    """
    plain = wav.open_plain(source)
    if plain:
        return sum(plain.oddities)
    decoding = decode(source)
    for _ in decoding.blocks:
        pass
    return sum(decoding.oddities)


class Recording:
    """One file, or a rate and `[frames, channels]` given directly. All fields and segments of a file share one."""

    def __init__(self, origin: Source | tuple[int, np.ndarray], scratch: Path | None = None) -> None:
        self._source: Source | None = None
        self._name = "The audio"
        self._kept_blocks: list[tuple[int, np.ndarray]] = []
        if isinstance(origin, Source):
            self._source = origin
            self._name = origin.name
        else:
            self._kept_blocks = [origin]
        self.decoded_bytes = 0  # The size of all the samples that have been asked for so far.
        self._scratch = scratch
        self._damage: DataError | None = None
        self._whole_signals: dict[int | None, Signal] = {}  # By channel, at the source's rate.
        self._last_request: tuple[int | None, int | None, Segment | None] | None = None
        self._last_result: tuple[Signal, Facts]
        # These are learned while decoding.
        self._rate = 0
        self._channels = 0
        self._cancels = False
        self._oddities = 0

    def samples(self, rate: int | None, channel: int | None, segment: Segment | None) -> tuple[Signal, Facts]:
        """Give what `librosa.load` gives, and facts about the source.

        Channels are averaged unless one is named. A rate of None is the source's own.
        """
        request = (rate, channel, segment)
        if request != self._last_request:
            self._last_result = self._compute(rate, channel, segment)
            self._last_request = request
        return self._last_result

    def _compute(self, rate: int | None, channel: int | None, segment: Segment | None) -> tuple[Signal, Facts]:
        mono = self._segment(channel, segment) if segment else self._mono(self._decoded(), channel)
        meter = Meter(self._name)
        blocks: Iterator[np.ndarray] = map(meter.measure, mono)
        blocks = chain([next(blocks)], blocks)  # The source's rate is known once its first block is decoded.
        if rate is not None and rate != self._rate:
            blocks = resample(blocks, self._rate, rate)
        samples = collect(blocks, self._scratch)
        facts = {
            "peak": meter.peak,
            "clipped": meter.clipped / meter.length,
            "seconds": meter.length / self._rate,
            "source_rate": self._rate,
            "channels": self._channels,
            "cancels": self._cancels and channel is None,
            "oddities": self._oddities,
        }
        return samples, facts

    def _decoded(self) -> Blocks:
        """Decode. A short recording is kept for the next field or segment, and so is the news that it is damaged."""
        if self._damage:
            raise DataError(*self._damage.args)
        if self._kept_blocks or self._source is None:
            yield from self._kept_blocks
            return
        decoding = decode(self._source)
        kept = []
        size = 0
        try:
            for rate, block in decoding.blocks:
                kept.append((rate, block))
                size += block.size
                if size > signals.IN_MEMORY:
                    kept.clear()
                yield rate, block
        except DataError as error:
            self._damage = DataError(*error.args)
            raise
        self._kept_blocks = kept
        self._oddities = sum(decoding.oddities)

    def _mono(self, blocks: Blocks, channel: int | None) -> Iterator[np.ndarray]:
        """Pick one channel, which keeps its dtype, or average all of them in floats."""
        mix_level = 0.0
        first_channel_level = 0.0
        for rate, raw in blocks:
            self.decoded_bytes += raw.nbytes
            block = signed(raw)
            channels = block.shape[1]
            self._rate = rate
            self._channels = channels
            if channel is not None and channel >= channels:
                raise DataError(f"{self._name} has no channel {channel}: its channels are 0 to {channels - 1}.")
            if channel is not None or channels == 1:
                yield np.ascontiguousarray(block[:, channel or 0])
                continue
            weights = np.full(channels, gain(block) / channels, np.float32)
            with np.errstate(all="ignore"):  # Samples that are not finite are named later.
                mix = block.astype(np.float32, copy=False) @ weights
                mix_level += float(np.abs(mix[::LEVEL_STRIDE]).sum())
                first_channel_level += float(np.abs(block[::LEVEL_STRIDE, 0] * gain(block)).sum())
            yield mix
        if channel is None:
            self._cancels = mix_level < CANCELLED_SHARE * first_channel_level / self._channels

    @cached_property
    def _plain_wav(self) -> wav.Wav | None:
        return wav.open_plain(self._source) if self._source else None

    def _segment(self, channel: int | None, segment: Segment) -> Iterator[np.ndarray]:
        """Read a segment of a plain WAV file by itself.

        A coded file is decoded whole, once, because damage that would shift a segment may show only at its end.
        """
        plain = self._plain_wav
        if plain:
            self._oddities = sum(plain.oddities)
            first, last = self._bounds(segment, plain.frames, plain.format.rate)
            return self._mono(plain.blocks(first, last), channel)
        if channel not in self._whole_signals:
            self._whole_signals[channel] = collect(self._mono(self._decoded(), channel), self._scratch)
        whole = self._whole_signals[channel]
        first, last = self._bounds(segment, len(whole), self._rate)
        return pieces(whole, first, last)

    def _bounds(self, segment: Segment, length: int, rate: int) -> tuple[int, int]:
        """Give a segment's first frame and the frame after its last, in a recording of `length` frames."""
        start, end = segment
        first = round(start * rate)
        last = length if end is None else round(end * rate)
        if first >= min(last, length) or last > length + SEGMENT_OVERRUN * rate:
            raise DataError(
                f"{self._name} lasts {length / rate:.3f} s, so it has no segment from {start:g} s "
                f"to {last / rate:g} s. Fix the times, which are in seconds."
            )
        return first, min(last, length)


class Meter:
    """Measures the length, peak and clipping of the blocks that pass through it."""

    def __init__(self, name: str) -> None:
        self.length = 0
        self.peak = 0.0
        self.clipped = 0  # The samples that end a run of three at full scale.
        self._name = name

    def measure(self, block: np.ndarray) -> np.ndarray:
        """Take note of a block, and hand it on as int16 or as floats. Refuse samples that are not finite."""
        if block.dtype != np.int16:
            block = as_floats(block)
        peak = _largest_magnitude(block) * gain(block)
        if not math.isfinite(peak):
            raise DataError(f"{self._name} has samples that are NaN or infinite. Export it again.")
        if peak >= FULL_SCALE:
            is_full = np.abs(as_floats(block)) >= FULL_SCALE
            self.clipped += int(np.count_nonzero(is_full[2:] & is_full[1:-1] & is_full[:-2]))
        self.peak = max(self.peak, peak)
        self.length += len(block)
        return block


def _largest_magnitude(block: np.ndarray) -> float:
    if len(block) < SHORT_BLOCK:
        return max(block.item(block.argmax()), -block.item(block.argmin()))
    return levels.peak([block])
