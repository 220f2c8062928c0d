"""The kinds of field. A recipe class becomes a kind by having a tag."""

from collections.abc import Iterator

from featcache.features import custom, spectral, tabular, waveform  # noqa: F401
from featcache.features.base import Recipe


def _descendants(parent: type[Recipe]) -> Iterator[type[Recipe]]:
    for child in parent.__subclasses__():
        yield child
        yield from _descendants(child)


# msgspec tags the base classes too, with their own names.
KINDS = {tag: kind for kind in _descendants(Recipe) if (tag := str(kind.__struct_config__.tag)) != kind.__name__}
