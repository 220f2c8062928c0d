"""Compiling, saving and loading the kernel. These tests guard what it assumes of numba and llvmlite."""

import json
import os
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest
from helpers import assert_same, build, process, sound, write

from featcache import FeatureDataset
from featcache.features.kernel.blocks import as_halves, summarise
from featcache.features.kernel.compiler import compile_kernel
from featcache.features.kernel.spectrum import Mirror, Spectrum
from featcache.features.kernel.target import Target, chosen_target
from featcache.store.moments import SQUARES

BUILD_WITH_16_LANES = """
from featcache.features.kernel.target import Target
Target.lanes = 16
import featcache
from featcache.features.kernel.lanes import LANES
assert LANES == 16
featcache.build("config.yaml", "wide", jobs=1)
"""

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME moves the saved kernel only on Linux")


@pytest.mark.parametrize("cpu", ["baseline", "avx2"])
def test_the_kernel_gives_the_same_on_a_lesser_cpu(cpu):
    if cpu == "avx2" and "+avx2" not in chosen_target().features:
        pytest.skip("this CPU lacks AVX2")
    write("clips/a.wav", sound(2))
    fields = {f"by_{n_fft}": {"kind": "logmel", "n_fft": n_fft, "n_mels": 37} for n_fft in (400, 480, 551)}
    fields["halves"] = {"kind": "kaldi_fbank", "dtype": "float16"}
    config = write("config.yaml", json.dumps({"items": {"files": "clips/*"}, "fields": fields}))
    build(config, "here")
    assert process("build", config, "-o", "lesser", env=os.environ | {"FEATCACHE_CPU": cpu}).returncode == 0
    here, lesser = FeatureDataset("here"), FeatureDataset("lesser")
    assert_same(here, lesser, rtol=1e-3, atol=1e-4)
    for field in fields:
        np.testing.assert_allclose(lesser.scaler(field=field).std, here.scaler(field=field).std, rtol=1e-3)


@on_linux
def test_the_code_for_avx512_gives_the_same():
    """Its 16 lanes are compiled for this CPU, which may take several registers for each vector."""
    write("clips/a.wav", sound(2))
    fields = {f"by_{n_fft}": {"kind": "logmel", "n_fft": n_fft, "n_mels": 37} for n_fft in (400, 480, 551)}
    fields["bins"] = {"kind": "spectrogram", "win_length": 300, "power": 1}
    fields["halves"] = {"kind": "kaldi_fbank", "dtype": "float16"}
    fields["bytes"] = {"kind": "logmel", "n_mels": 21, "dtype": "q8"}
    config = write("config.yaml", json.dumps({"items": {"files": "clips/*"}, "fields": fields}))
    build(config, "here")
    environment = os.environ | {"XDG_CACHE_HOME": os.path.abspath("kernels")}
    subprocess.run([sys.executable, "-c", BUILD_WITH_16_LANES], env=environment, check=True)
    here, wide = FeatureDataset("here"), FeatureDataset("wide")
    for field in fields:
        tolerance = {"halves": 0.02, "bytes": 0.1}.get(field, 1e-3)  # A value may be rounded the other way.
        np.testing.assert_allclose(wide[0][field], here[0][field], atol=tolerance)
        np.testing.assert_allclose(wide.scaler(field=field).std, here.scaler(field=field).std, rtol=1e-3)


def test_the_logarithm_is_exact_over_all_magnitudes():
    samples = np.geomspace(1e-18, 1e18, 100_000, dtype=np.float32)
    spectrum = Spectrum(np.ones(1), 2, 1, np.array([[1.0, 0.0]]), floor=1e-37, log_factor=1)
    found = np.concatenate(list(spectrum(samples, 0, len(samples))))[:, 0]
    np.testing.assert_allclose(found, np.log((samples**2).astype(float)), rtol=2e-7, atol=2e-7)
    assert np.isnan(next(spectrum(np.float32([1e30, np.nan]), 0, 2))).all()


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("shape", [(1, 1), (129, 13), (700, 80), (300, 2, 201)])
def test_native_moments_equal_numpys(shape, dtype):
    block = np.random.default_rng(0).normal(1000, 3, shape).astype(dtype)
    exact = block.reshape(len(block), -1).astype(float)
    expected = [
        np.full(exact.shape[1], len(exact)),
        exact.mean(0),
        exact.var(0) * len(exact),
        exact.min(0),
        exact.max(0),
    ]
    np.testing.assert_allclose(summarise(block), expected, rtol=1e-5)


def test_moments_of_huge_values_do_not_overflow():
    assert summarise(np.float32([[1e30], [-1e30]]))[SQUARES] == pytest.approx(2e60)


def test_halves_are_rounded_as_numpy_rounds_them():
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[1:] + halves[:-1]) / 2
    values = np.concatenate([halves, ties, np.nextafter(ties, np.float32(0)), np.nextafter(ties, np.float32(1e5))])
    for signed in (values, -values):
        np.testing.assert_array_equal(as_halves(signed), signed.astype(np.float16))
    assert as_halves(np.float32([1, 7e4])) is None
    assert as_halves(np.float32([1, np.nan])) is None


def test_the_kernel_needs_nothing_of_numba_and_compiles_for_other_systems():
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    module = compile_kernel(Target(llvm.get_process_triple()).machine())
    needed = [function.name for function in module.functions if function.is_declaration]
    assert [name for name in needed if not name.startswith("llvm.")] == []

    for triple in ("aarch64-unknown-linux-gnu", "arm64-apple-darwin", "x86_64-pc-windows-msvc"):
        machine = Target(triple).machine()
        foreign = module.clone()
        foreign.triple, foreign.data_layout = triple, str(machine.target_data)
        assert b"featcache_filtered_power" in machine.emit_object(foreign)


def build_with_kernels_in(folder, cache, **variables):
    write("clips/a.wav", sound())
    environment = os.environ | {"XDG_CACHE_HOME": os.path.abspath(folder)} | variables
    return process("build", "clips", "-o", cache, env=environment)


@on_linux
def test_the_kernel_compiles_without_jit_and_again_once_it_is_damaged():
    first = build_with_kernels_in("kernels", "first", NUMBA_DISABLE_JIT="1")
    assert first.returncode == 0, first.stderr
    (saved,) = Path("kernels").rglob("*.bin")
    damaged = saved.read_bytes()[:-100]
    saved.write_bytes(damaged)
    assert build_with_kernels_in("kernels", "second").returncode == 0
    assert saved.read_bytes() != damaged
    assert FeatureDataset("first")[0]["features"].equal(FeatureDataset("second")[0]["features"])


@on_linux
def test_a_build_works_where_the_kernel_cannot_be_saved():
    write("a-file", "")
    assert build_with_kernels_in("a-file/kernels", "cache").returncode == 0


@on_linux
@pytest.mark.parametrize("library", ["numba", "llvmlite"])
def test_a_kernel_that_cannot_be_compiled_or_loaded_gives_one_message(library):
    # `python -m` looks in the working folder first, so this hides the installed library.
    write(f"{library}/__init__.py", "raise ImportError('needs NumPy 1.0 or less')")
    done = build_with_kernels_in("kernels", "cache")
    assert done.returncode == 1
    assert done.stderr.count("cannot be compiled or loaded (ImportError: needs NumPy 1.0 or less)") == 1
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("seed", range(20))
def test_reflections_equal_numpys_padding(seed):
    random = np.random.default_rng(seed)
    signal = random.normal(size=random.choice([1, 2, 3, 17, 300])).astype(np.float32)
    mirror = Mirror(len(signal) + random.choice([0, 40]), repeats_ends=seed % 2 == 0)
    filled = np.pad(signal, (0, mirror.length - len(signal)))
    padded = np.pad(filled, 100, "symmetric" if mirror.repeats_ends else "reflect")
    spectrum = Spectrum(np.ones(16), 16, 5, None)
    frames = (len(padded) - 16) // 5 + 1
    (reflected,) = spectrum(signal, -100, frames, mirror)
    (expected,) = spectrum(padded, 0, frames)
    assert np.array_equal(reflected, expected)
