"""What a build writes, and what it does with bad items."""

import json
import os
import zipfile
from pathlib import Path

import pytest
import torch
from builder_helpers import CONFIG
from helpers import build, cli, files_of, make_clips, python, sound, write

import featcache
from featcache import CacheError, FeatureDataset, UsageError
from featcache.audio import decode
from featcache.audio import recording as audio


@pytest.mark.parametrize("mmap", [False, True])
def test_shards_load_with_plain_torch(speech, mmap):
    stored = []
    for path in (speech / "shards").iterdir():
        shard = torch.load(path, weights_only=True, mmap=mmap)
        stored += [part.numpy().tobytes() for part in shard["data"].split(shard["offsets"].diff().tolist())]
        assert zipfile.ZipFile(path).testzip() is None and shard["data"].data_ptr() % 64 == 0
    assert sorted(stored) == sorted(
        item[field].numpy().tobytes() for item in FeatureDataset(speech) for field in ("mel", "wave")
    )


def test_the_same_bytes_for_any_number_of_jobs(monkeypatch, eager_workers):
    monkeypatch.setattr("featcache.builder.costs.SMALLEST_TASK", 2e6)
    make_clips("clips", 100)
    config = CONFIG | {"fields": {"mfcc": "mfcc", "wave": {"kind": "waveform", "dtype": "int16"}}}
    assert [build(config, f"cache{jobs}", jobs).workers for jobs in (1, 2, 3)] == [1, 2, 3]
    assert files_of("cache1") == files_of("cache2") == files_of("cache3")


def test_a_script_needs_no_main_guard_and_no_torch():
    make_clips("clips", 200)
    code = """
import sys, featcache.builder.costs
featcache.builder.costs.FORKING = featcache.builder.costs.STARTING_AFRESH = 0
print(featcache.build('clips', 'cache', 2).workers, 'torch' in sys.modules)
"""
    assert python(code) == "2 False\n"


def test_a_tiny_job_starts_no_worker_and_decodes_once(monkeypatch):
    make_clips("clips", 5)
    calls = []
    monkeypatch.setattr(audio, "decode", lambda source: calls.append(1) or decode.decode(source))
    fields = {"a": "logmel", "b": "mfcc", "c": {"kind": "waveform", "sample_rate": 8000}}
    assert build(CONFIG | {"fields": fields}, jobs=None).workers == 1 and len(calls) == 5


def test_bad_files_commit_nothing_until_skipped():
    make_clips("clips", 6)
    write("clips/1_s0_7.wav", "not audio")
    write("clips/odd.wav", sound())
    write("config.yaml", json.dumps(CONFIG))
    done = cli("build", "config.yaml", "-o", "cache", "--json")
    assert done.exit_code == 1 and not Path("cache/cache.json").exists()
    assert [each["id"] for each in json.loads(done.stdout)["failed"]] == ["clips/1_s0_7.wav", "clips/odd.wav"]
    assert "not audio" in done.stderr and "does not fit the pattern" in done.stderr and "--skip-bad" in done.stderr
    with pytest.raises(UsageError, match="has not finished"):
        FeatureDataset("cache")
    report = build(CONFIG, skip_bad=True)
    assert (report.items, report.computed, report.reused) == (6, 0, 6)
    assert len(json.loads(cli("inspect", "cache", "--json").stdout)["skipped"]) == 2


def test_a_name_cannot_steer_the_terminal():
    write("in/\x1b[2Ja.wav", "junk")
    write(os.fsdecode(b"in/caf\xe9.wav"), (write("a.wav", sound())).read_bytes())
    done = cli("build", "in", "-o", "cache")
    assert (
        done.exit_code == 1
        and "\x1b" not in done.stderr
        and "\\x1b[2Ja.wav" in done.stderr
        and "not UTF-8" in done.stderr
    )


def test_a_folder_that_holds_something_else_is_refused():
    make_clips("clips", 5)
    write("mine/cache.json", "{}")
    for command in (["build", "clips", "-o", "mine"], ["build", "clips", "-o", "clips"], ["demo", "mine"]):
        assert "holds other files" in cli(*command).stderr
    assert cli("prune", "mine").exit_code and files_of("mine") == {"cache.json": b"{}"}


def test_unknown_keys_are_ignored_and_a_newer_format_is_refused():
    make_clips("clips", 5)
    build(CONFIG)
    description = json.loads(Path("cache/cache.json").read_text())
    description["fields"]["mel"]["recipe"]["later"] = description["fields"]["mel"]["later"] = description["later"] = 1
    write("cache/cache.json", json.dumps(description))
    assert len(FeatureDataset("cache")) == 5 and featcache.Extractor("cache")("clips/0_s0_0.wav")
    write("cache/cache.json", json.dumps({"format": 3}))
    for call in (lambda: FeatureDataset("cache"), lambda: build(CONFIG), lambda: featcache.prune("cache")):
        with pytest.raises(CacheError, match="format 3"):
            call()
