"""The `featcache` command. Each command imports what it needs, so that `--help` and `inspect` start at once."""

import gc
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

import featcache
from featcache.errors import FeatcacheError, count, printable, say, size_text
from featcache.process import fit_text_to_stdout, keep_freed_memory
from featcache.workers import forking

INTERRUPTED = 130  # The exit status that shells use for Ctrl-C.
# Where an error leaves no report, `--json` still gives these keys.
NO_RESULT = {"items": 0, "computed": 0, "reused": 0, "failed": [], "fields": {}, "splits": {}, "warnings": []}

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON on stdout.")]
# Paths have `readable=False`, which turns off typer's own check. The commands word their errors themselves.

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"max_content_width": 100},
)


def _print_json(value: object) -> None:
    import json

    import msgspec

    plain = msgspec.json.decode(msgspec.json.encode(value, enc_hook=str))  # This turns NaN into null.
    print(json.dumps(plain, indent=1))


@contextmanager
def _reporting(as_json: bool = False) -> Iterator[None]:
    """Turn errors into a message and an exit status."""
    try:
        yield
    except FeatcacheError as error:
        say(f"Error: {error}")
        if as_json and error.status == 1:
            import msgspec

            report = getattr(error, "report", None)
            result = msgspec.to_builtins(report) if report else NO_RESULT
            _print_json({**result, "error": str(error)})
        raise SystemExit(error.status) from None
    except KeyboardInterrupt as interrupt:
        notes = getattr(interrupt, "__notes__", [])
        say(" ".join(["Interrupted.", *notes, "Finished work is kept: run the same command to go on."]))
        raise SystemExit(INTERRUPTED) from None


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Keep what a user's function prints, here or in a worker, out of `--json`."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"featcache {featcache.__version__}")
        raise typer.Exit


@app.callback()
def commands(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Turn a folder of audio or CSV files into a fast, safe feature cache for PyTorch.

    \b
    Examples:
      featcache demo
      featcache build recordings/ -o cache
      featcache inspect cache
    """


@app.command()
def build(
    input: Annotated[str, typer.Argument(metavar="INPUT")],
    output: Annotated[str, typer.Option("--output", "-o", metavar="CACHE", help="The cache folder.")],
    jobs: Annotated[
        int | None, typer.Option("--jobs", "-j", metavar="N", help="The most workers [default: the usable cores].")
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override one setting.")
    ] = None,
    skip_bad: Annotated[
        bool, typer.Option("--skip-bad", help="Commit without the bad items, and record them.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the config and an estimate; write nothing.")] = False,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    run_commands: Annotated[
        bool, typer.Option("--run-commands", help="Run the shell commands in a corpus, as in Kaldi's wav.scp.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Build or update a cache, computing only what it lacks.

    INPUT is a folder, an archive, a manifest or a YAML config.

    \b
    Examples:
      featcache build recordings/ -o cache
      featcache build corpus.tar -o cache
      featcache build recordings/ -o cache --set fields.features.n_mels=64
      featcache build config.yaml -o cache -j 8 --skip-bad
    """
    with _reporting(as_json):
        keep_freed_memory()
        with _stdout_to_stderr():
            report = featcache.build(
                input,
                output,
                jobs,
                set=settings or (),
                skip_bad=skip_bad,
                dry_run=dry_run,
                scheduler=scheduler,
                run_commands=run_commands,
            )
        if as_json:
            _print_json(report)


@app.command()
def inspect(
    path: Annotated[str, typer.Argument(metavar="CACHE|SHARD")],
    item: Annotated[str | None, typer.Option(metavar="ID", help="Show one item.")] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Check every checksum, size and offset.")] = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE.png", readable=False, help="Draw the cache, or the item.")
    ] = None,
    export: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", readable=False, help="Write the manifest as CSV.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Summarise a cache, and warn of what would spoil training.

    Give a cache's folder or URL, or one .pt shard.

    \b
    Examples:
      featcache inspect cache
      featcache inspect cache --plot cache.png
      featcache inspect cache --item dog/bark_01.wav
      featcache inspect cache --verify
    """
    with _reporting(as_json):
        from featcache.remote import without_secrets
        from featcache.report.inspect import inspect as examine
        from featcache.report.text import as_text

        summary = examine(path, item=item, verify=verify, plot=plot, export=export)
        if as_json:
            _print_json(summary)
        else:
            print(printable(as_text(summary)))
        if summary.get("damaged"):
            say(f"Error: {without_secrets(path)} is damaged. Building the cache again repairs exactly that.")
            raise SystemExit(1)


@app.command()
def copy(
    source: Annotated[str, typer.Argument(metavar="SOURCE")], target: Annotated[str, typer.Argument(metavar="TARGET")]
) -> None:
    """Copy a cache between folders and URLs: only what the target lacks, checked.

    \b
    Example:
      featcache copy cache s3://bucket/cache
    """
    with _reporting():
        featcache.copy(source, target)


@app.command()
def prune(cache: Annotated[str, typer.Argument(metavar="CACHE")]) -> None:
    """Delete what the cache no longer uses. What an open reader needs is spared.

    \b
    Example:
      featcache prune cache
    """
    with _reporting():
        pruned = featcache.prune(cache)
        say(f"Freed {size_text(pruned.freed_bytes)} and repacked {count(pruned.repacked, 'shard')}.")
        if pruned.spared_bytes:
            say(f"Spared {size_text(pruned.spared_bytes)} that an open reader needs. Prune again once it has ended.")


@app.command()
def demo(folder: Annotated[Path, typer.Argument(metavar="FOLDER", readable=False)] = Path("featcache-demo")) -> None:
    """Make small audio and CSV sets, build and inspect them, and train on each.

    \b
    Example:
      featcache demo
    """
    with _reporting():
        from featcache.demo import run

        run(folder)


@app.command()
def schema() -> None:
    """Print the config's JSON schema, for editors.

    \b
    Example:
      featcache schema > featcache.schema.json
    """
    from featcache.config import schema as config_schema

    _print_json(config_schema())


def main() -> None:
    """Run the command in a process that is featcache's own, and so may be tuned for it."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    fit_text_to_stdout()
    gc.set_threshold(100_000)  # A build makes millions of small objects, and next to no cycles.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its threads would only spin.
    forking.allow()
    try:
        app(prog_name="featcache", windows_expand_args=False)
    finally:
        gc.freeze()  # This spares the collections at exit, which are a twentieth of a typical build.
