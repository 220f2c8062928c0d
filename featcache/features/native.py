"""Compile the kernel once per machine, and load its machine code without numba.

Importing numba and loading from its own cache costs each worker most of a second, which is half of a typical build.
Loading an object file through llvmlite takes a twentieth of that.
"""

import ctypes
import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import xxhash
from platformdirs import user_cache_path

SYMBOL = "featcache_spectrum"
# The arguments of `kernel.spectrum`: F points to floats, I to integers; i is an integer, f a float.
ARGUMENTS = "FiFFFiiFfiIFIiFiiiIFf"


@cache
def kernel(portable: bool = False) -> Callable[..., None]:
    """`kernel.spectrum` as a C function. With `portable`, it uses only what every CPU of this family has."""
    import llvmlite
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple = llvm.get_process_triple()
    cpu, features = "", ""
    if not portable:
        with suppress(RuntimeError):  # LLVM cannot name the features of every CPU
            cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=3, jit=True)

    sources = b"".join(Path(__file__).with_name(f"{name}.py").read_bytes() for name in ("kernel", "lanes", "native"))
    name = xxhash.xxh3_64_hexdigest(sources + f"{triple} {cpu} {features} {llvmlite.__version__}".encode())
    code = _cached(
        user_cache_path("featcache") / f"kernel-{name}.bin", lambda: machine.emit_object(compile_for(machine))
    )

    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    kinds = {"F": ctypes.c_void_p, "I": ctypes.c_void_p, "i": ctypes.c_int64, "f": ctypes.c_float}
    function: Any = ctypes.CFUNCTYPE(None, *(kinds[kind] for kind in ARGUMENTS))(engine.get_function_address(SYMBOL))
    function.engine = engine  # owns the code
    return function


def _cached(path: Path, make: Callable[[], bytes]) -> bytes:
    """The code in `path` if its checksum holds; else new code, saved where the folder can be written."""
    with suppress(OSError):
        saved = path.read_bytes()
        if saved[:16] == xxhash.xxh3_128_digest(saved[16:]):
            return saved[16:]
    code = make()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        part = path.with_suffix(f".{uuid.uuid4().hex}")
        part.write_bytes(xxhash.xxh3_128_digest(code) + code)
        os.replace(part, path)
    return code


def compile_for(machine: Any) -> Any:
    """The kernel as an LLVM module that calls nothing of numba's or Python's."""
    import llvmlite.binding as llvm
    from numba import cfunc, types

    from featcache.features.kernel import spectrum

    kinds = {"F": types.CPointer(types.float32), "I": types.CPointer(types.int64), "i": types.int64, "f": types.float32}
    compiled = cfunc(types.void(*(kinds[kind] for kind in ARGUMENTS)), error_model="numpy", _nrt=False)(spectrum)
    module = llvm.parse_assembly(compiled.inspect_llvm())
    module.get_function(compiled.native_name).name = SYMBOL
    # Once the kernel is private to its C wrapper, LLVM sees that it cannot fail and drops the wrapper's error path.
    for function in module.functions:
        if not function.is_declaration and function.name != SYMBOL:
            function.linkage = "internal"
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(module, passes)
    return module
