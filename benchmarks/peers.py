"""What a user would otherwise run, each as a whole process with two workers: `peers.py NAME SOURCE OUT [FIELD]`.

Each imports only what it needs and writes its cheapest format, with no manifest or checks unless it insists.
"""

import functools
import json
import os
import sys
from pathlib import Path

WORKERS, RATE = 2, 16000


def decode(path, start=None, end=None):
    import numpy as np

    if path.endswith((".m4a", ".webm")):
        import av

        with av.open(path) as media:
            frames = [frame.to_ndarray() for frame in media.decode(audio=0)]
            return np.concatenate(frames, axis=1).T, media.streams.audio[0].codec_context.sample_rate
    import soundfile

    with soundfile.SoundFile(path) as file:
        if start:
            file.seek(round(start * file.samplerate))
        frames = -1 if end is None else round((end - start) * file.samplerate)
        return file.read(frames, "float32", always_2d=True), file.samplerate


def resampled(samples, rate):
    import soxr

    return samples if rate == RATE else soxr.resample(samples, rate, RATE)


def load(*where):
    samples, rate = decode(*where)
    return resampled(samples.mean(axis=1) if samples.shape[1] > 1 else samples[:, 0], rate)


def own_function(samples, sample_rate):
    """A user's own torch code."""
    import torch

    spectrum = torch.stft(torch.from_numpy(samples), 512, 160, window=torch.hann_window(512), return_complex=True)
    return torch.nn.functional.avg_pool1d(spectrum.abs().log1p().T, 4)


@functools.cache
def extractor(field):
    """The usual way to compute a field, which is given as JSON."""
    import torch

    torch.set_num_threads(1)
    field = json.loads(field)
    kind, n_fft = field["kind"], field.get("n_fft", 400)
    if kind == "python":
        return lambda x: own_function(x, RATE)
    if kind == "librosa":
        import librosa

        return lambda x: torch.from_numpy(getattr(librosa.feature, field["name"])(y=x, sr=RATE).T)
    if kind == "waveform":
        dtype = getattr(torch, field.get("dtype", "float32"))
        return lambda x: (torch.from_numpy(x) * 32767 if dtype == torch.int16 else torch.from_numpy(x)).to(dtype)
    if kind == "whisper":
        from transformers import WhisperFeatureExtractor

        whisper = WhisperFeatureExtractor()
        return lambda x: whisper(x, sampling_rate=RATE, return_tensors="pt").input_features[0]
    import torchaudio

    if kind == "kaldi_fbank":
        return lambda x: torchaudio.compliance.kaldi.fbank(torch.from_numpy(x)[None] * 32768, num_mel_bins=80)
    frames = {"n_fft": n_fft, "hop_length": 160}
    if kind == "logmel":
        mel, dtype = torchaudio.transforms.MelSpectrogram(RATE, n_mels=80, **frames), field.get("dtype", "float32")
        return lambda x: mel(torch.from_numpy(x)).clamp_(min=1e-10).log_().T.to(getattr(torch, dtype))
    if kind == "mfcc":
        transform = torchaudio.transforms.MFCC(RATE, 20, melkwargs={"n_mels": 80, **frames})
    elif kind == "torchaudio":
        transform = getattr(torchaudio.transforms, field["name"])(RATE)
    else:
        transform = torchaudio.transforms.Spectrogram(**frames)
    return lambda x: transform(torch.from_numpy(x)).T


def frame_of(path):
    import pandas as pd

    if path.endswith(".jsonl"):
        return pd.read_json(path, lines=True)
    return pd.read_parquet(path) if path.endswith(".parquet") else pd.read_csv(path)


def features(path, field):
    """`path` may be a segment: a path, a start and an end."""
    settings = json.loads(field)
    if settings["kind"] != "series":
        return extractor(field)(load(path) if isinstance(path, str) else load(*path))
    import torch

    frame = frame_of(path).drop(columns="time")
    frame = frame.ffill() if settings.get("missing") == "ffill" else frame
    return torch.tensor(frame.to_numpy(settings.get("dtype", "float32")))


def in_parts(work, paths):
    from joblib import Parallel, delayed

    step = min(max(len(paths) // 32, 1), 500)
    Parallel(WORKERS)(delayed(work)(paths[at : at + step], at) for at in range(0, len(paths), step))


def script(paths, out, field):
    """joblib, with soundfile, soxr and torchaudio or with pandas, and torch.save of a list per task."""

    def work(part, number):
        import peers
        import torch

        torch.save([peers.features(path, field) for path in part], out / f"{number}.pt")

    in_parts(work, paths)


def asrfront(paths, out, field, flush=False):
    """A C library in two threads. It makes Whisper's log-mels, and writes raw arrays."""
    from concurrent.futures import ThreadPoolExecutor

    from asrfront import load, whisper

    def work(number):
        with open(out / f"{number}.raw", "wb") as file:
            for path in paths[number : number + step]:
                file.write(whisper.log_mel(load(path), pad_or_trim=False))
        return file.name

    step = min(max(len(paths) // 32, 1), 500)
    with ThreadPoolExecutor(WORKERS) as threads:
        for name in threads.map(work, range(0, len(paths), step)):
            if flush:
                with open(name, "r+b") as file:
                    os.fsync(file.fileno())


def asrfront_flushed(paths, out, field):
    """The same, but like featcache it ends only when its arrays are on the disk. Each file is flushed meanwhile."""
    asrfront(paths, out, field, flush=True)


def dali(paths, out, field):
    """NVIDIA DALI's pipeline on the CPU, with two threads. It writes raw arrays."""
    import numpy as np
    from nvidia.dali import fn, pipeline_def

    @pipeline_def(batch_size=32, num_threads=WORKERS, device_id=None)
    def log_mels():
        encoded, _ = fn.readers.file(files=paths, dont_use_mmap=True)
        samples, _ = fn.decoders.audio(encoded, sample_rate=RATE, downmix=True)
        power = fn.spectrogram(samples, nfft=512, window_length=400, window_step=160, layout="tf")
        return fn.to_decibels(fn.mel_filter_bank(power, sample_rate=RATE, nfilter=80), reference=1, cutoff_db=-100)

    pipeline = log_mels()
    with open(out / "features.raw", "wb") as file:
        for _ in range(0, len(paths), 32):
            for features in pipeline.run()[0]:
                file.write(np.asarray(features))


def pandas(paths, out, field):
    """One table to tensors, with a row per item."""
    import torch

    frame = frame_of(paths[0])
    values = frame.filter(regex=r"^s\d").to_numpy("float32")
    torch.save({"x": torch.tensor(values), "label": torch.tensor(frame["label"].to_numpy())}, out / "rows.pt")


def segments(paths, seconds):
    import soundfile

    lasts = {path: soundfile.info(path).duration for path in paths}
    return [(path, at, min(at + seconds, last)) for path, last in lasts.items() for at in range(0, int(last), seconds)]


def lhotse(paths, out, field):
    import torch
    from lhotse import CutSet, Fbank, NumpyFilesWriter, Recording, RecordingSet

    torch.set_num_threads(1)
    recordings = RecordingSet.from_recordings(Recording.from_file(path) for path in paths)
    cuts = CutSet.from_cuts(
        cut if cut.num_channels == 1 else cut.to_mono()[0] for cut in CutSet.from_manifests(recordings)
    )
    cuts = cuts.resample(RATE).compute_and_store_features(Fbank(), out, WORKERS, storage_type=NumpyFilesWriter)
    cuts.to_file(out / "cuts.jsonl.gz")


def litdata(paths, out, field):
    from litdata import optimize

    optimize(
        functools.partial(features, field=field), paths, output_dir=str(out), num_workers=WORKERS, chunk_bytes="64MB"
    )


def datasets(paths, out, field):
    from datasets import Array2D, Dataset, Features

    Dataset.from_dict({"path": paths}).map(
        lambda row: {"mel": features(row["path"], field).numpy()},
        remove_columns="path",
        features=Features({"mel": Array2D((None, 80), "float32")}),
        num_proc=WORKERS,
        cache_file_name=str(out / "features.arrow"),
        writer_batch_size=200,
    )


if __name__ == "__main__":
    name, source, out, field = sys.argv[1:]
    Path(out).mkdir(parents=True)
    paths = sorted(f"{folder}/{file}" for folder, _, files in os.walk(source) for file in files if file[0] != ".")
    chunk = json.loads(field).get("chunk")
    globals()[name](segments(paths, chunk) if chunk else paths, Path(out), field)
