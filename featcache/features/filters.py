"""Windows, mel filterbanks and the DCT, from their definitions. Importing librosa for them would take a second."""

from functools import cache

import numpy as np

# Windows that are sums of cosines, by their coefficients.
COSINES = {"hann": (0.5, 0.5), "hamming": (0.54, 0.46), "blackman": (0.42, 0.5, 0.08), "boxcar": (1.0,)}

# Slaney's mel scale is linear up to 1 kHz, which is 15 mels, and logarithmic above.
KNEE_HZ, KNEE_MEL, LOG_STEP = 1000.0, 15.0, np.log(6.4) / 27


def window(name: str | tuple[str | float, ...], length: int, periodic: bool = True) -> np.ndarray:
    """Any window of `scipy.signal.get_window`."""
    if name not in COSINES or length < 2:
        from scipy.signal import get_window

        return get_window(name, length, fftbins=periodic)
    phase = 2 * np.pi * np.arange(length) / (length if periodic else length - 1)
    return np.sum([(-1) ** k * a * np.cos(k * phase) for k, a in enumerate(COSINES[str(name)])], axis=0)


def to_mel(hz: np.ndarray, htk: bool) -> np.ndarray:
    if htk:
        return 2595 * np.log10(1 + hz / 700)
    return np.where(hz < KNEE_HZ, hz / KNEE_HZ * KNEE_MEL, KNEE_MEL + np.log(np.maximum(hz, 1) / KNEE_HZ) / LOG_STEP)


def to_hz(mel: np.ndarray, htk: bool) -> np.ndarray:
    if htk:
        return 700 * (10 ** (mel / 2595) - 1)
    return np.where(mel < KNEE_MEL, mel / KNEE_MEL * KNEE_HZ, KNEE_HZ * np.exp((mel - KNEE_MEL) * LOG_STEP))


def _corners(n_mels: int, low: float, high: float, htk: bool) -> np.ndarray:
    first, last = to_mel(np.array([low, high]), htk)
    return np.linspace(first, last, n_mels + 2)


def _triangles(corners: np.ndarray, places: np.ndarray) -> np.ndarray:
    return np.stack([np.interp(places, corners[at : at + 3], (0, 1, 0)) for at in range(len(corners) - 2)])


def mel_filters(rate: int, n_fft: int, n_mels: int, low: float, high: float, htk: bool, slaney: bool) -> np.ndarray:
    """librosa's filters `[n_mels, bins]`: triangles over Hz, of equal area if `slaney`."""
    corners = to_hz(_corners(n_mels, low, high, htk), htk)
    filters = _triangles(corners, np.arange(n_fft // 2 + 1) * rate / n_fft)
    return filters * (2 / (corners[2:] - corners[:-2]))[:, None] if slaney else filters


def kaldi_filters(rate: int, n_fft: int, n_mels: int, low: float, high: float) -> np.ndarray:
    """Kaldi's filters: triangles over mels."""
    corners = _corners(n_mels, low, high, htk=True)
    return _triangles(corners, to_mel(np.arange(n_fft // 2 + 1) * rate / n_fft, htk=True))


@cache
def dct(inputs: int, outputs: int, lifter: float) -> np.ndarray:
    """The orthonormal DCT-II as a matrix `[inputs, outputs]`, with sinusoidal liftering unless `lifter` is 0."""
    matrix = np.cos(np.pi / inputs * np.outer(np.arange(inputs) + 0.5, np.arange(outputs))) * np.sqrt(2 / inputs)
    matrix[:, 0] /= np.sqrt(2)
    if lifter:
        matrix *= 1 + lifter / 2 * np.sin(np.pi * np.arange(1, outputs + 1) / lifter)
    return matrix.astype(np.float32)
