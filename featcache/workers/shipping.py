"""Send recipes, with any function from a notebook, to the workers."""

import functools
import io
import pickle
from typing import Any

from featcache.errors import UsageError
from featcache.features.base import Recipe

WAY_OUT = (
    'Make it a class that creates that object in `__init__`, or put it in a file and name it as "my_file.py:name".'
)


def pack(recipes: dict[str, Recipe]) -> bytes:
    """A function given as an object travels with its local modules, so workers run the code that was fingerprinted."""
    if not any(recipe.runs_user_code for recipe in recipes.values()):
        return pickle.dumps(recipes)
    import cloudpickle

    from featcache.features.fingerprint import Fingerprint

    class Packer(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, functools._lru_cache_wrapper):  # would be looked up by name in the worker's __main__
                return _cached, (value.__wrapped__, value.cache_parameters())
            return super().reducer_override(value)

    functions = [function for recipe in recipes.values() if callable(function := getattr(recipe, "function", None))]
    modules = {module for function in functions for module in Fingerprint(function).local_modules}
    try:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        Packer(packed := io.BytesIO()).dump(recipes)
        return packed.getvalue()
    except Exception as error:
        raise UsageError(f"The function cannot be sent to the workers ({error}). {WAY_OUT}") from None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def unpack(packed: bytes) -> dict[str, Recipe]:
    try:
        return pickle.loads(packed)
    except Exception as error:
        raise UsageError(f"The function cannot be rebuilt in a worker ({error}). {WAY_OUT}") from None


def _cached(function: Any, parameters: Any) -> Any:
    return functools.lru_cache(**parameters)(function)
