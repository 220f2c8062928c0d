import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile
import torch
from typer.testing import CliRunner

import featcache
from featcache.cli import app

ROOT = Path(__file__).parents[1]
CASES = ROOT / "tests" / "cases"
EXPECTED = json.loads((CASES / "expected.json").read_text())
COMMAND = [sys.executable, "-m", "featcache"]
# This command starts workers even for a job that is too small to gain from them.
EAGER_CODE = """
import os
os.environ["OPENBLAS_NUM_THREADS"] = "1"
from featcache.builder import costs
from featcache.cli import main
costs.FORKING = costs.STARTING_AFRESH = 0
main()
"""
EAGER_COMMAND = [sys.executable, "-c", EAGER_CODE]


def sound(seconds=1.0, rate=16000, seed=0, channels=None):
    """Tones over noise, with a loudness that varies."""
    random, time = np.random.default_rng(seed), np.arange(round(seconds * rate)) / rate
    shape = (len(time), channels or 1)
    tones = np.sin(2 * np.pi * time[:, None] * random.uniform(100, 1500, shape[1]))
    samples = (0.3 * tones + random.normal(0, 0.03, shape)) * (0.6 + 0.4 * np.sin(9 * time))[:, None]
    return samples.astype(np.float32) if channels else samples[:, 0].astype(np.float32)


def write(path, content, rate=16000, **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        soundfile.write(path, content, rate, **options)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def make_clips(folder, count, first=0):
    for n in range(first, first + count):
        write(Path(folder) / f"{n % 4}_s{n // 10}_{n}.wav", sound(0.2 + n * 37 % 100 / 50, seed=n))


def build(config, cache="cache", jobs=1, **options):
    return featcache.build(config, cache, jobs, quiet=True, **options)


def one(path, cache="cache", **field):
    """One file through one field."""
    build({"items": {"files": str(path)}, "fields": {"x": field}}, cache)
    return featcache.FeatureDataset(cache)[0]["x"].numpy()


def cli(*arguments):
    """The command, in this process."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def process(*arguments, command=COMMAND, **options):
    return subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)


def python(code, *arguments):
    script = write("script.py", code)
    done = subprocess.run([sys.executable, script, *map(str, arguments)], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def stamps_of(folder):
    return {str(path): path.stat().st_mtime_ns for path in [Path(folder), *Path(folder).rglob("*")]}


def contents(cache, **options):
    """Every item as plain data."""
    items = featcache.FeatureDataset(cache, **options)
    return [{key: value.tolist() if hasattr(value, "tolist") else value for key, value in i.items()} for i in items]


def assert_same(ours, theirs, **tolerances):
    for one, other in zip(ours, theirs, strict=True):
        assert one.keys() == other.keys()
        for key, value in one.items():
            if isinstance(value, torch.Tensor):
                torch.testing.assert_close(value, other[key], equal_nan=True, **tolerances)
            else:
                assert value == other[key]
