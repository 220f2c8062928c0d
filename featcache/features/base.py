"""What all kinds of field share: the recipe, which holds a kind's settings and computation, and its input."""

from collections.abc import Callable, Iterator
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Protocol, Self

import msgspec
import numpy as np
import xxhash
from msgspec import Meta
from msgspec.structs import replace

from featcache.audio.blocks import MAX_RATE, MIN_RATE
from featcache.audio.recording import Facts, Segment, Signal
from featcache.errors import DataError, UsageError
from featcache.features.audio_steps import AudioSteps
from featcache.features.essentials import hashed_settings, is_beyond_first_release
from featcache.storage import Source
from featcache.store import moments, q8

if TYPE_CHECKING:
    from featcache.features.fitting import Training
    from featcache.tables.block import Block
    from featcache.tables.rows import StoredRows

Dtype = Literal["float16", "float32", "float64", "uint8", "int8", "int16", "int32", "int64", "q8"]
Rate = Annotated[int, Meta(ge=MIN_RATE, le=MAX_RATE)]
Channel = Annotated[int, Meta(ge=0)] | str  # A number, `ALL_CHANNELS`, or the name of the column that holds a number.
ALL_CHANNELS = "all"
Positive = Annotated[float, Meta(gt=0)]
SegmentTime = str | float | None  # A number of seconds, or the name of the column that holds them.
SEGMENT_SETTINGS = ("start", "end", "duration")


class InputKind(Enum):
    """What a recipe is computed from."""

    AUDIO = "audio"  # A recording, or a segment of one.
    SERIES = "series"  # A table file that holds one item.
    PATH = "path"  # Any file, which the user's function opens itself.
    ROW = "row"  # One row of the item table, as a dict.
    ROWS = "rows"  # Many rows of the item table at once.
    LATE = "late"  # What the build works out for each item once the other fields are stored and the splits dealt.

    @property
    def is_file(self) -> bool:
        """Whether each item has a source file."""
        return self in (InputKind.AUDIO, InputKind.SERIES, InputKind.PATH)


class Sound(Protocol):
    """A `Recording`, as it is or after the steps under `audio`."""

    def samples(self, rate: int, channel: int | None, segment: Segment | None) -> tuple[Signal, Facts]:
        """Give the samples of one channel, or of the mean of all, and facts about them."""


class Input(msgspec.Struct, gc=False):
    """What one field of one item is computed from."""

    name: str  # What messages call the item.
    source: Source | None = None
    recording: Sound | None = None
    segment: Segment | None = None
    given: Any = None  # A table row, or a series that is already in memory.
    facts: dict[str, Any] = {}  # What the computation learns about the item. It is stored with the values.
    channel: int | None = None  # What the item has in the column that the recipe's `channel` names.
    shared: dict[object, Any] = {}  # One dict for all the requests of a job, for what several of them need.
    scratch: Path | None = None  # The folder for whatever is too large for memory.

    @property
    def is_decoded(self) -> bool:
        """Whether `audio` has been called."""
        return "source_rate" in self.facts

    def audio(self, rate: int, channel: Channel | None) -> Signal:
        """Return the item's samples at `rate`, of one channel or, for None, of the mean of all channels."""
        if channel == ALL_CHANNELS:  # A kind serves that through `multichannel.over_channels`.
            raise UsageError("This kind of field does not take `channel: all`. Give it one channel, or none.")
        if isinstance(channel, str):
            channel = self.channel
        if self.recording is None:
            raise UsageError("This field is computed from audio. Give a path, or samples and their rate.")
        samples, facts = self.recording.samples(rate, channel, self.segment)
        if self.is_decoded:  # A field may read several channels in turn, and the worst of them describes the item.
            facts = facts | {key: max(facts[key], self.facts[key]) for key in ("peak", "clipped")}
        self.facts |= facts
        return samples


# Computes one field of one item, and yields it in blocks along time, so that a long item need not fit in memory.
Compute = Callable[[Input], Iterator[np.ndarray]]


class Recipe(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag_field="kind"):
    """The settings and the computation that make one field.

    To add a kind of field, put a subclass with a `tag` into any module of this folder. The tag is the `kind` in a
    config, and the attributes are its settings. It must have `computer`. Without `frame_rate`, it is not cropped along
    with the other fields::

        class Peaks(AudioRecipe, tag="peaks", frozen=True, kw_only=True):
            size: Annotated[int, Meta(ge=1)] = 160

            @property
            def frame_rate(self) -> float:
                return self.sample_rate / self.size

            def computer(self) -> Compute:
                def compute(item: Input) -> Iterator[np.ndarray]:
                    samples = item.audio(self.sample_rate, self.channel)[:]
                    peaks = np.maximum.reduceat(samples, range(0, len(samples), self.size))
                    yield self.cast(peaks, item.name)

                return compute

    `waveform.py` shows how to take `channel: all`, and a recording of any length piece by piece.

    A build calls `resolved` and `warm_up` in its own process, and then sends the resolved recipe to the workers. Each
    worker calls `computer` once, and `check_unchanged` after each task.
    """

    dtype: Dtype | None = None
    pad_value: float = 0
    source: str | None = None

    # Raise this whenever a kind's values or defaults change, so that its caches are recomputed.
    revision: ClassVar[int] = 1
    # This is false for the kinds that only call a function, be it the user's or a library's.
    is_built_in: ClassVar[bool] = True
    # Settings that say which input to read, or how to serve the result, leave the stored values as they are.
    incidental: ClassVar[tuple[str, ...]] = ("pad_value", "source", *SEGMENT_SETTINGS)

    @property
    def kind(self) -> str:
        """The name of the kind, as a config gives it."""
        return str(self.__struct_config__.tag)

    @property
    def input_kind(self) -> InputKind:
        """What the field is computed from."""
        return InputKind.AUDIO

    @property
    def template(self) -> str | None:
        """Each item's file, as a template over columns. It is None where the input is the item table."""
        if not self.input_kind.is_file:
            return None
        return self.source or "{path}"

    # The next three read the settings of audio, which `AudioRecipe` and the `python` kind have, and no other.

    @property
    def times(self) -> tuple[SegmentTime, ...]:
        """The start, end and duration of the segment. Each is None where it is not set, or the kind lacks it."""
        return tuple(getattr(self, key, None) for key in SEGMENT_SETTINGS)

    @property
    def audio_channel(self) -> Channel | None:
        """The setting `channel`."""
        return getattr(self, "channel", None)

    @property
    def audio_steps(self) -> AudioSteps | None:
        """What is done to the samples before the field is computed."""
        return getattr(self, "audio", None)

    @property
    def channel_column(self) -> str | None:
        """The column that holds each item's channel, if `channel` names one."""
        channel = self.audio_channel
        return channel if isinstance(channel, str) and channel != ALL_CHANNELS else None

    @property
    def channel_names(self) -> tuple[str, ...]:
        """The columns that a field reads from a table as its channels."""
        return ()

    @property
    def block_columns(self) -> tuple[str, ...]:
        """The columns of the item table that `block` needs."""
        return self.channel_names

    @property
    def columns_read(self) -> tuple[str, ...]:
        """The columns that a field with `InputKind.LATE` needs in the item table."""
        return ()

    @property
    def is_late(self) -> bool:
        """Whether the field is computed in a second round, once the splits are dealt and `fit` has been called."""
        return self.input_kind is InputKind.LATE

    @property
    def user_functions(self) -> tuple[object, ...]:
        """The functions that the values come from or pass through, as objects or by name."""
        steps = self.audio_steps
        return (steps.function,) if steps and steps.function is not None else ()

    @property
    def runs_user_code(self) -> bool:
        """Whether any of the code is not featcache's. That can be slow or can crash, so it gets a fresh process."""
        return not self.is_built_in or bool(self.user_functions)

    @property
    def seconds_per_batch(self) -> float:
        """How much audio the computation takes at once, or 0 if it takes one item at a time."""
        return 0

    @property
    def uses_device(self) -> bool:
        """Whether the computation is set up once for each device, and shared by all the threads of a process."""
        return False

    @property
    def needs_format_2(self) -> bool:
        """Whether the values depend on a setting that the first release would overlook when it extracts the field."""
        return is_beyond_first_release(self.essentials())

    @property
    def computed_dtype(self) -> np.dtype:
        """The dtype that the computation yields. For `q8` it is float32, which the shard's writer encodes."""
        return np.dtype("float32" if self.dtype in (None, "q8") else self.dtype)

    @property
    def is_cut(self) -> bool:
        """Whether the field is computed from a segment instead of the whole recording."""
        return any(time is not None for time in self.times)

    @property
    def frame_rate(self) -> float | None:
        """The steps of the field per second of audio, where that is known."""
        return None

    @property
    def first_centre(self) -> float:
        """Where in the audio the middle of the first step lies, in steps. A frame that is centred on time 0 has 0."""
        return 0.5

    @property
    def gain(self) -> float | None:
        """The factor that turns stored integers into the floats that they stand for, if they stand for any."""
        return None

    def resolved(self, base: Path) -> Self:
        """Check whatever needs imports or files, and return the recipe with what was learnt filled in.

        Paths are relative to `base`.
        """
        return self

    def fit(self, training: "Training") -> Self:
        """Return a late field's recipe with what it learns from the training items, in its setting `fitted`."""
        return self

    def keeping_indices(self, earlier: dict[str, Any]) -> Self:
        """Return a fitted recipe in which classes keep their indices. `earlier` is the field's recipe in the cache."""
        return self

    def warm_up(self) -> None:
        """Compile what workers need, so that the first build on a machine does that once instead of in each."""

    def check_unchanged(self) -> None:
        """Raise an error, which is no `DataError`, if a file that `resolved` read has changed since then."""

    def computer(self) -> Compute:
        """Set up the function that computes the field. Each worker or thread calls this once."""
        raise NotImplementedError

    def block(self, block: "Block") -> "StoredRows":
        """Compute many items of a field with `InputKind.ROWS` at once."""
        raise NotImplementedError

    def summarise(self, values: np.ndarray) -> np.ndarray:
        """Return the moments of some of the field's steps. A kind may know a quicker way, which may round otherwise."""
        return moments.summarise(values)

    def encode_q8(self, block: np.ndarray) -> q8.Encoded:
        """Return some of the field's steps in eight bits. A kind may know a quicker way to the same result."""
        return q8.encode(block)

    def settings(self) -> dict[str, Any]:
        """Return the recipe as plain data, as `cache.json` has it. An object that JSON lacks is named by its type."""
        recipe = replace(self, audio=self.audio_steps.plain()) if self.audio_steps else self
        encoded = msgspec.json.encode(recipe, enc_hook=lambda value: f"<{type(value).__name__}>")
        return msgspec.json.decode(encoded)

    def essentials(self) -> dict[str, Any]:
        """Return the settings that decide the stored values."""
        settings = {key: value for key, value in self.settings().items() if key not in self.incidental}
        if self.audio_steps:
            settings["audio"] = self.audio_steps.essentials()
        return hashed_settings(self, settings)

    def fingerprint(self) -> str:
        """Return a hash that two recipes share only if they store the same values for the same input."""
        encoded = msgspec.json.encode([self.revision, self.essentials()], order="sorted")
        return xxhash.xxh3_128_hexdigest(encoded)

    def cast(self, values: np.ndarray, name: str) -> np.ndarray:
        """Convert computed values to the stored dtype, and refuse those that it cannot hold. `name` is the item's."""
        dtype = self.computed_dtype
        with np.errstate(all="ignore"):
            stored = np.ascontiguousarray(values, dtype)
        if dtype.kind != "f":
            if (stored != values).any():
                raise DataError(f"{name}: the result has values that {dtype} cannot hold. Use a wider `dtype`.")
            return stored
        if np.isfinite(stored).all():
            if self.dtype == q8.NAME:
                q8.check(stored, name)
            return stored
        if np.isfinite(values).all():
            raise DataError(f"{name}: the result overflows {dtype}. Use a wider `dtype`.")
        raise DataError(f"{name}: the result has values that are NaN or infinite. Check the input and the recipe.")


class AudioRecipe(Recipe, frozen=True, kw_only=True):
    """A recipe that reads a recording, or a segment of one, at a sample rate of its choice."""

    sample_rate: Rate = 16000
    channel: Channel | None = None
    start: SegmentTime = None
    end: SegmentTime = None
    duration: SegmentTime = None
    audio: AudioSteps | None = None  # By default these are the steps under the config's own `audio`.
