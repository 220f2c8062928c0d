"""Small jobs take each step together, and nothing but the time may show it."""

import datetime
import json
import os
import pickle
import random
import shutil
import sys
import tracemalloc

import numpy as np
import pytest
from helpers import EAGER_COMMAND, build, files_of, make_clips, process, sound, write

from featcache import FeatureDataset
from featcache.storage.references import Given, Output, Reference, Stored
from featcache.workers import in_step
from featcache.workers.tasks import Job, Mode, Request, Task


@pytest.mark.parametrize("seed", range(4))
def test_a_cache_has_the_same_bytes_as_when_each_job_is_done_alone(seed, monkeypatch):
    draw = random.Random(seed)
    for number in range(50):
        seconds = draw.choice([0.01, 0.2, 0.2, 0.5, 20])
        rate = draw.choice([8000, 16000])
        samples = sound(seconds, rate, seed=draw.randrange(20), channels=draw.choice([1, 2]))
        path = write(f"clips/{number:02}.{draw.choice(['wav', 'flac'])}", samples, rate)
        if draw.random() < 0.2:
            shutil.copy(path, path.with_stem(f"{number:02}_copy"))
        if draw.random() < 0.1:
            write(path, path.read_bytes()[:100])
    fields = {"mel": {"kind": "logmel", "dtype": "q8"}, "whisper": "whisper", "wave": "waveform"}
    config = {"items": {"files": "clips/*"}, "fields": fields}
    config |= [{}, {"audio": {"trim_db": 20}}, {"variants": {"speed": [0.9]}}, {"audio": {"loudness": -23}}][seed]

    together = build(config, "together", skip_bad=True)
    monkeypatch.setattr(in_step, "MOST_TOGETHER", 1)
    alone = build(config, "alone", skip_bad=True)
    assert together.failed and together.failed == alone.failed
    assert files_of("together") == files_of("alone")


def test_small_files_that_hold_long_silences_are_not_all_decoded_at_once():
    minutes = np.zeros(3 * 60 * 16000, np.int16)
    for number in range(16):
        minutes[0] = number
        assert write(f"clips/{number}.flac", minutes).stat().st_size < 30_000
    build({"items": {"files": "clips/0.flac"}, "fields": {"mel": "logmel"}}, "imports")
    tracemalloc.start()
    try:
        assert build("clips").computed == 16
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 6 * minutes.nbytes


def test_a_function_may_return_the_same_array_for_every_segment():
    path = write("clips/steps.wav", np.repeat(np.float32([0.125, 0.25, 0.5]), 16000))
    buffer = np.zeros((1, 1), np.float32)

    def level(samples, rate):
        buffer[:] = samples.mean()
        return buffer

    build({"items": {"files": str(path), "chunk": 1}, "fields": {"x": {"kind": "python", "function": level}}})
    assert [item["x"].item() for item in FeatureDataset("cache")] == [0.125, 0.25, 0.5]


CRASHING_DECODER = """
import os, signal
from featcache.audio import wav

def decode(source, *more, real=wav.decode):
    if "fatal" in source.name:
        os.kill(os.getpid(), signal.SIGKILL)
    return real(source, *more)

wav.decode = decode
"""


def with_crashing_decoder():
    site = write("site/sitecustomize.py", CRASHING_DECODER).parent
    return os.environ | {"PYTHONPATH": str(site.absolute()), "OPENBLAS_NUM_THREADS": "1"}


@pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals")
def test_a_small_build_that_a_decoder_killed_names_the_file_the_next_time():
    make_clips("clips", 3)
    write("clips/fatal.wav", sound())
    assert process("build", "clips", "-o", "cache", env=with_crashing_decoder()).returncode < 0
    again = process("build", "clips", "-o", "cache", env=with_crashing_decoder())
    assert again.returncode == 1 and "fatal.wav killed its worker" in again.stderr


def test_ctrl_c_names_the_group_in_hand(monkeypatch):
    def interrupt(source):
        raise KeyboardInterrupt

    for number in range(20):
        write(f"clips/{number:02}.wav", sound(0.1, seed=number))
    monkeypatch.setattr("featcache.audio.recording.decode", interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        build("clips")
    assert caught.value.__notes__ == ["In hand: 00.wav to 15.wav."]


@pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals")
def test_only_the_files_of_a_group_that_kill_a_decoder_are_blamed():
    make_clips("clips", 300)
    fatal = ["0_s0_0_fatal.wav", "0_s0_4_fatal.wav"]
    for seed, name in enumerate(fatal):
        write(f"clips/{name}", sound(0.1, seed=seed))
    arguments = ["build", "clips", "-o", "cache", "-j", 2, "--json", "--skip-bad"]
    report = json.loads(process(*arguments, command=EAGER_COMMAND, env=with_crashing_decoder()).stdout)
    assert report["items"] == 300
    assert [failure["id"] for failure in report["failed"]] == fatal


def test_a_task_arrives_as_it_was_sent():
    archive = Reference("/é/a.tar", (2**40, 2**63 - 1, 3, 4), Stored(512, 100))
    row = {"pair": (1, 2), "day": datetime.date(2020, 1, 2), "large": 2**70}
    jobs = [
        Job("a.wav", [Request("x", 0, (0.0, None), 1, 0.9), Request("y", 0, (0.1, 0.3))], [archive], archive, 7),
        Job("b.wav", [Request("x", 1)], [Reference("/", member=Output("ls"))], Reference("", member=Given(b"\xff"))),
        Job("Item 3", [Request("z", 2)], [], given=row, key="k"),
    ]
    task = Task(jobs, Mode.RETURN, {"fingerprint": 2}, set_up_anew=True, threads=3, round_number=1)
    arrived = pickle.loads(pickle.dumps(task))
    assert arrived == task
    assert repr(arrived.jobs[0].requests[0]) == repr(jobs[0].requests[0])  # Keys are made from this spelling.
