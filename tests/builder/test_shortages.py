"""Full disks, odd file systems, and sources that change under a build."""

import errno
import json
import os
import sys
from pathlib import Path

import pytest
from builder_helpers import function_config, start, wait_until
from helpers import EAGER_COMMAND, build, cli, contents, make_clips, process, sound, write

import featcache
from featcache import FeatureDataset

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals and limits")


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_full_disk_is_not_bad_data(jobs):
    import resource

    make_clips("clips", 3)
    build("clips")
    before = contents("cache")
    make_clips("clips", 300, first=3)
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))  # noqa: E731
    done = process("build", "clips", "-o", "cache", "-j", jobs, "--skip-bad", "--json", preexec_fn=limit)
    assert done.returncode == 1 and "Free some space" in done.stderr and "Traceback" not in done.stderr
    assert json.loads(done.stdout)["failed"] == [] and contents("cache") == before
    assert build("clips").items == 303


def test_a_second_build_and_changing_sources():
    make_clips("clips", 20)
    parent = start(function_config(hold="go"), "-o", "cache", "--json")
    wait_until(Path("started").exists)
    for command in (["build", "config.yaml", "-o", "cache"],):
        second = process(*command)
        assert second.returncode == 2 and "Another build" in second.stderr
    write("clips/3_s1_19.wav", sound(seed=77))
    Path("go").touch()
    assert "clips/3_s1_19.wav changed during the build" in parent.communicate()[1] and parent.returncode == 1
    assert build("config.yaml").computed == 1
    build("config.yaml", "whole")
    assert contents("cache") == contents("whole")


def test_sources_that_vanish_mid_build_are_never_skipped():
    make_clips("clips", 20)
    parent = start(function_config(hold="go"), "-o", "cache", "--skip-bad")
    wait_until(Path("started").exists)
    os.rename("clips", "unmounted")
    Path("go").touch()
    assert "mounted" in parent.communicate()[1] and parent.returncode == 1 and not Path("cache/cache.json").exists()


@pytest.mark.parametrize("code", ["ENOSYS", "ENOLCK", "ENOTSUP"])
def test_a_file_system_without_locks_can_be_used(code, monkeypatch):
    def no_locks(*_):
        raise OSError(getattr(errno, code), "No locks")

    monkeypatch.setattr("fcntl.flock", no_locks)
    make_clips("clips", 3)
    build("clips")
    assert build("clips", set=["fields.features.n_mels=4"]).computed == 3
    assert featcache.prune("cache").freed_bytes
    assert FeatureDataset("cache")[0]["features"].shape[1] == 4


def test_inode_numbers_may_change(monkeypatch):
    real_stat, inodes = os.stat, iter(range(1, 10**6))

    class Unstable:
        def __init__(self, *arguments, **options):
            self.found, self.st_ino = real_stat(*arguments, **options), next(inodes)

        def __getattr__(self, name):
            return getattr(self.found, name)

    make_clips("clips", 3)
    monkeypatch.setattr(
        os, "stat", lambda path, **options: Unstable(path) if str(path).endswith(".wav") else real_stat(path, **options)
    )
    assert [build("clips").computed for _ in range(2)] == [3, 0]


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        (OSError(errno.EMFILE, "Too many open files"), "ulimit -n"),
        (OSError(errno.ENOMEM, "Cannot allocate memory"), "not enough memory"),
        (MemoryError(), "not enough memory"),
        (RuntimeError("can't start new thread"), "ulimit -u"),
        (OSError(errno.EROFS, "Read-only file system"), "permissions"),
        (OSError(errno.EIO, "Input/output error"), "Input/output error"),
    ],
)
def test_each_shortage_is_given_its_own_cause(error, advice, monkeypatch):
    def refuse(*_):
        raise error

    make_clips("clips", 3)
    monkeypatch.setattr(os, "replace", refuse)
    done = cli("build", "clips", "-o", "cache")
    assert done.exit_code == 1
    assert advice in done.stderr and "Free some space" not in done.stderr


@pytest.mark.parametrize("descriptors", [5, 8, 12, 20])
def test_running_out_of_descriptors_blames_no_file(descriptors):
    import resource

    make_clips("clips", 300)
    limit = lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))  # noqa: E731
    done = process("build", "clips", "-o", "cache", "-j", 2, "--skip-bad", command=EAGER_COMMAND, preexec_fn=limit)
    assert "Traceback" not in done.stderr, done.stderr
    assert "300 items" in done.stderr or "ulimit -n" in done.stderr, done.stderr


def test_a_file_that_another_program_holds_for_a_moment_is_replaced(monkeypatch):
    real_replace, refused = os.replace, set()

    def replace(source, target):
        if target not in refused:
            refused.add(target)
            raise PermissionError(errno.EACCES, "Access is denied")
        real_replace(source, target)

    make_clips("clips", 3)
    monkeypatch.setattr(os, "replace", replace)
    assert build("clips").committed
    assert "cache.json" in {Path(path).name for path in refused}
