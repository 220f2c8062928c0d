"""Batches per second through each interface, beside other ways to store the same items."""

import bisect
import os
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import ConcatDataset, DataLoader, IterableDataset, TensorDataset

import featcache
from benchmarks import builds, corpora
from benchmarks.measure import Row, best, run
from featcache import Collate, FeatureDataset, LengthSampler, Loader, StreamDataset, WindowDataset

BATCH = 32


def cache_of(bench, name, source, **settings):
    folder = bench.work / "caches" / name
    featcache.build(source, folder, set=settings, quiet=True)
    return folder


def drain(batches):
    for _ in batches:
        pass


def race(bench, case, items, ours, peers, goal=None, floor=None, before=lambda: None):
    """They take turns, so that a slow spell of the machine meets all.

    An epoch may take a tenth of a second, and the first two pay for fresh memory, so short ones get more turns.
    """
    readers, times = {"ours": ours, **peers} | ({} if floor is None else {"floor": floor}), {}
    for turn in range(2 * bench.repeats):
        if turn < bench.repeats or max(times.values()) < 1.5:
            for name, reader in readers.items():
                times[name] = min(best(lambda r=reader: drain(r), 1, before), times.get(name, np.inf))
    rates = {name: items / seconds for name, seconds in times.items()}
    return Row(case, rates["ours"], "items/s", {name: rates[name] for name in peers}, goal, rates.get("floor"))


class Anew:
    """Opens its reader for each epoch, so that no map holds a file in the page cache."""

    def __init__(self, make):
        self.make = make

    def __iter__(self):
        return iter(self.make())


def evict(folder):
    """Drop a folder's files from the page cache."""
    os.sync()
    for path in filter(Path.is_file, folder.rglob("*")):
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def pad(items):
    return pad_sequence(items, batch_first=True), torch.tensor([len(item) for item in items])


class Mapped:
    def __init__(self, get, size):
        self.get, self.size = get, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.get(index)


def one_by_one(dataset, step=lambda item: item, most=20_000):
    order = np.random.default_rng(0).permutation(len(dataset))[:most].tolist()
    return Mapped(lambda at: step(dataset[order[at]]), len(order))


def stores(items, folder):
    """Write the items in each peer's format. Gives, by peer, a function that opens it."""
    os.environ["HF_HUB_OFFLINE"] = "1"
    import datasets
    from lhotse import Features, NumpyFilesWriter
    from litdata import StreamingDataset
    from litdata.streaming import Cache

    shutil.rmtree(folder, ignore_errors=True)
    (folder / "pt").mkdir(parents=True)
    lit, manifests = Cache(str(folder / "lit"), chunk_bytes="64MB"), []
    with NumpyFilesWriter(folder / "lhotse") as writer:
        for at, item in enumerate(items):
            np.save(folder / f"{at}.npy", item.numpy())
            torch.save(item, folder / "pt" / f"{at}.pt")
            lit[at] = item
            where = writer.name, writer.storage_path, writer.write(f"{at:07}", item.numpy())
            manifests.append(Features("fbank", len(item), 80, 0.01, 16000, 0, len(item) / 100, *where))
    lit.done()
    lit.merge()
    datasets.disable_progress_bars()
    columns = datasets.Features({"mel": datasets.Array2D((None, 80), "float32")})
    datasets.Dataset.from_dict({"mel": [item.numpy() for item in items]}, columns).save_to_disk(folder / "arrow")

    def arrow():
        table = datasets.load_from_disk(folder / "arrow").with_format("torch")
        return Mapped(lambda at: table[at]["mel"], len(items))

    return {
        ".npy per item": lambda: Mapped(lambda at: torch.from_numpy(np.load(folder / f"{at}.npy")), len(items)),
        ".pt per item": lambda: Mapped(lambda at: torch.load(folder / "pt" / f"{at}.pt"), len(items)),
        "Lhotse": lambda: Mapped(lambda at: torch.from_numpy(manifests[at].load()), len(items)),
        "datasets": arrow,
        "LitData": lambda: StreamingDataset(str(folder / "lit"), shuffle=True),
    }


def stock(dataset, workers=0, collate=pad):
    shuffle = not isinstance(dataset, IterableDataset)
    return DataLoader(dataset, BATCH, shuffle, num_workers=workers, collate_fn=collate)


def fastest_peer(openers, before=lambda: None):
    """By its name, at the better of 0 and 2 workers. The first pass of each warms it."""
    readers = {(name, n): Anew(lambda o=opener, n=n: stock(o(), n)) for name, opener in openers.items() for n in (0, 2)}
    name, workers = min(readers, key=lambda key: best(lambda: drain(readers[key]), 1 if key[1] else 2, before))
    return {name: readers[name, workers]}


def batches(bench):
    warnings.simplefilter("ignore")
    for name, corpus, goal in (
        ("200 to 2,200 frames", builds.clips(bench), 3),
        ("20 to 100 frames", builds.clips(bench, files=20_000, seconds=(0.2, 1)), 10),
    ):
        if bench.wants(name):
            yield from _batches(bench, name, corpus(), goal)


def _batches(bench, name, source, goal):
    cache = cache_of(bench, source.name, source)
    dataset = FeatureDataset(cache)
    items, n = [item["features"] for item in dataset], len(dataset)
    folder = bench.work / "stores"
    openers = stores(items, folder)
    on_disk, plain = fastest_peer(openers), Loader(dataset, BATCH)
    yield race(bench, f"`Loader`, {name}, warm", n, plain, on_disk, goal)
    yield race(bench, f"`Loader`, {name}, against RAM", n, plain, {"a list": stock(items)}, 1)
    if hasattr(os, "posix_fadvise"):
        peer, whole = (
            fastest_peer(openers, lambda: evict(folder)),
            Anew(lambda: map(Path.read_bytes, cache.glob("*/*"))),
        )
        yield race(bench, f"`Loader`, {name}, cold", n, plain, peer, goal, whole, lambda: (evict(cache), evict(folder)))

    npy = openers[".npy per item"]()
    drain(stock(npy))
    half = cache_of(bench, f"{source.name}-half", source, **{"fields.features.dtype": "float16"})
    mean, std = (torch.tensor(each).float() for each in (dataset.scaler().mean, dataset.scaler().std))
    scaled, halves = FeatureDataset(cache, scale="standard"), torch.utils.data.random_split(dataset, [0.5, 0.5])

    def npy_then(step):
        return stock(Mapped(lambda at: step(npy[at]), n))

    def own_scale(x):
        return (x - x.mean(0)) / x.std(0)

    def doubled(item):
        return {**item, "features": item["features"] * 2}

    def loader(**options):
        return Loader(FeatureDataset(cache, **options), BATCH)

    mixed = Loader(ConcatDataset(halves), max_frames=BATCH * int(dataset.lengths.mean()), weights="label")
    sampled = DataLoader(dataset, batch_sampler=LengthSampler(dataset, BATCH), collate_fn=Collate())
    copies = Mapped(lambda at: items[at].clone(), n)
    floors = {
        "`Loader`, `transform`": stock(Mapped(lambda at: copies[at] * 2, n)),
        "`StreamDataset`": stock(copies),
        "`FeatureDataset[i]`, standard scale": one_by_one(items, lambda x: (x - mean).div_(std)),
    }
    for case, ours, theirs in (
        ("`Loader`, standard scale", loader(scale="standard"), npy_then(lambda x: (x - mean) / std)),
        ("`Loader`, item scale", loader(scale="item"), npy_then(own_scale)),
        ("`Loader`, float16", Loader(FeatureDataset(half), BATCH), None),
        ("`Loader`, `max_frames`, `weights` and `ConcatDataset`", mixed, None),
        ("`Loader`, crop of 20", loader(crop=20), npy_then(lambda x: x[:20])),
        ("`Loader`, `transform`", loader(transform=doubled), npy_then(lambda x: x * 2)),
        ("stock `DataLoader`", sampled, None),
        ("`StreamDataset`", stock(StreamDataset(dataset), collate=Collate()), None),
        ("`FeatureDataset[i]`", one_by_one(dataset), one_by_one(npy)),
        ("`FeatureDataset[i]`, standard scale", one_by_one(scaled), one_by_one(npy, lambda x: (x - mean) / std)),
    ):
        peers = {".npy per item": theirs} if theirs else on_disk
        yield race(bench, f"{case}, {name}", n, ours, peers, 2, floors.get(case))
    shutil.rmtree(folder)


def mapped_windows(dataset, folder, size, stride, horizon):
    """The same windows from a mapped .npy file per series, as a user would write it for data too large for RAM."""
    folder.mkdir(parents=True, exist_ok=True)
    series, ends = [], [0]
    for at, item in enumerate(dataset):
        np.save(folder / f"{at}.npy", item["features"].numpy())
        series.append((item["id"], item["label"], np.load(folder / f"{at}.npy", mmap_mode="r").view(np.ndarray)))
        ends.append(ends[-1] + (len(item["features"]) - size - horizon) // stride + 1)

    def window(index):
        at = bisect.bisect_right(ends, index) - 1
        (name, label, values), start = series[at], (index - ends[at]) * stride
        rows = torch.from_numpy(values[start : start + size + horizon].copy())
        return {"id": name, "features": rows[:size], "future": rows[size:], "label": label, "start": start}

    return Mapped(window, ends[-1])


class WindowCopies(IterableDataset):
    """The least that a stream does: copy windows out of an array in RAM, a thousand at a time, and make their items."""

    def __init__(self, array, count, size, horizon):
        self.windows = np.lib.stride_tricks.sliding_window_view(array, (size + horizon, array.shape[1]))[:, 0]
        self.starts, self.size = np.random.default_rng(0).integers(len(self.windows), size=count), size

    def __iter__(self):
        for starts in np.array_split(self.starts, len(self.starts) // 1000 + 1):
            rows = self.windows[starts]
            parts = (map(torch.from_numpy, part) for part in np.split(rows, [self.size], 1))
            for past, future, start in zip(*parts, starts.tolist()):
                yield {"id": "", "features": past, "future": future, "path": "", "label": 0, "start": start}


def _windows(bench, name, rows, stride, sizes):
    source = corpora.series(bench.work, "csv", 60, rows, 7)
    dataset = FeatureDataset(cache_of(bench, source.name, source))
    cut, array = WindowDataset(dataset, 96, stride, 24), torch.cat([item["features"] for item in dataset])
    n, maps = len(cut), mapped_windows(dataset, bench.work / "stores", 96, stride, 24)
    slices = Mapped(lambda at: (array[stride * at : stride * at + 96], array[stride * at + 96 : stride * at + 120]), n)
    for size in sizes:
        in_ram = {"`DataLoader` over RAM": DataLoader(slices, size, True)}
        on_disk, case = {"mapped .npy": DataLoader(maps, size, True)}, f"{name}, batches of {size}"
        yield race(bench, f"`Loader`, {case}", n, Loader(cut, size), in_ram, 5)
        yield race(
            bench, f"stock `DataLoader`, {case}", n, DataLoader(cut, size, True, collate_fn=Collate()), on_disk, 2
        )
    ours = DataLoader(StreamDataset(cut), size, collate_fn=Collate())
    floor = DataLoader(WindowCopies(array.numpy(), n, 96, 24), size)
    yield race(bench, f"`StreamDataset`, {case}", n, ours, on_disk, 2, floor)
    ours, theirs = map(one_by_one, (cut, maps))
    yield race(bench, f"`WindowDataset[i]`, {name}", len(ours), ours, {"mapped .npy": theirs})
    shutil.rmtree(bench.work / "stores")


def _table_rows(bench, name, texts):
    source = corpora.table(bench.work, "parquet", bench.sized(500_000), texts)
    dataset = FeatureDataset(cache_of(bench, source.name, builds.rows_config(source)))
    n, values = len(dataset), torch.cat([batch["x"] for batch in Loader(dataset, 8192)])
    rows, listed = TensorDataset(values, torch.zeros(n)), dataset.manifest.to_pylist()
    rows = Mapped(lambda at: {"x": values[at], **listed[at]}, n) if texts else rows
    peer = {"`DataLoader` over RAM": DataLoader(rows, 256, True)}
    yield race(bench, f"`Loader`, {name}", n, Loader(dataset, 256), peer, 2)
    yield race(bench, f"stock `DataLoader`, {name}", n, DataLoader(dataset, 256, True, collate_fn=Collate()), peer, 2)


def windows(bench):
    for name, rows, stride, sizes in (
        ("windows over 1.2 M rows", 20_000, 4, (32, 256)),
        ("windows over 24 M rows", 400_000, 80, (128,)),
    ):
        if bench.wants(name):
            yield from _windows(bench, name, bench.sized(rows), stride, sizes)
    for texts in (0, 20):
        if bench.wants(name := f"table rows with {texts} text columns"):
            yield from _table_rows(bench, name, texts)


def plans(bench):
    if bench.wants("plan"):
        lengths = (np.clip(np.random.default_rng(0).lognormal(1.9, 0.6, bench.sized(10**7)), 0.5, 35) * 100).astype(int)
        sampler = LengthSampler(lengths, max_frames=40_000)
        first = best(lambda: next(iter(LengthSampler(lengths, max_frames=40_000))), bench.repeats)
        yield Row("plan for 10 M items", first, "s", goal=3)
        yield Row(
            "plan for each further epoch, all batches listed",
            best(lambda: drain(sampler), bench.repeats),
            "s",
            goal=0.5,
        )


WORKER_MEMORY = """
import sys, psutil, torch, featcache
def private(items):
    return psutil.Process().memory_full_info().uss / 1e6
if __name__ == "__main__":
    dataset = featcache.FeatureDataset(sys.argv[1])
    sampler = featcache.LengthSampler(dataset, 4096)
    print(max(torch.utils.data.DataLoader(dataset, batch_sampler=sampler, num_workers=2, collate_fn=private)))
"""


def worker_memory(cache):
    """The private MB of a DataLoader worker over an epoch. With two workers, mapped files count as shared."""
    return float(run([sys.executable, "-c", WORKER_MEMORY, cache]))
