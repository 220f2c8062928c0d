"""Builds that are stopped or killed. FEATCACHE_KILLS sets how often the kill test runs."""

import json
import os
import random
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from builder_helpers import function_config, shards, start, survivors, wait_until
from helpers import EAGER_COMMAND, build, cli, contents, files_of, make_clips, process, write

from featcache import FeatureDataset

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals and limits")


def test_kill_9_at_any_moment_loses_nothing():
    make_clips("clips", 5)
    build("clips", "first")
    make_clips("clips", 700, first=5)
    shutil.copytree("first", "whole")
    began = time.monotonic()
    assert process("build", "clips", "-o", "whole", "-j", 2, command=EAGER_COMMAND).returncode == 0
    duration, moments = time.monotonic() - began, random.Random(0)
    whole, last, states = files_of("whole"), shards("whole"), {5: contents("first"), 705: contents("whole")[-3:]}
    seen = []
    for attempt in range(int(os.environ.get("FEATCACHE_KILLS", 6))):
        shutil.rmtree("cache", ignore_errors=True)
        shutil.copytree("first", "cache")
        parent = start("clips", "-o", "cache")
        if attempt % 3 == 2:  # aim at the commit
            wait_until(lambda: Path("cache/sources.jsonl").stat().st_size > 5000)
            time.sleep(moments.uniform(0, 0.004))
        else:
            time.sleep(moments.uniform(0.2, 1) * duration)
        with suppress(psutil.NoSuchProcess):
            parent.kill()
        parent.communicate(timeout=30)
        wait_until(lambda parent=parent: not survivors(parent), 10)
        dataset, finished = FeatureDataset("cache"), shards()
        assert dataset[-1]["features"].tolist() == states[len(dataset)][-1]["features"]
        assert cli("inspect", "cache", "--verify").exit_code == 0
        build("clips")
        assert files_of("cache") == whole and shards().items() >= finished.items()
        seen.append("committed" if len(dataset) > 5 else "all shards" if len(finished) == len(last) else "partial")
    print({state: seen.count(state) for state in set(seen)})


@pytest.mark.parametrize("how", ["ctrl-c", "sigterm", "kill"])
def test_an_interrupted_build_resumes_and_leaves_no_worker(how):
    make_clips("clips", 40)
    parent = start(function_config(pause=0.05), "-o", "cache")
    wait_until(lambda: len(shards()) >= 3)
    os.killpg(
        parent.pid, signal.SIGINT
    ) if how == "ctrl-c" else parent.terminate() if how == "sigterm" else parent.kill()
    _, messages = parent.communicate(timeout=30)
    wait_until(lambda: not survivors(parent), 10)
    assert how == "kill" or (parent.returncode == 130 and "Traceback" not in messages)
    report = build("config.yaml", jobs=2)
    assert report.reused >= 3 and report.computed
    build("config.yaml", "whole", jobs=2)
    assert files_of("cache") == files_of("whole")


def test_ctrl_c_while_the_workers_start_is_quiet():
    make_clips("clips", 40)
    parent = start(function_config(pause=0.05), "-o", "cache")
    wait_until(lambda: sum("LokyProcess" in str(child.as_dict(["cmdline"])) for child in parent.children()) == 2)
    time.sleep(0.05)  # they are importing
    os.killpg(parent.pid, signal.SIGINT)
    _, messages = parent.communicate(timeout=30)
    assert parent.returncode == 130 and "Traceback" not in messages, messages


def test_ctrl_c_names_the_files_in_hand():
    make_clips("clips", 1)
    parent = start(function_config(hold="never"), "-o", "cache")
    wait_until(Path("started").exists)
    os.killpg(parent.pid, signal.SIGINT)
    _, messages = parent.communicate(timeout=30)
    assert parent.returncode == 130
    assert "In hand: clips/0_s0_0.wav" in messages


def test_a_worker_that_never_lets_go_of_the_gil_is_killed():
    make_clips("clips", 6)
    write("stuck.py", "import ctypes\ndef f(x, rate):\n    open('started', 'w')\n    ctypes.PyDLL(None).sleep(100)\n")
    field = {"kind": "python", "function": "stuck.py:f"}
    parent = start(write("c.yaml", json.dumps({"items": {"files": "clips/*"}, "fields": {"x": field}})), "-o", "cache")
    wait_until(Path("started").exists)
    time.sleep(0.3)
    os.killpg(parent.pid, signal.SIGINT)
    _, messages = parent.communicate(timeout=30)
    wait_until(lambda: not survivors(parent), 10)
    assert parent.returncode == 130
    assert "Traceback" not in messages, messages


def test_stopping_at_any_moment_is_quiet():
    make_clips("clips", 200)
    moments = random.Random(0)
    for attempt in range(int(os.environ.get("FEATCACHE_KILLS", 6))):
        parent = start(function_config(pause=0.02), "-o", f"cache{attempt}")
        wait_until(Path(f"cache{attempt}/scratch").exists)
        time.sleep(moments.uniform(0, 0.6))
        os.killpg(parent.pid, signal.SIGINT)
        _, messages = parent.communicate(timeout=30)
        assert parent.returncode == 130, messages
        assert "Traceback" not in messages, messages
