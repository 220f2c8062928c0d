"""The config that a bare folder stands for."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from featcache.builder.columns import sample_blocks
from featcache.builder.splits import USUAL
from featcache.errors import UsageError
from featcache.inputs import decode, tables
from featcache.inputs.channels import LABELS
from featcache.inputs.layout import Dialect
from featcache.inputs.series import constants_of
from featcache.store.description import TRAIN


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
    folders = {tuple(folder.split("/")) for folder in {file.rpartition("/")[0] for file in files} if folder}
    tops, depths, pattern = {folder[0].lower() for folder in folders}, set(map(len, folders)), "*"
    if (
        len(tops) > 1 and TRAIN in tops and tops <= set(USUAL) and depths in ({1}, {2})
    ):  # train/ and test/ are no classes
        pattern = "{split}/*" if depths == {1} else "{split}/{label}/*"
    elif len(folders) > 1:
        pattern = "{label}/*"
    config["items"] |= {"pattern": pattern} if pattern != "*" else {}
    if "{label}" in pattern:
        config["labels"] = ["label"]
    elif kind == "series" and (blocks := list(sample_blocks(folder, files, Dialect()).values())):
        for label in LABELS:  # a label inside each file
            constant = [bool(constants_of(block, [name])) for block in blocks if (name := block.find(label))]
            if 2 * sum(constant) > len(blocks):
                config["labels"] = [label]
                break
    return config
