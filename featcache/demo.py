"""`featcache demo`: from made-up audio and CSV files, through build and inspect, to models that learn."""

import wave
from pathlib import Path

import numpy as np

import featcache
from featcache.errors import UsageError, printable
from featcache.report.inspect import inspect
from featcache.report.text import as_text

MARKER = ".featcache-demo"
CONFIG = """\
items:
  files: {name}/*/*.{extension}
  pattern: "{{label}}/*"
fields:
  features: {{kind: {kind}}}
labels: [label]
split: {{fractions: {{train: 0.75, val: 0.25}}}}
"""


def make_sounds(folder: Path, each: int = 40) -> None:
    """Noisy tones that rise, fall or stay level, a folder per class."""
    random = np.random.default_rng(0)
    for label, slope in {"falling": -0.6, "level": 0.0, "rising": 0.6}.items():
        (folder / label).mkdir(parents=True, exist_ok=True)
        for number in range(each):
            pitch = random.uniform(500, 900) * 2 ** (slope * np.linspace(-1, 1, random.integers(8000, 24000)))
            phase = 2 * np.pi * np.cumsum(pitch) / 16000
            samples = sum(0.3 / k * np.sin(k * phase) for k in range(1, 5)) + random.normal(0, 0.02, len(pitch))
            with wave.open(str(folder / label / f"{number:02}.wav"), "wb") as file:
                file.setparams((1, 2, 16000, 0, "NONE", ""))
                file.writeframes((samples * 32767).astype("<i2").tobytes())


def make_sensors(folder: Path, each: int = 20) -> None:
    """Accelerometer traces of three paces, a folder per class."""
    random = np.random.default_rng(0)
    for label, pace in {"rest": 0.1, "run": 3.0, "walk": 1.3}.items():
        (folder / label).mkdir(parents=True, exist_ok=True)
        for number in range(each):
            time = np.arange(random.integers(150, 400)) / 50
            motion = pace * np.sin(2 * np.pi * pace * time[:, None] + random.uniform(0, 6, 3)) + [0, 0, 9.8]
            rows = np.column_stack([time, motion + random.normal(0, 0.3, motion.shape)])
            np.savetxt(folder / label / f"{number:02}.csv", rows, "%.3f", ",", header="time,x,y,z", comments="")


def train(cache: Path) -> float:
    """Fit a small convolutional classifier, and return its accuracy on the validation split."""
    import torch

    torch.manual_seed(0)
    training, validation = (featcache.FeatureDataset(cache, split, scale="standard") for split in ("train", "val"))
    print(training)
    channels, classes = training[0]["features"].shape[1], len(training.classes["label"])
    layers = [torch.nn.Conv1d(channels, 32, 9, stride=2), torch.nn.ReLU(), torch.nn.AdaptiveAvgPool1d(3)]
    model = torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(96, classes))
    optimiser, loader = torch.optim.Adam(model.parameters(), 0.01), featcache.Loader(training, batch_size=8)
    for _ in range(10):
        for batch in loader:
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(batch["features"].mT), batch["label"]).backward()
            optimiser.step()
    print(f"A batch: features {list(batch['features'].shape)}, label {batch['label'].tolist()}")
    batches = featcache.Loader(validation, batch_size=1, shuffle=False)
    return sum(int(model(batch["features"].mT).argmax() == batch["label"]) for batch in batches) / len(validation)


def run(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()) and not (folder / MARKER).exists():
            raise UsageError(f"{folder} holds other files. Give the demo a new or empty folder.")
        (folder / MARKER).touch()
    except OSError as error:
        raise UsageError(f"Cannot use {folder}: {error.strerror}. Give the demo another folder.") from None
    for name, make, extension, kind in (
        ("sounds", make_sounds, "wav", "logmel"),
        ("sensors", make_sensors, "csv", "series"),
    ):
        config, cache = folder / f"{name}.yaml", folder / f"{name}-cache"
        make(folder / name)
        config.write_text(CONFIG.format(name=name, extension=extension, kind=kind))
        print(printable(f"\n$ featcache build {config} -o {cache}"), flush=True)
        featcache.build(config, cache)
        print(printable(f"\n$ featcache inspect {cache}\n{as_text(inspect(cache))}\n"))
        print(f"Validation accuracy after 10 epochs: {train(cache):.0%} (chance is 33%)", flush=True)
