"""The manual, the help and the docstrings say what is so, and their code runs."""

import doctest
import inspect
import json
import re
import shlex

import jsonschema
import pytest
import torch
import yaml
from helpers import ROOT, build, cli, python, write

import featcache
from featcache import config, demo
from featcache.features import KINDS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
REFERENCE = [page for page in PAGES if page.parent.name != "jobs"]  # test_job_pages.py runs the others.


def test_help_and_version():
    assert cli("--version").stdout == f"featcache {featcache.__version__}\n"
    assert all(
        "Example" in cli(*command, "--help").stdout for command in ([], ["build"], ["inspect"], ["prune"], ["demo"])
    )


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def test_configs_are_valid_and_fit_the_schema():
    schema = json.loads((ROOT / "configs" / "featcache.schema.json").read_text())
    assert schema == json.loads(cli("schema").stdout), "run: featcache schema > configs/featcache.schema.json"
    texts = [path.read_text() for path in (ROOT / "configs").glob("*.yaml")] + [
        text for page in PAGES for text in blocks(page, "yaml")
    ]
    for text in texts:
        assert config.parse(config.read_yaml(write("config.yaml", text)), "config").fields
        as_an_editor_sees_it = json.loads(json.dumps(yaml.safe_load(text), default=str))  # A date is text there.
        jsonschema.validate(as_an_editor_sees_it, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"items": {"files": "a"}, "fields": {"x": {"kind": "logmel", "n_mel": 3}}}, schema)


def test_every_setting_is_documented():
    page = "".join(page.read_text() for page in PAGES)
    keys = {
        key for model in (config.Config, config.Items, config.Split, *KINDS.values()) for key in model.__struct_fields__
    }
    assert [key for key in {*keys, *KINDS} - set(config.INTERNAL) if f"`{key}`" not in page] == []


@pytest.mark.parametrize("page", [page for page in REFERENCE if blocks(page, "python")], ids=lambda page: page.name)
def test_the_code_in_the_docs_runs(page, tmp_path):
    demo.make_sounds(tmp_path / "recordings", each=8)
    demo.make_sensors(tmp_path / "sensors", each=3)
    write("config.yaml", demo.CONFIG.format(name="recordings", extension="wav", kind="logmel"))
    assert cli("build", "config.yaml", "-o", "cache").exit_code == 0
    for line in "".join(blocks(page, "sh")).splitlines():
        if line.startswith("featcache ") and "--scheduler" not in line:
            assert cli(*shlex.split(line, comments=True)[1:]).exit_code == 0, line
    assert cli("build", "config.yaml", "-o", "cache").exit_code == 0
    # There is no SLURM here, so a local cluster stands in for it.
    slurm = """
import sys, types, distributed
def cluster(**_):
    loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    made = distributed.LocalCluster(n_workers=1, processes=False, **loopback)
    scale = made.scale
    made.scale = lambda workers=1, jobs=None: scale(workers)  # A cluster that closes scales itself to 0 first.
    return made
sys.modules["dask_jobqueue"] = types.SimpleNamespace(SLURMCluster=cluster)
"""
    code = "\n".join(blocks(page, "python"))
    assert python(slurm * ("SLURM" in code) + code + "print('ran')").endswith("ran\n")


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def public_members(name):
    """A public function, or a public class with its public methods and properties."""
    public = getattr(featcache, name)
    yield name, public
    for base in public.__mro__ if isinstance(public, type) else ():
        for key, member in vars(base).items() if base.__module__.startswith("featcache") else ():
            if not key.startswith("_") and (inspect.isfunction(member) or isinstance(member, property)):
                yield f"{name}.{key}", member


@pytest.fixture(scope="module")
def example_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    demo.make_sounds(folder / "recordings", each=8)
    demo.make_sensors(folder / "sensors", each=3)
    build(folder / "recordings", folder / "cache", set=["split.fractions={train: 0.75, val: 0.25}"])
    build(folder / "sensors", folder / "sensor-cache")
    return folder


@pytest.mark.parametrize("name", featcache.__all__)
def test_every_public_name_has_a_docstring_whose_examples_run(name, example_folder, monkeypatch):
    monkeypatch.chdir(example_folder)
    assert ">>>" in getattr(featcache, name).__doc__
    names = {"torch": torch, "featcache": featcache} | {key: getattr(featcache, key) for key in featcache.__all__}
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for title, member in public_members(name):
        assert member.__doc__, f"{title} has no docstring"
        example = doctest.DocTestParser().get_doctest(member.__doc__, dict(names), title, None, None)
        assert not runner.run(example).failed
