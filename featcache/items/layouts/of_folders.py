"""The markers of the layouts whose items are a folder's recordings. They keep its ids and labels, and add columns."""

import posixpath
import re
from contextlib import suppress

from featcache.errors import DataError
from featcache.items import globs, templates
from featcache.items.layouts.corpus import SAMPLED, Corpus, Values, split_in, usual_names, with_own_name
from featcache.items.sidecars import read_sidecar
from featcache.store.description import TRAIN

LIBRISPEECH_NAME = r"[0-9]+-[0-9]+-[0-9]+\.\w+"
TEXT_ENDINGS = (".txt", ".TXT", ".lab", ".normalized.txt", ".text", ".transcript", ".transcription.txt")
# Audacity's labels and TIMIT's transcripts begin with two times.
TIMED_LINE = re.compile(r"[0-9.]+\s+[0-9.]+\s+\S")


def librispeech(corpus: Corpus) -> Values | None:
    """Lists called SPEAKER-CHAPTER.trans.txt, beside recordings called SPEAKER-CHAPTER-NUMBER."""
    lists = corpus.named(r"[0-9]+-[0-9]+\.trans\.txt")
    if not lists or with_own_name(corpus.recordings, LIBRISPEECH_NAME) != corpus.recordings:
        return None
    pattern = (corpus.plain["pattern"] or "*").removesuffix("*") + "{speaker}-{chapter}-*"
    values: Values = {"transcripts": [place + "**/*.trans.txt" for place in corpus.places], "pattern": pattern}

    subsets = dict.fromkeys(name.rsplit("/", 3)[0] if name.count("/") >= 3 else "" for name in corpus.recordings)
    splits = [split_in(posixpath.basename(subset)) for subset in subsets]
    if all(splits) and "{split}" not in pattern:
        values["files"] = _files_by_split(corpus, dict(zip(subsets, splits)), "*/*/*")
        values["pattern"] = "{subset}/*/" + ("" if "{label}" in pattern else "*/") + pattern
    return values


def _files_by_split(corpus: Corpus, splits: dict[str, str | None], glob: str) -> dict[str | None, list[str]]:
    """Give the `files` that take each folder's recordings for its split. `glob` lacks the extension."""
    extensions = ",".join(sorted({name.rpartition(".")[2] for name in corpus.recordings}))
    ending = f"{{{extensions}}}" if "," in extensions else extensions
    files: dict[str | None, list[str]] = {}
    for folder, split in splits.items():
        files.setdefault(split, []).append(f"{globs.escaped(folder)}/{glob}.{ending}")
    return files


def _folder_splits(corpus: Corpus) -> Values:
    """Give `files` by split, if every recording lies below a folder such as "data/train" or "dev-clean"."""
    if isinstance(corpus.plain["files"], dict) or "{split}" in (corpus.plain["pattern"] or ""):
        return {}
    splits: dict[str, str | None] = {}
    for folder in dict.fromkeys(map(posixpath.dirname, corpus.recordings)):
        parts = folder.split("/")
        depth = next((depth for depth, part in enumerate(parts, 1) if split_in(part)), None)
        if depth is None:
            return {}
        splits["/".join(parts[:depth])] = split_in(parts[depth - 1])
    found = set(splits.values())
    return {"files": _files_by_split(corpus, splits, "**/*")} if TRAIN in found and len(found) > 1 else {}


def ljspeech(corpus: Corpus) -> Values | None:
    """A `metadata.csv` with pipes, whose first cells name recordings that lie beside it or in one folder."""
    names = corpus.named(r"metadata\.(csv|txt)")
    rows = [line.split("|") for line in corpus.lines(names[0])] if names else []
    if not rows or max(map(len, rows)) not in (2, 3) or "file_name" in rows[0]:
        return None
    folder = names[0].removesuffix(posixpath.basename(names[0]))
    wanted = {row[0].strip() for row in rows}
    for recording in corpus.recordings:
        below = recording.removeprefix(folder)
        stem = posixpath.splitext(below)[0]
        spellings = {below: "{path}", posixpath.basename(below): "{path}", stem: "{stem}"}
        spellings[posixpath.basename(stem)] = "{stem}"
        spelling = next((spelling for spelling in spellings if spelling in wanted), None)
        if spelling and recording.startswith(folder):
            break
    else:
        return None

    subfolder = below[: below.rfind("/") + 1] if "/" not in spelling else ""
    values = {"table": corpus.globs(names), "by": spellings[spelling], "key": f"{{folder}}/{subfolder}{{utterance}}"}
    has_header = rows[0][1].strip().lower() in ("text", "speaker", "transcript", "transcription", "sentence")
    return values | {"names": _pipe_columns(rows[has_header:]), "header": has_header or None}


def _pipe_columns(rows: list[list[str]]) -> list[str]:
    """Name the columns. Of three, the second is a transcript, or else a speaker: one word, which is not the third."""
    if max(map(len, rows), default=2) == 2:
        return ["utterance", "text"]
    full_rows = [row for row in rows if len(row) == 3]
    are_words = all(len(row[1].split()) == 1 and row[1].lower() != row[2].lower() for row in full_rows)
    repeat = len({row[1] for row in full_rows}) < len(full_rows)
    if are_words and (repeat or all(len(row[2].split()) > 1 for row in full_rows)):
        return ["utterance", "speaker", "text"]
    return ["utterance", "text", "normalized_text"]


def audio_folder(corpus: Corpus) -> Values | None:
    """Tables called `metadata`, with the column `file_name` or one whose name ends so."""
    names = corpus.named(r"metadata\.(csv|jsonl|parquet)")
    names = [name for name in names if name.lower().endswith(".parquet") or _begins_with_file_name(corpus, name)]
    sample = corpus.sample(names[0]) if names else None
    if sample is None:
        return None
    columns = [name for name in sample.names if name.lower().endswith("_file_name")]
    column = sample.find("file_name") or (columns[0] if len(columns) == 1 else None)
    if not column:
        return None
    files = [str(cell).strip().replace("\\", "/") for cell in sample.table[column][:SAMPLED].to_pylist()]
    way = _way_to_recordings(corpus, posixpath.dirname(names[0]), files)
    if way is None:
        return None
    values: Values = {"table": corpus.globs(names), "key": f"{{folder}}/{way}{{{column}}}"}
    values["rename"] = usual_names(sample.names, [*_own_columns(corpus), "folder"])
    return values | ({} if sample.find("split") else _folder_splits(corpus))


def _way_to_recordings(corpus: Corpus, folder: str, files: list[str]) -> str | None:
    """Give what lies between a table's folder and the files that it names: nothing, or the way into an archive."""
    ways = [""]
    if any(corpus.places):
        shared = posixpath.commonpath([posixpath.dirname(name) for name in corpus.recordings]) + "/"
        below = shared.removeprefix(posixpath.join(folder, ""))
        ways += [below[: slash.end()] for slash in re.finditer("/", below)]
    recordings = set(corpus.recordings)
    for way in ways:
        if any(posixpath.normpath(posixpath.join(folder, way, file)) in recordings for file in files):
            return way
    return None


def _begins_with_file_name(corpus: Corpus, name: str) -> bool:
    return "file_name" in "".join(corpus.lines(name)[:1]).lower()


def _own_columns(corpus: Corpus) -> list[str]:
    """Give the columns that the recordings have as a plain folder. No table or sidecar may take their names."""
    has_splits = isinstance(corpus.plain["files"], dict)
    return ["id", "path", *templates.columns_in(corpus.plain["pattern"]), *["split"] * has_splits]


def webdataset(corpus: Corpus) -> Values | None:
    """Sidecars inside archives. A key ends at the first dot, so "a.json" also belongs to "a.audio.flac"."""
    if not any(corpus.places) or len(corpus.names) == len(corpus.recordings):
        return None
    if values := sidecars(corpus):
        return values
    keys = [re.sub(r"\.[^/]*$", "", name) for name in corpus.recordings]
    values = _sidecars_at(corpus, keys, "{folder}/{key}", ["key", "folder"])
    return values and values | {"pattern": (corpus.plain["pattern"] or "*").removesuffix("*") + "{key}.*"}


def sidecars(corpus: Corpus) -> Values | None:
    """Files that at least half of the recordings have beside them: a transcript, a class number or a JSON object."""
    if len(corpus.names) == len(corpus.recordings):
        return None
    return _sidecars_at(corpus, [posixpath.splitext(name)[0] for name in corpus.recordings], "{stem}", [])


def _sidecars_at(corpus: Corpus, stems: list[str], template: str, taken: list[str]) -> Values | None:
    """Look for sidecars at the recordings' `stems`, which `template` gives from the columns that are `taken`."""
    present = set(corpus.names)

    def sampled(ending: str) -> list[object]:
        found = [stem + ending for stem in stems if stem + ending in present]
        return _contents(corpus, found[:: len(found) // SAMPLED + 1]) if 2 * len(found) >= len(stems) else []

    columns = {}
    for ending in TEXT_ENDINGS:
        texts = [text for text in sampled(ending) if text]
        if texts and not all(TIMED_LINE.match(str(text)) for text in texts):
            columns["text"] = template + ending
            break
    values: Values = {}
    if any(corpus.places) and not corpus.plain["labels"] and sampled(".cls"):
        columns["label"] = template + ".cls"
        values["labels"] = ["label"]
    found: list[object] = [columns] if columns else []
    keys = {key: None for content in sampled(".json") if isinstance(content, dict) for key in content}
    if keys:
        found.append(template + ".json")
        values["rename"] = usual_names(keys, [*_own_columns(corpus), *columns, *taken])
    if not found:
        return None
    return values | {"sidecars": found} | ({} if "split" in map(str.lower, keys) else _folder_splits(corpus))


def _contents(corpus: Corpus, names: list[str]) -> list[object]:
    contents = []
    for name in names:
        with suppress(DataError), corpus.folder.open(name) as source:
            contents.append(read_sidecar(source, name.endswith(".json")))
    return contents
