"""A table too large to copy into each worker: the cache is mapped, and splits keep `len()` and indexing."""

import numpy as np
import torch
from common import workspace

import featcache
from featcache import FeatureDataset, Loader

with workspace("huge_table") as folder:
    values = np.random.default_rng(0).normal(50, 10, (50_000, 4))
    rows = np.column_stack([values, values[:, 0] > values[:, 1]])
    np.savetxt(folder / "table.csv", rows, "%.5g", ",", header="a,b,c,d,label", comments="")

    featcache.build(folder / "config.yaml", folder / "cache")
    train, val = (FeatureDataset(folder / "cache", split, scale="standard") for split in ("train", "val"))
    print(len(train), train[0])

    model = torch.nn.Linear(4, 2)
    optimiser = torch.optim.Adam(model.parameters(), 0.05)
    for batch in Loader(train, batch_size=256):  # a row is one step in time: [batch, 1, columns]
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(batch["x"][:, 0]), batch["label"]).backward()
        optimiser.step()
    right = sum((model(batch["x"][:, 0]).argmax(1) == batch["label"]).sum() for batch in Loader(val, 4096))
    print(f"validation accuracy {right / len(val):.0%}")
