"""Draw the README's chart: `python -m benchmarks.chart RESULTS.jsonl docs/speed.png`, from a run with `--save`."""

import json
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.measure import Row

CASES = (
    "10 h of WAV",
    "50 h of WAV",
    "2.5 h of 44.1 kHz stereo WAV",
    "20,000 clips under a second",
    "10 h of FLAC",
    "2 h of 48 kHz MP3",
)
# Each series of bars: its legend, what follows a case's name in its rows, its colour and its offset.
SERIES = (
    ("against the fastest peer, in C", ", against native code", "#e8833a", -0.28),
    ("the same, if it also waits for the disk", ", against native code that flushes", "#f3c49f", 0),
    ("against a joblib script or datasets", "", "#2a6fb0", 0.28),
)


def read_rows(path):
    """Give the latest row of each case."""
    saved = map(json.loads, path.read_text(encoding="utf-8").splitlines())
    return {row["case"]: Row(row["case"], row["ours"], row["unit"], row["peers"]) for row in saved}


def draw(rows):
    figure = Figure((8, 5), layout="constrained")
    axis = figure.subplots()
    for legend, suffix, colour, offset in SERIES:
        places = np.flatnonzero([case + suffix in rows for case in CASES])
        shown = [rows[CASES[place] + suffix] for place in places]
        bars = axis.barh(places + offset, [row.ratio for row in shown], 0.26, color=colour, label=legend)
        labels = [f"{row.ratio:.{1 if row.ratio >= 2 else 2}f}x {row.peer[0]}" for row in shown]
        axis.bar_label(bars, labels, padding=3, fontsize=9, bbox={"color": "white", "pad": 0})
    axis.axvline(1, color="#333", linewidth=0.8, linestyle=":")
    axis.set_yticks(range(len(CASES)), CASES)
    axis.set_xlabel("featcache's speed as a multiple of the peer's: whole builds to log-mels")
    axis.margins(x=0.2)
    axis.invert_yaxis()
    axis.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    return figure


if __name__ == "__main__":
    draw(read_rows(Path(sys.argv[1]))).savefig(sys.argv[2], dpi=120)
