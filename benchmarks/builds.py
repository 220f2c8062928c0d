"""Whole builds with two workers, beside the peers."""

import json
import sys
from importlib.util import find_spec
from pathlib import Path

from benchmarks import corpora
from benchmarks.measure import FEATCACHE, PEER_ENVIRONMENT, Row

PEERS = Path(__file__).with_name("peers.py")
# The module that a peer needs, where that is not its name.
NEEDS = {"dali": "nvidia.dali", "script": "torch", "asrfront_flushed": "asrfront"}
NATIVE_PEERS = ("asrfront", "dali")
TAKING_TURNS = ("featcache", "asrfront", "asrfront_flushed")  # Only these are close enough to need many runs.
SLOW_PEER_RUNS = 2  # The most runs of any other peer.
LOGMEL = {"kind": "logmel"}
SERIES = {"kind": "series"}


def command(bench, source, field, *more):
    setting = f"fields.features={json.dumps(field)}"
    return [*FEATCACHE, "build", source, "-o", bench.out, "-j", 2, "--set", setting, *more]


def peer_command(bench, name, source, field):
    return [sys.executable, PEERS, name, source, bench.out, json.dumps(field)]


def installed(peers):
    """Leave out, and name, the peers that cannot run here."""
    for name in peers:
        module = NEEDS.get(name, name)
        if find_spec(module.partition(".")[0]) and find_spec(module):
            yield name
        else:
            print(f"{module} is not installed, so it is left out.", file=sys.stderr)


def read_into_page_cache(source):
    """Read the sources, since a system may drop idle files from its page cache."""
    for file in source.rglob("*.*"):
        file.read_bytes()


def compare(bench, case, corpus, field, goal, peers=("script",), native_goal=None, chunk=None):
    """Race the peers. Native ones get a row of their own, with `native_goal`."""
    if not bench.wants(case):
        return
    source = corpus()
    chunking = ["--set", f"items.chunk={chunk}"] if chunk else []
    commands = {"featcache": command(bench, source, field, *chunking)}
    commands |= {name: peer_command(bench, name, source, field | {"chunk": chunk}) for name in installed(peers)}
    rivals = {name: arguments for name, arguments in commands.items() if name in TAKING_TURNS}
    slow_peers = {name: arguments for name, arguments in commands.items() if name not in TAKING_TURNS}
    read_into_page_cache(source)
    times = bench.race(rivals, **PEER_ENVIRONMENT)
    for name, arguments in slow_peers.items():
        # These runs follow one another, so that the later one finds the peer's large libraries in the page cache.
        read_into_page_cache(source)
        times[name] = bench.process(arguments, repeats=min(bench.repeats, SLOW_PEER_RUNS), **PEER_ENVIRONMENT)
    ours = times.pop("featcache")
    if flushed := times.pop("asrfront_flushed", None):
        yield Row(f"{case}, against native code that flushes", ours, "s", {"asrfront": flushed})
    native = {name: times.pop(name) for name in NATIVE_PEERS if name in times}
    if native:
        yield Row(f"{case}, against native code", ours, "s", native, native_goal)
    if times:
        yield Row(case, ours, "s", times, goal)


def clips(bench, form="wav", rate=16000, channels=1, files=3000, seconds=(2, 22)):
    return lambda: corpora.audio(bench.work, form, rate, channels, bench.sized(files), *seconds)


def tables(bench, extension, files, rows, columns):
    return lambda: corpora.series(bench.work, extension, bench.sized(files), rows, columns)


def audio(bench):
    peers = (*NATIVE_PEERS, "asrfront_flushed", "script", "datasets")
    for case, corpus, goal, native_goal in (
        ("10 h of WAV", clips(bench), 4, 1),
        ("50 h of WAV", clips(bench, files=15_000), 4.5, 1.3),
        ("2.5 h of 44.1 kHz stereo WAV", clips(bench, rate=44100, channels=2, files=750), 4, 1),
        ("20,000 clips under a second", clips(bench, files=20_000, seconds=(0.2, 1)), 4, 1),
        ("10 h of FLAC", clips(bench, "flac"), 2.5, 1),
        ("2 h of 48 kHz MP3", clips(bench, "mp3", 48000, files=600), 2, 1),
    ):
        able = [name for name in peers if name != "dali" or "MP3" not in case]  # DALI reads no MP3.
        yield from compare(bench, case, corpus, LOGMEL, goal, able, native_goal)


def toolkits(bench):
    for name in ("lhotse", "litdata"):
        yield from compare(bench, f"10 h of WAV, against {name}", clips(bench), LOGMEL, 4, [name])


def codecs(bench):
    for case, corpus in (
        ("1 h of 48 kHz Opus", clips(bench, "opus", 48000, files=300)),
        ("3,000 Opus clips of a second", clips(bench, "opus", 48000, seconds=(0.5, 1.5))),
        ("1 h of 44.1 kHz m4a", clips(bench, "m4a", 44100, files=300)),
    ):
        yield from compare(bench, case, corpus, LOGMEL, 2)


def kinds(bench):
    for case, field, goal in (
        ("`logmel` in float16", {"kind": "logmel", "dtype": "float16"}, 4),
        ("`kaldi_fbank`", {"kind": "kaldi_fbank"}, 4),
        ("`whisper`", {"kind": "whisper"}, 4),
        ("`mfcc`", {"kind": "mfcc"}, 4),
        ("`waveform` in int16", {"kind": "waveform", "dtype": "int16"}, 2),
        ("your own torch function", {"kind": "python", "function": f"{PEERS}:own_function"}, 0.9),
    ):
        yield from compare(bench, f"10 h of WAV to {case}", clips(bench), field, goal)

    def one_recording():
        return corpora.recordings(bench.work, "wav", 1, 10 * bench.scale)

    yield from compare(bench, "one 10-hour WAV file, in chunks of 10 s", one_recording, LOGMEL, 2, chunk=10)


def csv(bench):
    for case, corpus in (
        ("1 GB of CSV in 60 files", tables(bench, "csv", 60, 200_000, 9)),
        ("10,000 CSV files of 270 rows", tables(bench, "csv", 10_000, 270, 22)),
    ):
        yield from compare(bench, case, corpus, SERIES, 1.5)

    case = "5 M Parquet rows, an item each"
    if bench.wants(case):
        source = corpora.table(bench.work, "parquet", bench.sized(5_000_000), 0)
        ours = [*FEATCACHE, "build", rows_config(source), "-o", bench.out, "-j", 2]
        times = bench.race({"featcache": ours, "pandas script": peer_command(bench, "pandas", source, {})})
        yield Row(case, times.pop("featcache"), "s", times, 1.5)


def rows_config(source):
    path = source / ".config.yaml"
    path.write_text(json.dumps({"items": {"table": "rows.*"}, "fields": {"x": "rows"}, "labels": ["label"]}))
    return path


SUITES = [audio, toolkits, codecs, kinds, csv]
