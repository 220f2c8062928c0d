"""Compile the kernel once per machine, and load its machine code without numba.

Importing numba and loading from its own cache would cost each worker most of a second, which is half of a typical
build. Loading an object file through llvmlite takes a twentieth of that.
"""

import ctypes
import os
import platform
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import xxhash

from featcache.errors import FeatcacheError
from featcache.features.kernel.interface import FUNCTIONS, SYMBOL_PREFIX, CType

if TYPE_CHECKING:
    from llvmlite.binding import ExecutionEngine, TargetMachine

CHECKSUM_BYTES = 16  # A saved kernel begins with a hash of the rest, because damaged machine code would crash.

_loading = threading.Lock()
_engines: list["ExecutionEngine"] = []  # An engine owns the code that it loaded, so it must outlive every call.


def prepare() -> None:
    """Compile the kernel if it was never compiled here, so that each worker need not."""
    with suppress(OSError):
        if any(_folder().glob("*.bin")):
            return
    load()


@cache
def function(name: str) -> Callable[..., None]:
    """Return one of `interface.FUNCTIONS` as a C function, which takes addresses for its pointers."""
    argument_types = map(_ctypes_type, FUNCTIONS[name].values())
    return ctypes.CFUNCTYPE(None, *argument_types)(load()[name])


def for_c(argument: object, c_type: CType) -> object:
    """Convert an argument once, instead of in every call. An array becomes its address, so it must be kept."""
    return _ctypes_type(c_type)(argument.ctypes.data if isinstance(argument, np.ndarray) else argument)


def _ctypes_type(c_type: CType) -> type:
    return ctypes.c_void_p if c_type.is_pointer else np.ctypeslib.as_ctypes_type(c_type.dtype)


@cache
def load() -> dict[str, int]:
    """Return the address of each native function."""
    try:
        with _loading:
            return _load_machine_code()
    except MemoryError:
        raise
    except Exception as error:  # numba and llvmlite have many types of error, and none tells a user what to do.
        raise FeatcacheError(_explanation(error)) from error


def _load_machine_code() -> dict[str, int]:
    """Load the kernel, which is compiled first unless it was saved for this kind of CPU."""
    import llvmlite
    import llvmlite.binding as llvm

    from featcache.features.kernel.target import chosen_target

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.check_jit_execution()  # A system that forbids executable memory then gives an error instead of a crash.
    target = chosen_target()
    machine = target.machine()

    file_name = xxhash.xxh3_64_hexdigest(f"{target} {llvmlite.__version__}".encode()) + ".bin"
    code = _saved_or_compiled(_folder() / file_name, machine)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _engines.append(engine)
    addresses = {name: engine.get_function_address(SYMBOL_PREFIX + name.partition(".")[2]) for name in FUNCTIONS}
    if not all(addresses.values()):
        raise RuntimeError("LLVM does not find all functions in the compiled code")
    return addresses


def _folder() -> Path:
    """Return the folder for this version of the kernel. It has a file for each kind of CPU."""
    from platformdirs import user_cache_path

    sources = sorted(Path(__file__).parent.glob("*.py"))
    version = xxhash.xxh3_64_hexdigest(b"".join(source.read_bytes() for source in sources))
    return user_cache_path("featcache") / f"spectrum-{version}"


def _saved_or_compiled(path: Path, machine: "TargetMachine") -> bytes:
    """Return the code in `path` if its checksum holds. Else compile it, and save it if the folder can be written."""
    with suppress(OSError):
        saved = path.read_bytes()
        code = saved[CHECKSUM_BYTES:]
        if saved[:CHECKSUM_BYTES] == xxhash.xxh3_128_digest(code):
            return code

    from featcache.features.kernel.compiler import compile_kernel

    code = machine.emit_object(compile_kernel(machine))
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(f".{uuid.uuid4().hex}")
        unfinished.write_bytes(xxhash.xxh3_128_digest(code) + code)
        os.replace(unfinished, path)
    return code


def _explanation(error: Exception) -> str:
    from featcache.features.usercode.loading import version

    versions = ", ".join(f"{name} {version(name) or 'missing'}" for name in ("numba", "llvmlite", "numpy"))
    cause = " ".join(str(error).splitlines()[:2])  # numba follows the cause with pages of detail.
    return (
        f"The kernel that computes spectra cannot be compiled or loaded ({type(error).__name__}: {cause}). "
        f"This is {platform.machine()} with {versions}. Install versions that fit each other, as with "
        "`pip install --upgrade numba`, and unset FEATCACHE_CPU and any NUMBA_ variables. "
        "`kind: waveform` needs no kernel."
    )
