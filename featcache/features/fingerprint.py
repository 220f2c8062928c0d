"""Fingerprint everything that decides what a user's function returns."""

import copyreg
import dis
import functools
import importlib.util
import sys
import types
from collections.abc import Iterator, Mapping, MappingView
from contextlib import suppress
from typing import Any

import numpy as np
import xxhash

from featcache.features import usercode
from featcache.features.usercode import FROM_FILE, file_of, is_local, source_of

_BOOKKEEPING = ("__dict__", "__weakref__", "__doc__", "__module__", "__firstlineno__", "__slotnames__", "_abc_impl")
_DYNAMIC = {"globals", "eval", "exec", "environ", "getenv", "import_module", "__import__"}


class Fingerprint:
    """Hashes a callable with all that it reaches: helpers, constants, captured values and local modules.

    Comments, line numbers and unrelated functions in the same file do not count. Installed packages count by version.
    """

    def __init__(self, function: Any) -> None:
        self.packages: set[str] = set()
        self.local_modules: list[types.ModuleType] = []
        self._hash = xxhash.xxh3_128()
        self._seen: dict[int, tuple[int, Any]] = {}
        self._home = getattr(function, "__module__", None)
        self._blind = False  # whether it reaches something that cannot be followed
        self._add(function)
        if self._blind:  # then any edit of its file counts
            self._note(source_of(sys.modules.get(self._home or "")))
        self.digest = self._hash.hexdigest()

    def _note(self, *parts: object) -> None:
        self._hash.update(repr(parts).encode())

    def _add(self, value: Any) -> None:
        if value is None or value is ... or type(value) in (bool, int, float, complex, str, bytes):
            self._note(value)
        elif type(value) in (tuple, frozenset, set):
            self._note(type(value).__name__, len(value))
            for member in value if type(value) is tuple else sorted(value, key=repr):
                self._add(member)
        elif id(value) in self._seen:
            self._note("again", self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            self._add_object(value)

    def _add_object(self, value: Any) -> None:
        torch = sys.modules.get("torch")
        if type(value) in (list, dict) or isinstance(value, types.MappingProxyType | MappingView):
            self._add((type(value).__name__, *(value.items() if isinstance(value, Mapping) else value)))
        elif isinstance(value, types.ModuleType):
            self._note(value.__name__)
            if self._is_users(value.__name__, value):
                self._add(tuple(item for item in vars(value).items() if not item[0].startswith("__")))
        elif isinstance(value, types.FunctionType):
            self._add_function(value)
        elif isinstance(value, type):
            if self._is_users(value.__module__):
                self._add((value.__bases__, *(item for item in vars(value).items() if item[0] not in _BOOKKEEPING)))
            else:
                self._note(value.__module__, value.__qualname__)
        elif isinstance(value, np.ndarray) and value.dtype != object:
            self._note(value.dtype, value.shape, xxhash.xxh3_128_digest(value.tobytes()))
        elif torch and isinstance(value, torch.Tensor):
            held = value.new_empty(0, device="cpu") if value.is_meta else value.detach().cpu().to_dense()
            held = held.dequantize() if held.is_quantized else held
            flat = torch.empty(held.numel(), dtype=held.dtype, device="cpu").copy_(held.reshape(-1))
            self._add((str(value.dtype), tuple(value.shape), flat.view(torch.uint8).numpy()))
        elif isinstance(value, property | functools.cached_property):
            self._add(value.fget if isinstance(value, property) else value.func)
        elif torch and isinstance(value, torch.jit.ScriptModule):
            self._add((getattr(value, "code", ""), dict(value.state_dict())))
        elif isinstance(value, classmethod | staticmethod | functools._lru_cache_wrapper):
            self._add(value.__wrapped__)
        else:
            state = _state(value)
            self._blind |= state is None
            self._add((type(value), state))

    def _add_function(self, function: types.FunctionType) -> None:
        cells = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # not yet assigned
                cells.append(cell.cell_contents)
        if self._is_users(function.__globals__.get("__name__", "__main__")):
            self._add((function.__defaults__, function.__kwdefaults__, vars(function), *cells))
            self._add_code(function.__code__, function.__globals__, function.__doc__)
        else:  # a library's function, or its decorator around the user's
            self._note(function.__module__, function.__qualname__)
            self._add(
                (*(cell for cell in cells if isinstance(cell, types.FunctionType)), vars(function).get("registry"))
            )

    def _add_code(self, code: types.CodeType, scope: dict[str, Any], docstring: str | None) -> None:
        self._note(code.co_code, code.co_names, code.co_varnames, code.co_argcount, code.co_exceptiontable)
        for at, constant in enumerate(code.co_consts):
            if isinstance(constant, types.CodeType):
                self._add_code(constant, scope, None)
            elif at or constant != docstring:
                self._add(constant)
        self._blind |= not _DYNAMIC.isdisjoint(code.co_names)
        for constant in code.co_consts if {"import_module", "__import__"} & {*code.co_names} else ():
            if isinstance(constant, str) and constant.replace(".", "_").isidentifier():
                self._add_import(constant, scope, ("*",), 0)
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for at, step in enumerate(steps):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in scope and step.argval[:2] != "__":
                self._add(scope[step.argval])
            elif step.opname == "IMPORT_NAME":
                self._add_import(step.argval, scope, steps[at - 1].argval or (), steps[at - 2].argval)

    def _add_import(self, name: str, scope: dict[str, Any], members: tuple[str, ...], level: int) -> None:
        """An import inside a function. A library stays unimported, so that it costs the parent nothing."""
        with suppress(ImportError, ValueError):
            spec = None if level else importlib.util.find_spec(name.split(".")[0])
            if level or (spec and is_local(spec.origin or f"{next(iter(spec.submodule_search_locations or ['']))}.py")):
                self._add(__import__(name, scope, None, members, level))
            elif spec:
                self.packages.add(spec.name)

    def _is_users(self, name: str, module: Any = None) -> bool:
        """Whether a module is the user's own. Notes its source if so, and its package if not."""
        module = module or sys.modules.get(name)
        file = file_of(module) or f"{next(iter(getattr(module, '__path__', None) or ['']))}.py"
        if name == "__main__" or module is None or name.startswith(FROM_FILE):
            return True
        if file == ".py" or not is_local(file):
            self.packages.add(name.split(".")[0])
            return False
        if module not in self.local_modules:
            self.local_modules.append(module)
            usercode.warn_if_edited(module)
            if name != self._home:
                self._note(source_of(module))
        return True

    def versions(self) -> dict[str, str]:
        libraries = self.packages - set(sys.stdlib_module_names) - {"featcache"}
        return {name: found for name in sorted(libraries) if (found := usercode.version(name))}


def _state(value: Any) -> Any:
    """What pickle would save of an object. Locks, open files and the like have nothing that could be compared."""
    try:
        reducer = copyreg.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:
        return None
    if isinstance(reduced, str):
        return None if isinstance(value, np.ufunc) and "vectorized" in reduced else reduced
    return tuple(tuple(part) if isinstance(part, Iterator) else part for part in reduced)
