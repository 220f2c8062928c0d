"""Synthetic corpora, made once per work folder."""

from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv
import pyarrow.parquet
import soundfile
from joblib import Parallel, delayed


def once(make):
    """Turn `make(folder, ...)` into `f(work, ...)`, which returns a finished folder named after the arguments."""

    def made(work, *arguments):
        folder = work / "corpora" / "-".join([make.__name__, *map(str, arguments)])
        if not (folder / ".done").exists():
            folder.mkdir(parents=True, exist_ok=True)
            make(folder, *arguments)
            (folder / ".done").touch()
        return folder

    return made


@cache
def _voice(rate):
    """A minute of something like speech: a gliding harmonic tone in syllables, over noise. FLAC halves it."""
    random, time = np.random.default_rng(0), np.arange(60 * rate) / rate
    phase = 2 * np.pi * np.cumsum(140 + 50 * np.sin(1.3 * time) + 20 * np.sin(7.1 * time)) / rate
    voiced = sum(np.sin(k * phase) * (1.2 + np.sin(k * time)) / k for k in range(1, 18))
    syllables = np.maximum(np.sin(17 * time) + 0.4, 0)
    return ((0.05 * voiced + random.normal(0, 0.004, len(time))) * (syllables + 0.1)).astype(np.float32)


def write_with_ffmpeg(path, samples, rate):
    import av

    with av.open(str(path), "w") as media:
        stream = media.add_stream("aac" if path.suffix == ".m4a" else "libopus", rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples.T), "fltp", "mono")
        frame.sample_rate, frame.pts = rate, 0
        media.mux(stream.encode(frame) + stream.encode(None))


def _clips(folder, numbers, form, rate, channels, shortest, longest):
    extension, _, subtype = form.partition("_")
    for number in numbers:
        random, voice = np.random.default_rng(number), _voice(rate)
        length = int(random.uniform(shortest, longest) * rate)
        start = random.integers(len(voice) - length)
        samples = voice[start : start + length, None] * random.uniform(0.5, 1.5, channels).astype(np.float32)
        path = folder / f"{number % 20:02}" / f"{number:07}.{extension}"
        path.parent.mkdir(exist_ok=True)
        if extension in ("m4a", "webm"):
            write_with_ffmpeg(path, samples, rate)
        else:
            container = {"format": "OGG", "subtype": "OPUS"} if extension == "opus" else {"subtype": subtype or None}
            soundfile.write(path, samples, rate, **container)


@once
def audio(folder, form, rate, channels, files, shortest, longest):
    """`form` is an extension, with a soundfile subtype after an underscore if wanted."""
    parts = np.array_split(np.arange(files), 8)
    Parallel(-1)(delayed(_clips)(folder, part.tolist(), form, rate, channels, shortest, longest) for part in parts)


@once
def recordings(folder, extension, files, hours):
    for number in range(files):
        with soundfile.SoundFile(folder / f"{number}.{extension}", "w", 16000, 1) as file:
            for _ in range(round(hours * 60)):
                file.write(_voice(16000) * (1 + number / files))


def _table(number, rows, columns):
    values = np.random.default_rng(number).normal(0, 10, (columns, rows)).round(5)
    return pa.table({"time": np.arange(rows), **{f"s{n}": column for n, column in enumerate(values)}})


def _series(path, number, rows, columns, repeats):
    path.parent.mkdir(exist_ok=True)
    table = _table(number, rows // repeats, columns)
    if path.suffix == ".parquet":
        return pyarrow.parquet.write_table(table, path, use_dictionary=False)
    with pa.output_stream(path) as file:
        file.write((",".join(table.column_names) + "\n").encode())
        for _ in range(repeats):
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False))


@once
def series(folder, extension, files, rows, columns):
    paths = [folder / f"{number % 5}" / f"{number:06}.{extension}" for number in range(files)]
    Parallel(-1)(delayed(_series)(path, n, rows, columns, max(rows // 500_000, 1)) for n, path in enumerate(paths))


@once
def table(folder, extension, rows, texts):
    """One file of 16 numbers, a label and `texts` text columns. A `long.csv` has the rows of 5,000 sensors."""
    numbers = np.arange(rows)
    content = _table(0, rows, 16).drop_columns("time").append_column("label", pa.array(numbers % 10))
    for number in range(texts):
        words = [pa.array(numbers * factor % 10**7).cast(pa.string()) for factor in (7919, 31, 104729)]
        content = content.append_column(f"text{number}", pyarrow.compute.binary_join_element_wise(*words, " and "))
    content = content.append_column("sensor", pa.array(numbers % 5000)) if extension == "long.csv" else content
    path = folder / f"rows.{extension}"
    if extension == "parquet":
        pyarrow.parquet.write_table(content, path, use_dictionary=False)
    elif extension == "jsonl":
        content.to_pandas().to_json(path, orient="records", lines=True)
    else:
        pyarrow.csv.write_csv(content, path, pyarrow.csv.WriteOptions(quoting_style="none"))
