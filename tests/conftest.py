import os
import signal

import pytest
from helpers import build, make_clips

os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if os.path.exists("/sys/class/net/lo") else "lo0")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def with_own_environment():
    """Undo any change of the environment, as by a library, so that no test depends on those before it."""
    before = dict(os.environ)
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def eager_workers(monkeypatch):
    """Start workers even for a job that is too small to gain from them."""
    monkeypatch.setattr("featcache.builder.costs.FORKING", 0)
    monkeypatch.setattr("featcache.builder.costs.STARTING_AFRESH", 0)


@pytest.fixture(scope="session", autouse=True)
def with_ctrl_c():
    """A job that a shell starts in the background ignores Ctrl-C, and so would the processes that the tests start."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def speech(tmp_path_factory):
    """60 labelled clips of 6 speakers, in many shards, with mel and waveform. Tests must not change it."""
    root = tmp_path_factory.mktemp("speech")
    make_clips(root / "clips", 60)
    config = {
        "items": {"files": f"{root}/clips/*.wav", "pattern": "{label}_{speaker}_{take}.wav"},
        "fields": {"mel": {"kind": "logmel", "n_mels": 16}, "wave": {"kind": "waveform", "pad_value": -2}},
        "labels": ["label"],
        "split": {"by": "speaker", "fractions": {"train": 0.66, "val": 0.17, "test": 0.17}},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("featcache.builder.costs.SMALLEST_TASK", 2e6)
        build(config, root / "cache")
    return root / "cache"
