"""Two recordings and a label per example, with your own preprocessing and one bad file."""

import random

from common import workspace

import featcache
from featcache.demo import make_sounds

# In a notebook, pass the function itself: {"kind": "python", "function": bands}.
FUNCTION = """
import numpy as np

def bands(samples, sample_rate):
    frames = samples[: len(samples) // 256 * 256].reshape(-1, 256)
    return np.log1p(np.abs(np.fft.rfft(frames))[:, :32])
"""

with workspace("paired_audio") as folder:
    make_sounds(folder / "sounds", each=10)
    names = sorted(path.relative_to(folder / "sounds") for path in folder.rglob("*.wav"))
    pairs = [random.Random(n).sample(names, 2) for n in range(60)]
    lines = [f"{n},{a},{b},{a.parent == b.parent}" for n, (a, b) in enumerate(pairs)]
    (folder / "pairs.csv").write_text("\n".join(["pair,a,b,same", *lines, "60,level/00.wav,lost.wav,False"]))
    (folder / "my_features.py").write_text(FUNCTION)

    report = featcache.build(folder / "config.yaml", folder / "cache", skip_bad=True)
    train = featcache.FeatureDataset(folder / "cache", "train", scale={"first": "standard", "second": "standard"})
    batch = next(iter(featcache.Loader(train, batch_size=8)))
    print(batch["first"].shape, batch["second"].shape, batch["same"])
    print(f"{report.items} pairs, {len(report.failed)} skipped")
