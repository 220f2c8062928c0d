"""Draw the README's chart: `python -m benchmarks.chart RESULTS.jsonl docs/speed.png`, from a run with `--save`."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.measure import Row

CASES = {
    "10 h of 16 kHz WAV": "build: 10 h of WAV",
    "2.5 h of 44.1 kHz stereo WAV": "build: 44.1 kHz stereo WAV",
    "10 h of 16 kHz FLAC": "build: 10 h of FLAC",
    "20,000 clips under a second": "build: 20,000 short clips",
    "2 h of 48 kHz MP3": "build: 2 h of MP3",
    "1 GB of CSV in 60 files": "build: 1 GB of CSV",
    "10,000 CSV files of 270 rows": "build: 10,000 CSV files",
    "`Loader`, 200 to 2,200 frames, warm": "batches: long items",
    "`Loader`, 20 to 100 frames, warm": "batches: short items",
}

saved = {row["case"]: row for row in map(json.loads, Path(sys.argv[1]).read_text().splitlines())}
rows = [Row(**{key: value for key, value in saved[case].items() if key != "suite"}) for case in CASES]
figure = Figure((8, 3.6), layout="constrained")
axis = figure.subplots()
colours = ["#2a6fb0" if name.startswith("build") else "#e8833a" for name in CASES.values()]
bars = axis.barh(list(CASES.values()), [row.ratio for row in rows], 0.65, color=colours)
axis.bar_label(bars, [f"{row.ratio:.1f}x  vs {row.peer[0]}" for row in rows], padding=4, fontsize=9)
axis.axvline(1, color="#333", linewidth=0.8, linestyle=":")
axis.set(xlabel="times as fast as the fastest peer", xlim=(0, 1.42 * max(row.ratio for row in rows)))
axis.invert_yaxis()
axis.spines[["top", "right"]].set_visible(False)
figure.savefig(sys.argv[2], dpi=120)
