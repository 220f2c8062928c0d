"""The config that a bare folder stands for."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from featcache.builder.columns import sample_blocks
from featcache.errors import UsageError
from featcache.inputs import decode, tables
from featcache.inputs.channels import LABELS
from featcache.inputs.layout import Dialect


def folder_config(folder: Path, find: Callable[[str], list[str]]) -> dict[str, Any]:
    globs = {"logmel": f"**/*.{{{decode.EXTENSIONS}}}", "series": f"**/*.{{{tables.EXTENSIONS}}}"}
    kind = next((kind for kind, glob in globs.items() if find(glob)), None)
    if kind is None:
        raise UsageError(
            f"{folder} holds no audio, CSV or Parquet files. Check the path and that its disk is mounted; "
            "for other file names, set `items.files` in a config."
        )
    files = find(globs[kind])
    config: dict[str, Any] = {"items": {"files": globs[kind]}, "fields": {"features": {"kind": kind}}}
    if len({file.rpartition("/")[0] for file in files} - {""}) > 1:
        config["items"]["pattern"] = "{label}/*"
        config["labels"] = ["label"]
    elif kind == "series" and (blocks := list(sample_blocks(folder, files, Dialect()).values())):
        for label in LABELS:  # a label inside each file
            constant = [len(block.table[name].unique()) == 1 for block in blocks if (name := block.find(label))]
            if 2 * sum(constant) > len(blocks):
                config["labels"] = [label]
                break
    return config
