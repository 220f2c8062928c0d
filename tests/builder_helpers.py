"""What the tests of the builder and its workers share."""

import json
import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
from helpers import EAGER_COMMAND, write

from featcache import FeatureDataset

CONFIG = {
    "items": {"files": "clips/*.wav", "pattern": "{label}_{speaker}_{take}.wav"},
    "fields": {"mel": {"kind": "logmel", "n_mels": 8}},
    "labels": ["label"],
    "split": {"fractions": {"train": 0.6, "val": 0.2, "test": 0.2}},
}
FUNCTIONS = """
import ctypes, os, pathlib, signal, time

def feature(samples, rate, pause=0, fatal=None, once=None, hold=None):
    assert not signal.pthread_sigmask(signal.SIG_BLOCK, [])  # a program that it starts would inherit that
    time.sleep(pause)
    if hold:
        pathlib.Path("started").touch()
        while not os.path.exists(hold):
            time.sleep(0.01)
    if len(samples) == 12345 and fatal and not (once and os.path.exists(once)):
        if once:
            pathlib.Path(once).touch()
        ctypes.string_at(0) if fatal == "segfault" else os.kill(os.getpid(), signal.SIGKILL)
    return samples[::100]
"""


def function_config(**args):
    write("functions.py", FUNCTIONS)
    field = {"kind": "python", "function": "functions.py:feature", "args": args}
    return write("config.yaml", json.dumps({"items": {"files": "clips/*.wav"}, "fields": {"x": field}}))


def start(*arguments):
    """Begin a build in a process group of its own."""
    return psutil.Popen(
        [*EAGER_COMMAND, "build", *map(str, arguments), "-j", "2"],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def survivors(parent):
    found = []
    for each in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            if os.getpgid(each.pid) == parent.pid and each.status() != psutil.STATUS_ZOMBIE:
                found.append(each)
    return found


def shards(cache="cache"):
    return {path.name: path.stat().st_ino for path in Path(cache).glob("shards/*.pt")}


def splits(cache="cache", key="id"):
    return {item[key]: item["split"] for item in FeatureDataset(cache)}
