"""Load a user's function as its source is now, and tell the user's modules from installed ones."""

import functools
import importlib
import importlib.util
import os
import site
import sys
import sysconfig
import types
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from featcache.errors import UsageError, unknown

FROM_FILE = "featcache_user_"  # begins the name of a module that was run from a path
_first_seen: dict[str, tuple[Any, bytes]] = {}
_imported: dict[str, bytes] = {}  # the source of each local module that a function brought in


class NoBytecode:
    """Python trusts a .pyc by its source's size and whole second, so it would miss a quick edit."""

    def __enter__(self) -> None:
        self._before, sys.dont_write_bytecode = sys.dont_write_bytecode, True

    def __exit__(self, *_: object) -> None:
        sys.dont_write_bytecode = self._before


@contextmanager
def importing() -> Iterator[None]:
    """Note the local modules that are imported inside, to tell later whether they were edited."""
    before = set(sys.modules)
    try:
        with NoBytecode():
            yield
    finally:
        new = {name: sys.modules[name] for name in sys.modules.keys() - before}
        _imported.update({name: source_of(module) for name, module in new.items() if is_local(file_of(module))})


def load(spec: str, base: Path) -> Any:
    """The object named by `file.py:name` or `module:name`, as its source is now."""
    place, _, name = spec.rpartition(":")
    if not place or not name:
        raise UsageError(f'`function` is "{spec}"; expected "my_file.py:name" or "module:name".')
    path = base / place
    folder = str(path.parent if place.endswith(".py") else base)
    if sys.path[:1] != [folder]:
        sys.path[:] = [folder, *(entry for entry in sys.path if entry != folder)]
    _forget_stale_modules(Path(folder))
    if not place.endswith(".py"):
        module = importlib.import_module(place)
    elif not path.is_file():
        raise UsageError(f"`function` names {path}, which does not exist. Paths are relative to the config.")
    else:
        module = types.ModuleType(FROM_FILE + path.stem)
        module.__file__, sys.modules[module.__name__] = str(path), module
        exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    if not hasattr(module, name.split(".")[0]):
        raise unknown(f"name in {place}", name, [key for key, value in vars(module).items() if callable(value)])
    return functools.reduce(getattr, name.split("."), module)


def _forget_stale_modules(folder: Path) -> None:
    """In a long-lived process, drop the user's modules once one is edited, or shadowed by a file in `folder`."""
    import psutil

    importlib.invalidate_caches()
    own = {
        name: Path(file)
        for name, module in list(sys.modules.items())
        if (file := file_of(module)) and is_local(file) and name != "__main__" and not name.startswith(FROM_FILE)
        if name in _imported or file.startswith(f"{folder}{os.sep}")
    }
    started = psutil.Process().create_time()
    for name, path in own.items():
        beside = [folder / f"{name.split('.')[0]}{ending}" for ending in (".py", "")]
        shadowed = any(map(Path.exists, beside)) and not path.is_relative_to(folder)
        if name in _imported:
            edited = source_of(sys.modules[name]) != _imported[name]
        else:  # the user imported it, at some time since the process began
            edited = path.exists() and path.stat().st_mtime > started
        if shadowed or edited:
            for stale in own:
                del sys.modules[stale]
            return


def warn_if_edited(module: types.ModuleType) -> None:
    """A function given as an object runs its modules as they were imported, not as they are on disk."""
    now = source_of(module)
    spec, then = _first_seen.get(module.__name__, (None, now))
    if spec is not module.__spec__:  # imported anew, or reloaded
        _first_seen[module.__name__] = module.__spec__, now
    elif then != now:
        warnings.warn(f"{file_of(module)} was edited after it was imported. Reload it to use the edit.", stacklevel=1)


def file_of(module: Any) -> str:
    return (vars(module).get("__file__") if isinstance(module, types.ModuleType) else None) or ""


def source_of(module: Any) -> bytes:
    with suppress(OSError):
        return Path(file_of(module)).read_bytes()
    return b""


@functools.cache
def _installed_folders() -> tuple[str, ...]:
    folders = [*site.getsitepackages(), site.getusersitepackages(), str(Path(__file__).parents[1])]
    folders += [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    return tuple(folder + os.sep for folder in folders)


def is_local(file: str) -> bool:
    return file.endswith(".py") and not file.startswith(_installed_folders()) and "site-packages" not in file


@functools.cache
def _providers() -> Any:
    from importlib import metadata

    return metadata.packages_distributions()


def version(package: str) -> str | None:
    """An installed package's version, without importing it."""
    from importlib import metadata

    with suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    return next((metadata.version(name) for name in _providers().get(package, [])), None)
