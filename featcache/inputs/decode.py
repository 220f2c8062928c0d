"""Decode audio, chosen by content, with the fastest decoder that can be trusted with the file.

Each decoder yields `(rate, block)`, a block being `[frames, channels]` of floats or of full-scale integers.
"""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import numpy as np

from featcache.inputs import containers
from featcache.inputs.containers import cut_short
from featcache.inputs.files import Source

EXTENSIONS = "wav,flac,mp3,ogg,oga,opus,m4a,mp4,aac,webm,mka,aif,aiff,aifc,sph,nist,au,caf,w64,rf64,amr"
MIN_RATE, MAX_RATE = 100, 1_000_000
MAX_CHANNELS = 256
BLOCK = 1 << 19  # samples, over all channels
SHORT_FLAC = 1 << 23  # samples up to which miniaudio, which cannot stream from memory, decodes a FLAC file

# Playlists and the like are left out: decoding a file must never open another file or a URL.
FFMPEG_FORMATS = "wav,w64,flac,mp3,ogg,mov,matroska,aac,aiff,nistsphere,au,caf,amr,ac3,wv,ape"
WAVE_DTYPES = {(1, 1): "u1", (1, 2): "<i2", (1, 3): "<i4", (1, 4): "<i4", (3, 4): "<f4", (3, 8): "<f8"}
WAVE_MP3 = 0x55  # whose length libsndfile only guesses
MALFORMED = 3  # libsndfile's code
MAX_PADDING = 4096  # bytes
# In these formats, timestamps that jump by more seconds than this show that frames were lost.
TIMESTAMP_JITTER = {"flac": 0.001, "matroska,webm": 0.25}

Blocks = Iterator[tuple[int, np.ndarray]]


def decode(source: Source) -> Blocks:
    """All of a file's samples, or a DataError."""
    first = None
    for rate, block in _choose(source):
        if first is None:
            _check_layout(source, rate, block.shape[1])
        elif rate != first:
            raise source.error(f"changes its sample rate from {first} to {rate} Hz", "Split it where it changes")
        if len(block):
            first = rate
            yield rate, block
    if first is None:
        raise source.error("holds no samples")


def _check_layout(source: Source, rate: int, channels: int) -> None:
    if not MIN_RATE <= rate <= MAX_RATE or not 1 <= channels <= MAX_CHANNELS:
        raise source.error(
            f"declares {channels:,} channels at {rate:,} Hz; the limits are {MAX_CHANNELS} channels "
            f"and {MIN_RATE} to {MAX_RATE:,} Hz"
        )


def _choose(source: Source) -> Blocks:
    if not source.size:
        raise source.error("is empty (0 bytes)")
    start = containers.after_tags(source)
    head = source.read(start, 4)
    if head in (b"RIFF", b"RF64", b"BW64") and source.read(start + 8, 4) == b"WAVE":
        return _wave(source, start)
    if head == b"OggS":
        return _ogg(source, start)
    flac_samples = containers.flac_samples(source, start) if head == b"fLaC" else None
    if flac_samples and flac_samples <= SHORT_FLAC and source.data:
        return _miniaudio(source, source.data[start:], flac_samples)
    containers.refuse_joined(source, start)
    if flac_samples is None and (start or head[:1] in (b"\xff", b"\0")):  # MPEG audio, or MP4
        return _libsndfile(source) if containers.mp3_is_indexed(source, start) else _ffmpeg(source)
    return _ffmpeg(source) if flac_samples == 0 else _libsndfile(source)


def _wave(source: Source, origin: int | None) -> Blocks:
    while origin is not None:
        wave = containers.wave(source, origin)
        _check_layout(source, wave.rate, wave.channels)
        width, odd = divmod(wave.frame_bytes, wave.channels)
        dtype = None if odd else WAVE_DTYPES.get((wave.codec, width))
        if dtype is None or not wave.honest:
            containers.refuse_joined(source, origin)
        if dtype is None:
            whole = io.BytesIO(source.read(origin, source.size)) if origin else None
            yield from (_libsndfile if wave.honest and wave.codec != WAVE_MP3 else _ffmpeg)(source, whole)
            return
        frames, step = wave.size // wave.frame_bytes, BLOCK // wave.channels
        for at in range(0, frames, step):
            start, size = wave.start + at * wave.frame_bytes, min(step, frames - at) * wave.frame_bytes
            if width == 3:  # read four bytes at every third, and clear the one that belongs to the sample before
                raw = source.view(start - 1, size + 1)
                block = np.ndarray(max(len(raw) - 1, 0) // 3, dtype, raw, strides=(3,)) & -256
            else:
                raw = source.view(start, size)
                block = np.frombuffer(raw, dtype, len(raw) // width)
            if len(block) * width != size:
                raise cut_short(source, "it shrank while it was read")
            yield wave.rate, block.reshape(-1, wave.channels)
        origin = wave.joined


def _ogg(source: Source, origin: int) -> Blocks:
    links = containers.ogg_links(source, origin)
    for start, size in links:
        yield from _libsndfile(source, io.BytesIO(source.read(start, size)) if origin or links[1:] else None)


def _miniaudio(source: Source, data: bytes, samples: int) -> Blocks:
    import miniaudio

    try:
        sound = miniaudio.flac_read_f32(data)
    except miniaudio.DecodeError:
        raise cut_short(source, "its FLAC frames cannot be decoded") from None
    if len(sound.samples) != samples:
        raise cut_short(source, f"it declares {samples:,} samples and {len(sound.samples):,} can be decoded")
    yield sound.sample_rate, np.frombuffer(sound.samples, np.float32).reshape(-1, sound.nchannels)


class _Forgiving:
    """A file for libsndfile, which seeks wherever a damaged header says and would print the exception."""

    def __init__(self, file: Any) -> None:
        self._file, self.readinto, self.tell = file, file.readinto, file.tell

    def seek(self, offset: int, whence: int = 0) -> None:
        with suppress(ValueError, OSError, OverflowError):
            self._file.seek(offset, whence)


def _libsndfile(source: Source, part: io.BytesIO | None = None) -> Blocks:
    import soundfile

    file = part or source.open()
    try:
        sound = soundfile.SoundFile(_Forgiving(file))
    except soundfile.LibsndfileError as error:
        if error.code == MALFORMED and source.read(0, 4) == b"caff":  # FFmpeg would read what is left of it
            raise cut_short(source, "its header does not fit its size") from None
        file.seek(0)
        yield from _ffmpeg(source, file)
        return
    with file, sound:
        containers.check_declared(source, sound.frames, sound.extra_info)
        # soundfile seeks around every read of a seekable file, which restarts an MP3 decoder with a click.
        sound.seekable = lambda: False
        done, step = 0, BLOCK // sound.channels
        dtype = "int16" if sound.subtype == "PCM_16" else "float32"  # libsndfile converts slowly
        try:
            while len(block := sound.read(min(step, sound.frames - done), dtype, always_2d=True)):
                done += len(block)
                yield sound.samplerate, block
        except soundfile.SoundFileError as error:
            raise cut_short(source, f"decoding failed ({error})") from None
        if done < sound.frames:
            raise cut_short(source, f"it declares {sound.frames:,} samples and {done:,} can be decoded")


def _ffmpeg(source: Source, part: BinaryIO | None = None) -> Blocks:
    import av

    options = {"format_whitelist": FFMPEG_FORMATS, "protocol_whitelist": "none", "ignore_length": "1"}
    try:
        with (
            part or source.open() as file,
            _ffmpeg_log() as log,
            av.open(file, "r", container_options=options, metadata_errors="ignore") as media,
        ):
            if not media.streams.audio or media.streams.audio[0].codec_context is None:
                raise source.error("has no audio track that can be decoded")
            stream, seconds = media.streams.audio[0], 0.0
            stream.codec_context.options = {"err_detect": "crccheck+explode"} if stream.name == "flac" else {}
            for rate, block in _joined(_frames(source, media, stream)):
                seconds += len(block) / rate
                yield rate, block
            if problems := [text for _, _, text in log if re.search("prematurely|partial file|EBML|CRC", text)]:
                raise cut_short(source, problems[0].strip())
            declared = _declared_seconds(media, stream)
            if seconds < declared - 0.15:  # more than any codec's delay and padding
                raise cut_short(source, f"it declares {declared:.2f} s and {seconds:.2f} s can be decoded")
    except (av.FFmpegError, OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise source.error(f"is damaged, or is not audio in a known format ({cause})") from None


@contextmanager
def _ffmpeg_log() -> Iterator[list[tuple[int, str, str]]]:
    """FFmpeg's errors. For a stream of unknown length, they are the only sign that it is cut."""
    from av import logging

    level = logging.get_level()
    logging.set_level(logging.ERROR)
    logging.set_skip_repeated(False)
    try:
        with logging.Capture() as log:
            yield log
    finally:
        logging.set_level(level)


def _frames(source: Source, media: Any, stream: Any) -> Iterator[Any]:
    """Decode packet by packet, passing over the tags that joined MP3 files have between their frames."""
    import av

    due, jitter = None, TIMESTAMP_JITTER.get(media.format.name)
    for packet in media.demux(stream):
        tagged = False
        if media.format.name == "mp3" and stream.name.startswith("mp3") and packet.size:
            data = bytes(packet)
            expected = containers.mp3_frame_bytes(data)
            tagged = len(data) != expected and (
                bool(re.search(rb"ID3|TAG|LYRICS", data)) or _is_padding(data, packet.pos, source)
            )
            if not tagged and len(data) != expected:
                raise cut_short(source, f"the MP3 frame at byte {packet.pos or 0:,} is incomplete")
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            if tagged:
                continue
            raise
        for frame in frames:
            if jitter is not None and frame.time is not None:
                if due is not None and frame.time - due > jitter:
                    raise cut_short(source, f"{frame.time - due:.2f} s are missing at {due:.2f} s")
                due = frame.time + frame.samples / frame.sample_rate
            yield frame


def _is_padding(data: bytes, position: int | None, source: Source) -> bool:
    """A few zeros may end a file. Many are what an interrupted download leaves."""
    return not any(data) and source.size - (position or 0) <= MAX_PADDING


def _joined(frames: Iterator[Any]) -> Blocks:
    """Codec frames hold a few milliseconds; join them into blocks."""
    parts: list[np.ndarray] = []
    layout = (0, 0)
    for frame in frames:
        channels = frame.layout.nb_channels
        if parts and (len(parts) >= 128 or layout != (frame.sample_rate, channels)):
            yield layout[0], np.concatenate(parts)
            parts = []
        layout, samples = (frame.sample_rate, channels), frame.to_ndarray()
        parts.append(samples.T if frame.format.is_planar else samples.reshape(-1, channels))
    if parts:
        yield layout[0], np.concatenate(parts)


def _declared_seconds(media: Any, stream: Any) -> float:
    if media.format.name in ("mp3", "aac", "ac3", "amr", "wav"):  # only estimates
        return 0.0
    if stream.duration:
        return float(stream.duration * stream.time_base)
    return ((media.duration or 0) - max(media.start_time or 0, 0)) / 1e6 if len(media.streams) == 1 else 0.0
