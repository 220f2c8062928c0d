"""What a user would otherwise run, each as a whole process with two workers: `peers.py NAME SOURCE OUT [FIELD]`.

Each imports only what it needs and writes its cheapest format, with no manifest or checks unless it insists.
"""

import functools
import json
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


def tokens(row):
    """A user's own function of a table row."""
    return [len(word) for word in row["text0"].split()]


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


def parse(path):
    """The bare parser."""
    from importlib import import_module

    if path.endswith(".parquet"):
        return import_module("pyarrow.parquet").ParquetFile(path).read()
    return (
        import_module("pyarrow.json").read_json(path)
        if path.endswith(".jsonl")
        else import_module("pyarrow.csv").read_csv(path)
    )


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


def floor(paths, out, field):
    """Only what no tool can avoid or speed up: parsing, or decoding, resampling and the user's own function."""
    kind = json.loads(field).get("kind")

    def work(part, number):
        import peers

        for path in part:
            if kind in ("python", "librosa", "torchaudio"):
                peers.features(path, field)
            elif kind == "series":
                peers.parse(path)
            else:
                samples, rate = peers.decode(path) if isinstance(path, str) else peers.decode(*path)
                peers.resampled(samples[:, 0], rate)

    if kind:
        in_parts(work, paths)
    elif json.loads(field).get("how") == "tokens":
        list(map(tokens, parse(paths[0]).select(["text0"]).to_pylist()))
    else:
        parse(paths[0])


def pandas(paths, out, field):
    """One table to tensors: a row per item, a group of rows per item, or a function of each row."""
    import torch

    frame, how = frame_of(paths[0]), json.loads(field).get("how")
    saved = {"label": torch.tensor(frame["label"].to_numpy())}
    values = frame.filter(regex=r"^s\d")
    if how == "groups":
        saved["x"] = [torch.tensor(rows.to_numpy("float32")) for _, rows in values.groupby(frame["sensor"])]
    elif how == "tokens":
        parts = [torch.tensor(tokens(row)) for row in frame[["text0"]].to_dict("records")]
        saved["x"], saved["lengths"] = torch.cat(parts), torch.tensor(list(map(len, parts)))
    else:
        saved["x"] = torch.tensor(values.to_numpy("float32"))
    torch.save(saved, out / "rows.pt")
    if len(texts := frame.filter(regex="^text").columns):
        frame[texts].to_feather(out / "texts.arrow", compression="uncompressed")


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
    paths = sorted(str(path) for path in Path(source).rglob("[!.]*.*"))
    chunk = json.loads(field).get("chunk")
    globals()[name](segments(paths, chunk) if chunk else paths, Path(out), field)
