"""Scalers equal those of scikit-learn, and are never fitted on held-out data."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import build
from reader_helpers import SKLEARN, steps_of, subjects
from sklearn.preprocessing import StandardScaler

from featcache import Extractor, FeatureDataset, Loader, UsageError
from featcache.store.files import ShardFiles


@pytest.mark.parametrize("kind", SKLEARN)
def test_scalers_equal_scikit_learn_fitted_on_train(speech, kind):
    fitted = SKLEARN[kind]().fit(torch.cat([item["mel"] for item in FeatureDataset(speech, "train")]).double())
    raw, scaled = FeatureDataset(speech, "val"), FeatureDataset(speech, "val", scale=kind)
    for before, after in zip(raw, scaled):
        np.testing.assert_allclose(after["mel"], fitted.transform(before["mel"].double()), atol=1e-5)
        assert after["wave"].equal(before["wave"])
    torch.testing.assert_close(scaled.scaler("mel").inverse_transform(after["mel"]), before["mel"])
    np.testing.assert_allclose(scaled.scaler().transform(before["mel"].numpy()), after["mel"], atol=1e-5)
    assert FeatureDataset(speech, "val", scale=scaled.scaler())[-1]["mel"].equal(after["mel"])


def test_item_and_group_scaling(speech):
    raw = FeatureDataset(speech)
    np.testing.assert_allclose(
        FeatureDataset(speech, scale="item")[5]["mel"],
        StandardScaler().fit_transform(raw[5]["mel"].double()),
        atol=1e-4,
    )
    grouped, scalers = FeatureDataset(speech, scale="standard", scale_by="speaker"), raw.scalers("speaker")
    for speaker in {item["speaker"] for item in raw}:
        own = torch.cat([item["mel"] for item in raw if item["speaker"] == speaker]).double()
        np.testing.assert_allclose(scalers[speaker].mean, own.mean(0), rtol=1e-6)
        np.testing.assert_allclose(
            torch.cat([item["mel"] for item in grouped if item["speaker"] == speaker]),
            StandardScaler().fit_transform(own),
            atol=1e-4,
        )


def test_without_splits_the_selection_is_fitted_with_no_pass_over_long_items(monkeypatch):
    random = np.random.default_rng(0)
    frames = [pd.DataFrame({"p": random.normal(101325, 0.5, 300), "flat": 0.1, "n": n}).astype("f4") for n in range(4)]
    for n, frame in enumerate(frames):
        frame.astype(float).to_csv(f"{n}.csv", index=False)
    build(
        {
            "items": {"files": "*.csv", "pattern": "{k}.csv"},
            "fields": {"x": "series", "y": {"kind": "series", "columns": "n", "dtype": "int64"}},
        }
    )
    with monkeypatch.context() as patch:
        patch.delattr("featcache.store.cache.Cache.read_values")
        scaler = FeatureDataset("cache", where={"k": [1, 2]}).scaler()
    dataset = FeatureDataset("cache", where={"k": [1, 2]}, scale={"x": scaler, "y": "standard"})
    expected = StandardScaler().fit_transform(pd.concat(frames[1:3])[["p", "flat"]].astype(float))
    np.testing.assert_allclose(torch.cat([item["x"] for item in dataset]), expected, atol=1e-5)
    assert dataset[1]["y"].tolist() == [2] * 300


def test_scalers_by_split(speech):
    dataset = FeatureDataset(speech, fields="mel")
    for split, scaler in dataset.scalers("split").items():
        rows = torch.cat([item["mel"] for item in dataset if item["split"] == split])
        np.testing.assert_allclose(scaler.mean, rows.double().mean(0), rtol=1e-5)
    with pytest.raises(UsageError, match="scaler of its own"):
        Extractor(speech, scale="item").scaler()


def test_the_scaler_of_one_channel(speech):
    scaler, values = FeatureDataset(speech).scaler(), torch.randn(5, 16)
    assert scaler.channel(3).inverse_transform(values[:, 3]).equal(scaler.inverse_transform(values)[:, 3])


@pytest.mark.parametrize("kind", SKLEARN)
@pytest.mark.parametrize("where", [{"subject": "s1"}, np.arange(12) // 4 == 1], ids=["dict", "mask"])
def test_a_part_of_a_cache_without_splits_is_never_fitted_on_itself(where, kind):
    subjects()
    with pytest.raises(UsageError, match=r"folds.*scaler\("):
        FeatureDataset("cache", where=where, scale=kind)
    training = FeatureDataset("cache", where={"subject": ["s0", "s2"]})
    held_out = FeatureDataset("cache", where=where, scale=training.scaler(kind=kind))
    expected = SKLEARN[kind]().fit(steps_of(training)).transform(steps_of(FeatureDataset("cache", where=where)))
    np.testing.assert_allclose(steps_of(held_out), expected, atol=1e-5)
    np.testing.assert_array_equal(held_out.scaler(kind="minmax").min, steps_of(training).min(0))


def test_a_selection_of_everything_is_fitted():
    subjects()
    scaled = FeatureDataset("cache", where={"x_length": slice(1, None)}, scale="standard")
    expected = StandardScaler().fit_transform(steps_of(FeatureDataset("cache")))
    np.testing.assert_allclose(steps_of(scaled), expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore")
def test_without_a_train_split_the_user_names_the_training_data():
    subjects(split={"column": "subject"})
    for options in ({}, {"split": "s1"}):
        with pytest.raises(UsageError, match='named "train"'):
            FeatureDataset("cache", scale="standard", **options)
    with pytest.raises(UsageError, match="part of some groups"):
        FeatureDataset("cache", "s1", scale="standard", scale_by="label")
    training = FeatureDataset("cache", "s0")
    np.testing.assert_allclose(training.scaler().mean, steps_of(training).mean(0), atol=1e-6)


def test_the_scaler_of_a_training_selection_leaves_out_the_rest_of_the_train_split(speech):
    train = FeatureDataset(speech, "train")
    others = {"speaker": sorted(set(train.manifest["speaker"].to_pylist()))[1:]}
    selected = FeatureDataset(speech, "train", where=others)
    np.testing.assert_allclose(selected.scaler().mean, steps_of(selected, "mel").mean(0), rtol=1e-6)
    by_name = FeatureDataset(speech, "train", where=others, scale="standard")
    np.testing.assert_array_equal(by_name.scaler().mean, FeatureDataset(speech, "val").scaler().mean)


def test_without_splits_only_whole_groups_are_fitted():
    subjects()
    with pytest.raises(UsageError, match='part of some groups of "label"'):
        FeatureDataset("cache", where={"subject": "s1"}, scale="standard", scale_by="label")
    scaled = FeatureDataset("cache", where={"subject": "s1"}, scale="standard", scale_by="subject")
    expected = StandardScaler().fit_transform(steps_of(FeatureDataset("cache", where={"subject": "s1"})))
    np.testing.assert_allclose(steps_of(scaled), expected, atol=1e-5)


@pytest.mark.parametrize("kind", SKLEARN)
@pytest.mark.parametrize("scan_bytes", [100, 1 << 22])
@pytest.mark.parametrize("by", ["id", "subject"])
def test_groups_are_fitted_on_their_training_steps(by, scan_bytes, kind, monkeypatch):
    subjects(split={"time": {"train": 0.5, "val": "rest"}})
    monkeypatch.setattr("featcache.reader.group_scalers.SCAN_BYTES", scan_bytes)
    monkeypatch.setattr("featcache.store.cache.SCAN_BYTES", scan_bytes)
    scaled = FeatureDataset("cache", "val", scale=kind, scale_by=by)
    batch = next(iter(Loader(scaled, 12, shuffle=False)))
    for index, raw in enumerate(FeatureDataset("cache", "val")):
        fitted = SKLEARN[kind]().fit(steps_of(FeatureDataset("cache", "train", where={by: raw[by]})))
        np.testing.assert_allclose(scaled[index]["x"], fitted.transform(raw["x"].double()), atol=1e-5)
        assert batch["x"][index, : len(raw["x"])].equal(scaled[index]["x"])


def test_only_the_groups_that_are_read_are_fitted(monkeypatch):
    values = np.random.default_rng(0).normal(size=(20_000, 5)).astype(np.float32)
    build({"items": {"table": pd.DataFrame({"v": list(values)})}, "fields": {"x": "rows"}})
    sizes = []
    read_ranges = ShardFiles.read_ranges

    def counting(files, ranges, out):
        sizes.append(out.nbytes)
        read_ranges(files, ranges, out)

    monkeypatch.setattr(ShardFiles, "read_ranges", counting)
    dataset = FeatureDataset("cache", scale="standard", scale_by="id")
    assert dataset[7]["x"].shape == (5,) and sum(sizes) == 2 * values[7].nbytes
    served = torch.cat([batch["x"] for batch in Loader(dataset, 1000, shuffle=False)])
    np.testing.assert_allclose(served, StandardScaler().fit_transform(values.T.astype(float)).T, atol=1e-5)
    assert len(sizes) < 20


def test_a_scaler_of_the_same_columns_in_another_order_is_refused():
    subjects("first", channels="uv")
    subjects("second", channels="vu")
    with pytest.raises(UsageError, match="in the order u, v"):
        FeatureDataset("second", scale=FeatureDataset("first").scaler())


def test_scaling_in_place_refuses_what_it_would_leave_unscaled():
    subjects()
    with pytest.raises(UsageError, match="contiguous"):
        FeatureDataset("cache").scaler().apply(np.ones((2, 5), np.float32).T)
