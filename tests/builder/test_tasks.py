"""How the work is cut into tasks, and where those run."""

import os
import sys

import numpy as np
import pytest
from helpers import build, files_of, make_clips, process, sound, write

from featcache import UsageError
from featcache.builder import costs


@pytest.mark.parametrize("seed", range(5))
def test_tasks_are_small_at_both_ends_and_large_between(seed):
    job_costs = np.random.default_rng(seed).uniform(1e5, 1e6, 20_000)
    edges = costs.task_edges(job_costs, runs_user_code=False)
    assert edges[0] == 0 and edges[-1] == len(job_costs) and min(np.diff(edges)) > 0
    sizes = np.add.reduceat(job_costs, edges[:-1])
    assert max(*sizes[:4], *sizes[-4:]) <= costs.SMALLEST_TASK + job_costs.max()
    assert costs.LARGEST_TASK <= sizes[len(sizes) // 2] <= sizes.max() <= costs.LARGEST_TASK + job_costs.max()


def test_a_small_job_starts_no_worker_even_when_some_are_allowed(monkeypatch):
    monkeypatch.setattr("featcache.builder.run.PATIENCE", 1000)
    make_clips("clips", 400)
    assert build("clips", jobs=2).workers == 1
    assert len(os.listdir("cache/shards")) > 1


def test_a_job_that_is_slower_than_it_seemed_goes_on_in_workers(monkeypatch):
    monkeypatch.setattr("featcache.builder.costs.SMALLEST_TASK", 2e6)
    monkeypatch.setattr("featcache.builder.run.PATIENCE", 0)
    make_clips("clips", 60)
    report = build("clips", "handed_over", jobs=np.int64(2))
    assert (report.workers, report.computed) == (2, 60)
    build("clips", "alone", jobs=1)
    assert files_of("handed_over") == files_of("alone")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode names")
def test_a_folder_whose_name_is_not_utf8_is_refused_before_any_work():
    folder = os.fsdecode(b"caf\xe9")
    make_clips("clips", 3)
    os.rename("clips", folder)
    with pytest.raises(UsageError, match=r"caf\\udce9/ has a name that is not UTF-8"):
        build(folder)
    assert not os.path.exists("cache")
    write(f"{folder}/wav.scp", f"first {os.path.abspath(write('a.wav', sound()))}\n")
    with pytest.raises(UsageError, match="not UTF-8"):
        build(folder)
    os.symlink(folder, "link")
    assert process("build", "link", "-o", "cache").returncode == 0
