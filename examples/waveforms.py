"""Waveforms for wav2vec2: batches of similar lengths under a budget of samples, different in each epoch."""

import torch
from common import workspace

import featcache
from featcache.demo import make_sounds

with workspace("waveforms") as folder:
    make_sounds(folder / "sounds", each=100)
    featcache.build(folder / "config.yaml", folder / "cache")

    clips = featcache.FeatureDataset(folder / "cache", scale="item")  # what wav2vec2's own processor does
    loader = featcache.Loader(clips, max_frames=8 * 16000)
    for epoch in range(2):
        masks = []
        for batch in loader:
            masks.append(torch.arange(batch["input_values"].shape[1]) < batch["input_values_length"][:, None])
            # model(batch["input_values"], attention_mask=masks[-1])
        padding = 1 - sum(mask.sum() for mask in masks) / sum(mask.numel() for mask in masks)
        print(f"epoch {epoch}: {len(loader)} batches, padding {padding:.0%}")
