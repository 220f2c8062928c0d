"""Kills and a full disk in a build that uses every round: an archive, steps, variants, q8, tokens and events.

FEATCACHE_KILLS sets how often the kill test runs.
"""

import json
import os
import random
import shutil
import sys
import time
from contextlib import suppress

import psutil
import pytest
from builder_helpers import start, survivors, wait_until
from helpers import EAGER_COMMAND, build, cli, contents, process, sound, write

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals and limits")

CONFIG = {
    "items": {"files": "*.tar/*.flac", "sidecars": {"text": "{stem}.txt"}},
    "audio": {"trim_db": 40},
    "variants": {"speed": [0.9]},
    "split": {"fractions": {"train": 0.7, "val": 0.3}},
    "fields": {
        "mel": {"kind": "logmel", "n_mels": 8, "dtype": "q8"},
        "tokens": "tokens",
        "active": {"kind": "events", "source": "{stem}.lab"},
    },
}


def add_archive(name, numbers):
    for number in numbers:
        write(f"{name}/{number}.flac", sound(2, seed=number))
        write(f"{name}/{number}.txt", f"take {number}")
        write(f"{name}/{number}.lab", f"0.5\t1.{number}\tclass{number % 3}\n")
    shutil.make_archive(name, "tar", name)


@pytest.fixture
def versions():
    """The contents of a cache before and after an archive is added. The earlier cache is in "first"."""
    write("config.yaml", json.dumps(CONFIG))
    add_archive("old", range(4))
    build("config.yaml", "first")
    add_archive("new", range(4, 120))
    shutil.copytree("first", "whole")
    began = time.monotonic()
    assert process("build", "config.yaml", "-o", "whole", "-j", 2, command=EAGER_COMMAND).returncode == 0
    seconds = time.monotonic() - began
    return contents("first"), contents("whole"), seconds


def test_a_kill_leaves_one_whole_version_and_the_resumed_cache_is_the_same(versions):
    before, after, seconds = versions
    moments = random.Random(0)
    for _ in range(int(os.environ.get("FEATCACHE_KILLS", 3))):
        shutil.rmtree("cache", ignore_errors=True)
        shutil.copytree("first", "cache")
        parent = start("config.yaml", "-o", "cache")
        time.sleep(moments.uniform(0.3, 1) * seconds)
        with suppress(psutil.NoSuchProcess):
            parent.kill()
        parent.communicate(timeout=30)
        wait_until(lambda parent=parent: not survivors(parent), 10)
        assert contents("cache") in (before, after)
        assert cli("inspect", "cache", "--verify").exit_code == 0
        build("config.yaml")
        assert contents("cache") == after


@pytest.mark.parametrize("largest_file", [10_000, 60_000])
def test_a_full_disk_blames_no_file_and_loses_nothing(versions, largest_file):
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))

    before, after, _ = versions
    arguments = ["build", "config.yaml", "-o", "first", "-j", 2, "--skip-bad", "--json"]
    done = process(*arguments, command=EAGER_COMMAND, preexec_fn=limit)
    assert done.returncode == 1 and "Free some space" in done.stderr and "Traceback" not in done.stderr
    assert json.loads(done.stdout)["failed"] == [] and contents("first") == before
    build("config.yaml", "first")
    assert contents("first") == after
