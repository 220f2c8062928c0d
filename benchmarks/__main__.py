"""Make the corpora, run featcache and its peers, and print one table."""

import argparse
import compileall
import json
import tempfile
from dataclasses import asdict
from pathlib import Path

import featcache
from benchmarks import builds, kernels, reading, scale
from benchmarks.measure import Bench

SUITES = [builds.audio, kernels.kernel, builds.codecs, builds.kinds, builds.options, builds.csv, builds.rows]
SUITES += [reading.batches, reading.windows, reading.plans, scale.startup, scale.memory, scale.large]


def main():
    suites, scratch = {suite.__name__: suite for suite in SUITES}, Path(tempfile.gettempdir())
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of: {' '.join(suites)}; by default, all")
    parser.add_argument("--work", type=Path, default=scratch / "featcache-bench", help="for the corpora, about 25 GB")
    parser.add_argument("--out", type=Path, help="where builds write; by default in RAM, where there is /dev/shm")
    parser.add_argument("--repeats", type=int, default=3, help="runs of which the best counts")
    parser.add_argument("--scale", type=float, default=1, help="shrink the corpora, for a quick try")
    parser.add_argument("--only", default="", help="only cases whose name has this text, or one of a|b")
    parser.add_argument("--save", type=Path, help="append each row as JSON Lines")
    options = parser.parse_args()
    compileall.compile_dir(Path(featcache.__file__).parent, quiet=1)  # as pip does, and did for the peers
    parent = options.out or (Path("/dev/shm") if Path("/dev/shm").is_dir() else scratch)
    print("| case | featcache | fastest peer | ratio | goal | floor |\n| --- | --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory(dir=parent) as out:
        bench = Bench(options.work.absolute(), Path(out) / "out", options.repeats, options.scale, options.only)
        for name in options.suites or suites:
            print(f"| **{name}** | | | | | |")
            for row in suites[name](bench):
                print(row.markdown(), flush=True)
                if options.save:
                    with options.save.open("a") as file:
                        print(json.dumps({"suite": name, **asdict(row)}), file=file)


if __name__ == "__main__":
    main()
