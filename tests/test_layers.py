"""What each part of the package may import."""

import ast
import graphlib
import re

import pytest
from helpers import ROOT, python

LAYERS = [
    ["arrow", "errors", "process"],
    ["remote"],
    ["storage"],
    ["audio", "tables", "store"],
    ["features"],
    ["config", "reader"],
    ["extract", "items", "workers"],
    ["builder", "report"],
    ["demo"],
    ["cli"],
    ["__main__"],
]


def imports():
    """What each module imports of featcache, in functions too."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in (ROOT / "featcache").rglob("*.py")
    }
    graph = {module: set() for module in paths if module != "featcache.__init__"}
    for module in graph:
        for node in ast.walk(ast.parse(paths[module].read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("featcache."):
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                graph[module] |= {name if name in paths else node.module for name in names}
    return graph


def test_a_module_imports_only_from_the_layers_below():
    height = {part: at for at, layer in enumerate(LAYERS) for part in layer}
    for module, others in imports().items():
        for own, other in ((module.split(".")[1], each.split(".")[1]) for each in others):
            assert other == own or height[other] < height[own], f"{module} imports {other}"


def test_no_import_doubles_back():
    graph = imports()
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= set(graph)  # a cycle raises


def test_the_architecture_page_names_modules_that_exist():
    names = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs" / "architecture.md").read_text())
    assert len(names) > 20
    assert [name for name in names if not (ROOT / "featcache" / name).exists() and not (ROOT / name).exists()] == []


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        (
            "list(f.Loader(f.FeatureDataset(cache, 'val', scale='standard'), 4))",
            "librosa torchaudio numba joblib typer pandas",
        ),
        (
            "import featcache.cli as c; c.app(['inspect', cache], standalone_mode=False)",
            "torch numba joblib matplotlib pandas pydantic",
        ),
        ("f.Extractor; import featcache.workers.work, featcache.workers.processes", "torch numba librosa pyarrow"),
        ("f.build(cache + '/../clips', 'new', 1, set={'split.fractions': {'a': 0.5, 'b': 0.5}})", "torch pandas"),
    ],
    ids=["reader", "inspect", "worker", "build"],
)
def test_heavy_packages_stay_unimported(speech, code, unwanted):
    loaded = python(f"import sys, featcache as f\ncache = sys.argv[1]\n{code}\nprint(*sys.modules)", speech).split()
    assert not set(unwanted.split()) & set(loaded)
