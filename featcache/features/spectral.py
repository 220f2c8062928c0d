"""The kinds that run on the spectral kernel: `spectrogram`, `logmel`, `mfcc`, `kaldi_fbank` and `whisper`."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, Self

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from featcache.audio.blocks import MAX_RATE, MIN_RATE
from featcache.audio.signals import Signal, collect_columns
from featcache.features import filters
from featcache.features.base import AudioRecipe, Compute, Input, InputKind, Positive
from featcache.features.kernel import eight_bits, native
from featcache.features.kernel.blocks import as_halves, summarise
from featcache.features.kernel.spectrum import Mirror, Spectrum
from featcache.features.multichannel import OfSignal, over_channels, side_by_side
from featcache.features.tabular import Names, Series
from featcache.store import q8

MAX_FFT = 65536
MAX_MELS = 1024
SAFE_PEAK = 1e6  # The power of samples below this cannot overflow float32.
# What the natural logarithm is multiplied by for each `log`. The kernel takes 0 to mean no logarithm.
LOG_FACTORS = {"ln": 1.0, "log10": 1 / math.log(10), "db": 10 / math.log(10), "none": 0.0}
MAX_HELD_BLOCKS = 32  # A block is at most about 1 MB.

KALDI_SAMPLE_SCALE = 32768.0  # Kaldi reads 16-bit samples as whole numbers.
KALDI_FLOOR = float(np.finfo(np.float32).eps)
# Kaldi's windows, each as scipy's name for one and the power that it is raised to.
KALDI_WINDOWS = {
    "povey": ("hann", 0.85),
    "hanning": ("hann", 1),
    "hamming": ("hamming", 1),
    "blackman": ("blackman", 1),
    "rectangular": ("boxcar", 1),
}

WHISPER_FFT = 400  # This is 25 ms.
WHISPER_HOP = 160  # This is 10 ms.
WHISPER_SECONDS = 30  # Whisper fills a shorter clip with zeros to this length.
WHISPER_FLOOR = 1e-10
# Whisper gives `(log10(power) + 4) / 4`, which is the logarithm of the amplified power times a factor.
WHISPER_GAIN = 1e4
WHISPER_LOG_FACTOR = 0.25 / math.log(10)
WHISPER_SILENCE = -1.5  # This is what the floor becomes.
WHISPER_RANGE = 2  # It keeps the 80 dB below a clip's peak.

Size = Annotated[int, Meta(ge=1, le=MAX_FFT)]
Bands = Annotated[int, Meta(ge=1, le=MAX_MELS)]
NotNegative = Annotated[float, Meta(ge=0)]
# Yields an item's spectra in blocks. Each call computes them anew, so they may be changed in place.
Spectra = Callable[[], Iterator[np.ndarray]]


class Spectral(AudioRecipe, frozen=True, kw_only=True):
    """A feature in three steps: set the kernel up, run it over the signal's frames, and finish its result."""

    dtype: Literal["float16", "float32", "float64", "q8"] = "float32"
    sample_rate: Annotated[int, Meta(ge=1, le=MAX_RATE)] = 16000  # A sensor may be slower than any recording.
    preset: Literal["hifigan", "lhotse", "torchaudio"] | None = None  # See `presets.py`.
    # With these, the signals are columns of a table, at `sample_rate` rows a second.
    columns: str | Names | None = None
    table: Series | None = None  # How that table is read.

    incidental = (*AudioRecipe.incidental, "preset")

    def __post_init__(self) -> None:
        if not self.columns and self.sample_rate < MIN_RATE:
            raise ValueError(f"`sample_rate` is in Hz, and must be at least {MIN_RATE} for audio")
        if self.columns == ():
            raise ValueError("`columns` is empty. Name the columns that hold the signals")
        if self.columns and self.channel is not None:
            raise ValueError("`channel` is for audio, and `columns` for a table. Remove one of them")
        if self.table and not self.columns:
            raise ValueError("`table` needs `columns`, the names of the columns that hold the signals")

    @property
    def input_kind(self) -> InputKind:
        return InputKind.SERIES if self.columns else InputKind.AUDIO

    def series_recipe(self) -> Series:
        """Return the recipe that reads `columns`."""
        return replace(self.table or Series(), columns=self.columns, source=self.source, rate=self.sample_rate)

    def with_series(self, series: Series) -> Self:
        """Take over what a build has settled about `series_recipe`."""
        return replace(self, table=series)

    def essentials(self) -> dict[str, Any]:
        essentials = super().essentials()
        if self.columns:
            essentials["table"] = self.series_recipe().essentials()
        return essentials

    def spectrum(self) -> Spectrum:
        """Set the kernel up with this kind's window and filters."""
        raise NotImplementedError

    def frames(self, spectrum: Spectrum, signal: Signal) -> Iterator[np.ndarray]:
        """Say where the frames lie in a signal, and return their spectra."""
        raise NotImplementedError

    def finish(self, spectra: Spectra, item: Input) -> Iterator[np.ndarray]:
        """Turn the kernel's spectra into the feature."""
        return spectra()

    def cast(self, values: np.ndarray, name: str) -> np.ndarray:
        halves = as_halves(values) if self.dtype == "float16" else None
        return super().cast(values, name) if halves is None else halves

    def summarise(self, values: np.ndarray) -> np.ndarray:
        return summarise(values)

    def encode_q8(self, block: np.ndarray) -> q8.Encoded:
        return eight_bits.encode(block)

    def warm_up(self) -> None:
        native.prepare()

    def computer(self) -> Compute:
        spectrum = self.spectrum()

        def of_signal(item: Input, signal: Signal) -> Iterator[np.ndarray]:
            return self.finish(functools.partial(self.frames, spectrum, signal), item)

        def compute(item: Input) -> Iterator[np.ndarray]:
            blocks = self._over_signals(item, functools.partial(of_signal, item))
            if self.dtype in ("float32", "q8") and item.facts.get("peak", math.inf) < SAFE_PEAK:
                return blocks
            return (self.cast(block, item.name) for block in blocks)

        return compute

    def _over_signals(self, item: Input, compute: OfSignal) -> Iterator[np.ndarray]:
        """Compute the feature of the item's audio or columns. Several signals give `[frames, signals, bins]`."""
        if not self.columns:
            return over_channels(item, self.sample_rate, self.channel, compute)
        signals = collect_columns(self.series_recipe().computer()(item))
        if isinstance(self.columns, str):
            return iter(compute(signals[0]))
        return side_by_side(signals, compute, item.name)


class Spectrogram(Spectral, tag="spectrogram", frozen=True, kw_only=True):
    """`abs(librosa.stft(...)) ** power`, time first."""

    n_fft: Annotated[int, Meta(ge=2, le=MAX_FFT)] = 400
    win_length: Size | None = None
    hop_length: Size = 160
    window: str | tuple[str | float, ...] = "hann"
    center: bool | Literal["hop"] = True  # With "hop", each frame is centred on the middle of its hop.
    pad_mode: Literal["constant", "reflect"] = "constant"
    power: float = 2.0
    epsilon: NotNegative = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dtype == "q8" and not self._log_factor:
            raise ValueError(
                "`dtype: q8` would lose the quiet parts of linear power. "
                "Use a logarithm, as `kind: logmel` does, or `dtype: float32`"
            )
        if self.epsilon and self.power != 1:
            raise ValueError("`epsilon` is added under the root that `power: 1` takes. Set it to 0 for `power: 2`")
        if self.win_length and self.win_length > self.n_fft:
            raise ValueError(f"`win_length` ({self.win_length}) must be at most `n_fft` ({self.n_fft})")
        if self.power not in (1, 2):
            raise ValueError("`power` must be 1 (magnitude) or 2; for any other, use `kind: librosa`")
        filters.window(self.window, 4)  # This raises a ValueError for an unknown window.

    @property
    def frame_rate(self) -> float:
        return self.sample_rate / self.hop_length

    @property
    def first_centre(self) -> float:
        return (self.n_fft / 2 - self._padding) / self.hop_length

    @property
    def _log_factor(self) -> float:
        return LOG_FACTORS["none"]

    def filterbank(self) -> tuple[np.ndarray | None, float]:
        """Return the filters, and the floor under their output."""
        return None, 0.0

    def spectrum(self) -> Spectrum:
        window = filters.window(self.window, self.win_length or self.n_fft)
        bank, floor = self.filterbank()
        magnitude = self.power == 1
        return Spectrum(
            window,
            self.n_fft,
            self.hop_length,
            bank,
            floor=floor,
            log_factor=self._log_factor,
            magnitude=magnitude,
            epsilon=self.epsilon,
        )

    @property
    def _padding(self) -> int:
        """The samples that are added at each end of a signal."""
        if self.center == "hop":
            return max(self.n_fft - self.hop_length, 0) // 2
        return self.n_fft // 2 if self.center else 0

    def frames(self, spectrum: Spectrum, signal: Signal) -> Iterator[np.ndarray]:
        padding = self._padding
        count = _frame_count(len(signal) + 2 * padding, self.n_fft, self.hop_length)
        window_start = (self.n_fft - spectrum.width) // 2  # librosa centres a short window in its frame.
        is_reflected = self.center and self.pad_mode == "reflect"
        return spectrum(signal, window_start - padding, count, Mirror(len(signal)) if is_reflected else None)


class LogMel(Spectrogram, tag="logmel", frozen=True, kw_only=True):
    """`log(max(librosa.feature.melspectrogram(...), floor))`, time first."""

    n_mels: Bands = 80
    fmin: NotNegative = 0.0
    fmax: Positive | None = None
    htk: bool = False
    norm: Literal["slaney"] | None = "slaney"
    log: Literal["ln", "log10", "db", "none"] = "ln"
    floor: Annotated[float, Meta(ge=1e-37)] = 1e-10
    top_db: Positive | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_band(self.fmin, self._highest_hz, self.sample_rate)

    @property
    def _highest_hz(self) -> float:
        return self.fmax or self.sample_rate / 2

    @property
    def _log_factor(self) -> float:
        return LOG_FACTORS[self.log]

    def filterbank(self) -> tuple[np.ndarray, float]:
        equal_area = self.norm == "slaney"
        bank = filters.mel_filters(
            self.sample_rate, self.n_fft, self.n_mels, self.fmin, self._highest_hz, self.htk, equal_area
        )
        return bank, self.floor if self._log_factor else 0.0

    def finish(self, spectra: Spectra, item: Input) -> Iterator[np.ndarray]:
        if self.top_db is None:
            return spectra()
        peak, blocks = _peak_and_blocks(spectra)
        depth = self.top_db / LOG_FACTORS["db"]  # As a natural logarithm.
        lowest = peak - depth * self._log_factor if self._log_factor else peak * math.exp(-depth)
        return _raised_to(lowest, blocks)


class Mfcc(LogMel, tag="mfcc", frozen=True, kw_only=True):
    """`librosa.feature.mfcc`, time first."""

    n_mfcc: Bands = 20
    lifter: NotNegative = 0.0
    log: Literal["ln", "log10", "db", "none"] = "db"
    top_db: Positive | None = 80.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_mfcc > self.n_mels:
            raise ValueError(f"`n_mfcc` ({self.n_mfcc}) must be at most `n_mels` ({self.n_mels})")

    def finish(self, spectra: Spectra, item: Input) -> Iterator[np.ndarray]:
        dct = filters.dct(self.n_mels, self.n_mfcc, self.lifter)
        return (log_mels @ dct for log_mels in super().finish(spectra, item))


class KaldiFbank(Spectral, tag="kaldi_fbank", frozen=True, kw_only=True):
    """`torchaudio.compliance.kaldi.fbank` of samples on the 16-bit scale, without dither."""

    num_mel_bins: Bands = 80
    frame_length: Positive = 25.0
    frame_shift: Positive = 10.0
    low_freq: NotNegative = 20.0
    high_freq: float = 0.0
    preemphasis_coefficient: Annotated[float, Meta(ge=0, le=1)] = 0.97
    window_type: Literal["povey", "hanning", "hamming", "blackman", "rectangular"] = "povey"
    snip_edges: bool = True
    sample_scale: Annotated[float, Meta(gt=0, le=KALDI_SAMPLE_SCALE)] = KALDI_SAMPLE_SCALE

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_band(self.low_freq, self._highest_hz, self.sample_rate)
        width = self._samples_in(self.frame_length)
        hop = self._samples_in(self.frame_shift)
        if not (2 <= width <= MAX_FFT and 1 <= hop <= MAX_FFT):
            raise ValueError(f"`frame_length` and `frame_shift` are milliseconds, of up to {MAX_FFT} samples")

    def _samples_in(self, milliseconds: float) -> int:
        """Round down as Kaldi does. The cap lets an infinite length be refused like any other that is too long."""
        return int(min(self.sample_rate * milliseconds * 0.001, MAX_FFT + 1))

    @property
    def _highest_hz(self) -> float:
        """In Kaldi, a `high_freq` of zero or less counts from half the sample rate."""
        return self.high_freq if self.high_freq > 0 else self.sample_rate / 2 + self.high_freq

    @property
    def frame_rate(self) -> float:
        return self.sample_rate / self._samples_in(self.frame_shift)

    @property
    def first_centre(self) -> float:
        if self.snip_edges:
            return self._samples_in(self.frame_length) / 2 / self._samples_in(self.frame_shift)
        return 0.5

    def spectrum(self) -> Spectrum:
        width = self._samples_in(self.frame_length)
        hop = self._samples_in(self.frame_shift)
        n_fft = 2 ** math.ceil(math.log2(width))
        window_name, exponent = KALDI_WINDOWS[self.window_type]
        window = filters.window(window_name, width, periodic=False) ** exponent * self.sample_scale
        bank = filters.kaldi_filters(self.sample_rate, n_fft, self.num_mel_bins, self.low_freq, self._highest_hz)
        return Spectrum(
            window, n_fft, hop, bank, floor=KALDI_FLOOR, log_factor=1, emphasis=self.preemphasis_coefficient
        )

    def frames(self, spectrum: Spectrum, signal: Signal) -> Iterator[np.ndarray]:
        if self.snip_edges:
            return spectrum(signal, 0, _frame_count(len(signal), spectrum.width, spectrum.hop))
        padding = (spectrum.width - spectrum.hop) // 2
        count = max((len(signal) + spectrum.hop // 2) // spectrum.hop, 1)
        return spectrum(signal, -padding, count, Mirror(len(signal), repeats_ends=True))


class Whisper(Spectral, tag="whisper", frozen=True, kw_only=True):
    """`WhisperFeatureExtractor`, time first, without the frames that are only padding."""

    sample_rate: Literal[16000] = 16000
    n_mels: Bands = 80

    @property
    def frame_rate(self) -> float:
        return self.sample_rate / WHISPER_HOP

    @property
    def first_centre(self) -> float:
        return 0.0

    def spectrum(self) -> Spectrum:
        rate = self.sample_rate
        bank = filters.mel_filters(rate, WHISPER_FFT, self.n_mels, 0, rate / 2, htk=False, equal_area=True)
        window = filters.window("hann", WHISPER_FFT)
        floor = WHISPER_FLOOR * WHISPER_GAIN
        return Spectrum(
            window, WHISPER_FFT, WHISPER_HOP, bank * WHISPER_GAIN, floor=floor, log_factor=WHISPER_LOG_FACTOR
        )

    def frames(self, spectrum: Spectrum, signal: Signal) -> Iterator[np.ndarray]:
        padding = WHISPER_FFT // 2
        filled_length = max(len(signal), WHISPER_SECONDS * self.sample_rate)
        frames_with_sound = math.ceil((len(signal) + padding) / WHISPER_HOP)
        count = min(frames_with_sound, filled_length // WHISPER_HOP)
        return spectrum(signal, -padding, count, Mirror(filled_length))

    def finish(self, spectra: Spectra, item: Input) -> Iterator[np.ndarray]:
        peak, blocks = _peak_and_blocks(spectra)
        # Readers pad the item with the value that the frames of silence, which are left out, would have had.
        lowest = peak - WHISPER_RANGE
        silence = max(lowest, WHISPER_SILENCE)
        pad = float(self.computed_dtype.type(silence))
        item.facts["pad"] = max(pad, item.facts.get("pad", pad))  # Of several channels, the loudest counts.
        return _raised_to(lowest, blocks)


def _frame_count(length: int, width: int, hop: int) -> int:
    """Return how many whole frames fit. A signal that is shorter than a frame still gives one."""
    return 1 + max(length - width, 0) // hop


def _peak_and_blocks(spectra: Spectra) -> tuple[np.float32, Iterator[np.ndarray]]:
    """Return an item's largest value, and its blocks. A long recording is computed twice instead of held in memory."""
    peak = np.float32(-np.inf)
    held = []
    for number, block in enumerate(spectra()):
        peak = max(peak, block.max())
        if number < MAX_HELD_BLOCKS:
            held.append(block)
        else:
            held.clear()
    return peak, iter(held) if held else spectra()


def _raised_to(lowest: np.floating, blocks: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """Raise lower values to `lowest`, in place. With a single number, `np.maximum` takes three times as long."""
    return (block.clip(lowest, np.inf, out=block) for block in blocks)


def _check_band(low: float, high: float, rate: int) -> None:
    if not low < high <= rate / 2:
        raise ValueError(f"the filters span {low:g} to {high:g} Hz, but must rise, to at most {rate / 2:g} Hz")
