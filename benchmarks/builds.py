"""Whole builds with two workers, beside the peers and the bare decoder."""

import json
import sys
from pathlib import Path

from benchmarks import corpora
from benchmarks.measure import FEATCACHE, PEER_ENVIRONMENT, Row

PEERS = Path(__file__).with_name("peers.py")
ALL_PEERS = ("script", "lhotse", "litdata", "datasets")
LOGMEL, SERIES = {"kind": "logmel"}, {"kind": "series"}


def command(bench, source, field, *more):
    return [
        *FEATCACHE,
        "build",
        source,
        "-o",
        bench.out,
        "-j",
        2,
        "--set",
        f"fields.features={json.dumps(field)}",
        *more,
    ]


def peer_command(bench, name, source, field):
    return [sys.executable, PEERS, name, source, bench.out, json.dumps(field)]


def race(bench, case, ours, peers, floor, goal, **environment):
    """They take turns, so that a slow spell of the machine meets all. The floor goes first, and warms the sources."""
    times = {}
    for turn in range(bench.repeats):
        names = [min(peers, key=times.get)] if turn else peers  # only the fastest is worth repeating
        for name, arguments in {"floor": floor, "ours": ours, **{name: peers[name] for name in names}}.items():
            seconds = bench.process(arguments, repeats=1, **({} if name == "ours" else environment))
            times[name] = min(seconds, times.get(name, seconds))
    return Row(case, times["ours"], "s", {name: times[name] for name in peers}, goal, times["floor"])


def compare(bench, case, corpus, field, goal, peers=("script",), chunk=None, ours=command):
    if bench.wants(case):
        source = corpus()
        own = ours(bench, source, field, *["--set", f"items.chunk={chunk}"] * bool(chunk))
        others = {name: peer_command(bench, name, source, field | {"chunk": chunk}) for name in (*peers, "floor")}
        floor = others.pop("floor")
        yield race(bench, case, own, others, floor, goal, **PEER_ENVIRONMENT)


def clips(bench, form="wav", rate=16000, channels=1, files=3000, seconds=(2, 22)):
    return lambda: corpora.audio(bench.work, form, rate, channels, bench.sized(files), *seconds)


def tables(bench, extension, files, rows, columns):
    return lambda: corpora.series(bench.work, extension, bench.sized(files), rows, columns)


def audio(bench):
    for case, corpus, goal in (
        ("10 h of 16 kHz WAV", clips(bench), 3),
        ("2.5 h of 44.1 kHz stereo WAV", clips(bench, rate=44100, channels=2, files=750), 3),
        ("10 h of 16 kHz FLAC", clips(bench, "flac"), 2),
        ("20,000 clips under a second", clips(bench, files=20_000, seconds=(0.2, 1)), 2),
        ("2 h of 48 kHz MP3", clips(bench, "mp3", 48000, files=600), 1.5),
    ):
        yield from compare(bench, case, corpus, LOGMEL, goal, ALL_PEERS)


def codecs(bench):
    for case, corpus in (
        ("5 h of 8 kHz WAV", clips(bench, rate=8000, files=1500)),
        ("5 h of 22.05 kHz WAV", clips(bench, rate=22050, files=1500)),
        ("2 h of 48 kHz 24-bit WAV", clips(bench, "wav_PCM_24", 48000, files=600)),
        ("2 h of 44.1 kHz AIFF", clips(bench, "aiff", 44100, files=600)),
        ("2 h of 44.1 kHz Ogg Vorbis", clips(bench, "ogg", 44100, files=600)),
        ("1 h of 48 kHz Opus", clips(bench, "opus", 48000, files=300)),
        ("1 h of 44.1 kHz m4a", clips(bench, "m4a", 44100, files=300)),
        ("1 h of 48 kHz WebM", clips(bench, "webm", 48000, files=300)),
        ("5 h of 16 kHz SPHERE", clips(bench, "nist", files=1500)),
        ("10 files", clips(bench, files=10)),
        ("200,000 clips of 0.2 s", clips(bench, files=200_000, seconds=(0.1, 0.3))),
    ):
        yield from compare(bench, case, corpus, LOGMEL, 2)


def kinds(bench):
    for case, field, goal in (
        ("`waveform`", {"kind": "waveform"}, 2),
        ("`waveform`, int16", {"kind": "waveform", "dtype": "int16"}, 2),
        ("`waveform`, float64", {"kind": "waveform", "dtype": "float64"}, 2),
        ("`spectrogram`", {"kind": "spectrogram"}, 2),
        ("`logmel`, float16", {"kind": "logmel", "dtype": "float16"}, 2),
        ("`logmel`, `n_fft` 2048", {"kind": "logmel", "n_fft": 2048}, 2),
        ("`logmel`, `n_fft` 1021 (prime)", {"kind": "logmel", "n_fft": 1021}, 2),
        ("`mfcc`", {"kind": "mfcc"}, 2),
        ("`kaldi_fbank`", {"kind": "kaldi_fbank"}, 2),
        ("`whisper`", {"kind": "whisper"}, 2),
        ("`python`, a torch function", {"kind": "python", "function": f"{PEERS}:own_function"}, 0.9),
        ("`librosa`, spectral contrast", {"kind": "librosa", "name": "spectral_contrast"}, 0.9),
        ("`torchaudio`, LFCC", {"kind": "torchaudio", "name": "LFCC"}, 0.9),
    ):
        yield from compare(bench, f"5 h of WAV to {case}", clips(bench, files=1500), field, goal)


def options(bench):
    def from_python(bench, source, field):
        return [sys.executable, "-c", "import featcache, sys; featcache.build(*sys.argv[1:], 2)", source, bench.out]

    yield from compare(bench, "10 h of WAV through `featcache.build`", clips(bench), LOGMEL, 3, ours=from_python)
    for case, *corpus in (("one 10-hour WAV file", "wav", 1, 10), ("20 half-hour FLAC files", "flac", 20, 0.5)):

        def source(extension=corpus[0], files=corpus[1], hours=corpus[2]):
            return corpora.recordings(bench.work, extension, files, hours * bench.scale)

        yield from compare(bench, f"{case}, in chunks of 10 s", source, LOGMEL, 2, chunk=10)


def csv(bench):
    for case, corpus in (
        ("1 GB of CSV in 60 files", tables(bench, "csv", 60, 200_000, 9)),
        ("10,000 CSV files of 270 rows", tables(bench, "csv", 10_000, 270, 22)),
        ("0.5 GB of CSV with 500 columns", tables(bench, "csv", 60, 2000, 500)),
        ("0.5 GB of CSV, gzipped", tables(bench, "csv.gz", 30, 200_000, 9)),
        ("60 Parquet series of 200,000 rows", tables(bench, "parquet", 60, 200_000, 9)),
    ):
        yield from compare(bench, case, corpus, SERIES, 2)
    for case, field in (("`missing: ffill`", {"missing": "ffill"}), ("float64", {"dtype": "float64"})):
        yield from compare(bench, f"0.5 GB of CSV, {case}", tables(bench, "csv", 30, 200_000, 9), SERIES | field, 2)


def rows(bench):
    """One item table. The peer is one process, in which pandas may use both cores."""
    for case, extension, size, texts, how in (
        ("5 M Parquet rows", "parquet", 5_000_000, 0, None),
        ("500,000 Parquet rows with 20 text columns", "parquet", 500_000, 20, None),
        ("2 M CSV rows", "csv", 2_000_000, 1, None),
        ("500,000 JSON Lines", "jsonl", 500_000, 1, None),
        ("2 M CSV rows, `group_by` into 5,000 items", "long.csv", 2_000_000, 0, "groups"),
        ("500,000 rows through a `python` function", "parquet", 500_000, 1, "tokens"),
    ):
        if bench.wants(case):
            source = corpora.table(bench.work, extension, bench.sized(size), texts)
            ours = [*FEATCACHE, "build", rows_config(source, how), "-o", bench.out, "-j", 2]
            peer, floor = (peer_command(bench, name, source, {"how": how}) for name in ("pandas", "floor"))
            yield race(bench, case, ours, {"pandas script": peer}, floor, 2)


def rows_config(source, how=None):
    items, field = {"table": "rows.*"}, {"kind": "rows"}
    items |= {"group_by": "sensor"} if how == "groups" else {}
    if how == "tokens":
        field = {"kind": "python", "input": "row", "function": f"{PEERS}:tokens", "columns": ["text0"]}
    (path := source / ".config.yaml").write_text(
        json.dumps({"items": items, "fields": {"x": field}, "labels": ["label"]})
    )
    return path
