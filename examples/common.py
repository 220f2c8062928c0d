"""What the examples share: a temporary folder that holds the example's config."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def workspace(config: str) -> Iterator[Path]:
    """A folder with `configs/<config>.yaml` in it as `config.yaml`, since paths are relative to the config."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        shutil.copy(Path(__file__).parents[1] / "configs" / f"{config}.yaml", Path(folder) / "config.yaml")
        yield Path(folder)
