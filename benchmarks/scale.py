"""Start-up, rebuilds, memory, and ten times the size."""

import shutil
import sys
import tempfile

from benchmarks import builds, corpora
from benchmarks.measure import FEATCACHE, Row, best, run, watched
from benchmarks.reading import worker_memory

OPEN = """
import sys, time
from featcache import FeatureDataset
began = time.perf_counter()
FeatureDataset(sys.argv[1])[0]
print(time.perf_counter() - began)
"""
LISTING = "import os, sys; [os.stat(f'{d}/{f}') for d, _, files in os.walk(sys.argv[1]) for f in files]"


def keep():
    """For commands that need the output folder as it is."""


def startup(bench):
    torch = {"`import torch`": bench.process([sys.executable, "-c", "import torch"])}
    few = builds.command(bench, builds.clips(bench, files=10)(), builds.LOGMEL)
    yield Row("`--help`", bench.process([*FEATCACHE, "--help"], repeats=7), "s", torch, 5)
    yield Row("a 10-file build", bench.process(few, repeats=7), "s", torch, 1)
    with tempfile.TemporaryDirectory() as empty:  # where the compiled kernel would be kept, on Linux
        yield Row("the same, first after an install", bench.process(few, repeats=1, XDG_CACHE_HOME=empty), "s")
    bench.process(builds.command(bench, builds.clips(bench)(), builds.LOGMEL), repeats=1)
    yield Row("`inspect`, 3,000 items", bench.process([*FEATCACHE, "inspect", bench.out], keep, 7), "s", torch, 5)
    yield Row("`inspect --verify`, 1.2 GB", bench.process([*FEATCACHE, "inspect", bench.out, "--verify"], keep), "s")
    run(builds.command(bench, builds.clips(bench)(), builds.LOGMEL, "--set", "items.files=**/*[0-2]?.wav"))
    copy, copying, pruning = bench.out.with_name("copy"), [], []
    for _ in range(bench.repeats):
        copying.append(best(lambda: shutil.copytree(bench.out, copy), 1))
        pruning.append(bench.process([*FEATCACHE, "prune", copy], keep, 1))
        shutil.rmtree(copy)
    yield Row("`prune` of that cache to a third", min(pruning), "s", {"copying it": min(copying)})


def memory(bench):
    for case, corpus, field, goal in (
        ("10 h of WAV", builds.clips(bench), builds.LOGMEL, 250),
        ("2 h of MP3", builds.clips(bench, "mp3", 48000, files=600), builds.LOGMEL, 250),
        (
            "one 10-hour recording",
            lambda: corpora.recordings(bench.work, "wav", 1, 10 * bench.scale),
            {"kind": "mfcc"},
            500,
        ),
        ("one 5 GB CSV", lambda: corpora.series(bench.work, "csv", 1, bench.sized(60_000_000), 9), builds.SERIES, 500),
    ):
        if bench.wants(case):
            source = corpus()
            bench.clear()
            yield Row(
                f"worker's peak memory, {case}", watched(builds.command(bench, source, field))[4], "MB", goal=goal
            )


def _opening(bench):
    return min(float(run([sys.executable, "-c", OPEN, bench.out])) for _ in range(3))


def large(bench):
    if bench.wants("clips"):
        runs = []
        for files in (100_000, 1_000_000):
            # Beside the output, so in RAM: a million small files would not stay in the page cache.
            source = corpora.audio(bench.out.parent, "wav", 16000, 1, bench.sized(files), 0.05, 0.12)
            command = builds.command(bench, source, builds.LOGMEL)
            runs.append(min((bench.clear(), watched(command))[1] for _ in range(2)))
            yield Row(f"{files:,} clips of 0.1 s: build", runs[-1][0], "s")
            yield Row(f"{files:,} clips: worker's peak memory", runs[-1][4], "MB", goal=250)
            if files == 100_000:
                listing = bench.process([sys.executable, "-c", LISTING, source], keep)
                yield Row(
                    f"{files:,} clips: rebuild, nothing changed", bench.process(command, keep), "s", floor=listing
                )
        yield Row("1,000,000 clips: time against 100,000", runs[1][0] / runs[0][0], "times", goal=11)
        yield Row("1,000,000 clips: parent's peak memory", runs[1][3], "MB")
        yield Row("1,000,000 clips: parent's CPU per item", 1e6 * runs[1][1] / bench.sized(files), "µs")
        yield Row("1,000,000 clips: parent's share of the CPU", 100 * runs[1][1] / sum(runs[1][1:3]), "%")
        yield Row("1,000,000 clips: open", _opening(bench), "s", goal=0.1)
        yield Row("1,000,000 clips: `inspect`", bench.process([*FEATCACHE, "inspect", bench.out], keep), "s")
        shutil.rmtree(source.parent)
    if bench.wants("rows"):
        times, private = [], []
        for rows in (500_000, 5_000_000):
            config = builds.rows_config(corpora.table(bench.work, "parquet", bench.sized(rows), 0))
            times.append(bench.process([*FEATCACHE, "build", config, "-o", bench.out]))
            private.append(worker_memory(bench.out))
        yield Row("5 M rows: time against 500,000", times[1] / times[0], "times", goal=11)
        yield Row("5 M rows: open", _opening(bench), "s", goal=0.1)
        yield Row("5 M rows: `DataLoader` worker's private memory over 500,000", private[1] - private[0], "MB", goal=20)
    if bench.wants("parent"):
        shares = []
        for files in (300, 3000):  # the difference leaves out the fixed cost of starting
            bench.clear()
            shares.append(
                watched(builds.command(bench, builds.clips(bench, "flac", files=files)(), builds.LOGMEL))[1:3]
            )
        parent, workers = (large - small for small, large in zip(*shares))
        yield Row("FLAC of 12 s: parent's share of the CPU", 100 * parent / (parent + workers), "%")
