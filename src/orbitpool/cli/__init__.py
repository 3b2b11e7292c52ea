"""The command. Each subcommand imports what it needs when it runs, so that `--help` is instant."""

import re
import sys
import warnings
from typing import Annotated, Any

import typer

import orbitpool
from orbitpool.cli import count, demo, embed, evaluate, export, info, predict, report, suggest, train
from orbitpool.cli.option_groups import with_option_groups
from orbitpool.cli.output import is_leading, tell
from orbitpool.errors import InputError
from orbitpool.runtime.progress_bars import progress_bars

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    demo.demo,
    train.train,
    predict.predict,
    suggest.suggest,
    count.count,
    evaluate.evaluate,
    report.report,
    embed.embed,
    export.export,
    info.info,
):
    app.command()(with_option_groups(command))


def _show_version(asked: bool) -> None:
    if asked:
        print(orbitpool.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Train image classifiers and segmenters whose answer doesn't change when the image is turned."""


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    tell(f"Warning: {message}")


def main(arguments: list[str] | None = None) -> None:
    for stream in sys.stdout, sys.stderr:
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    with warnings.catch_warnings(), progress_bars(is_leading()):
        warnings.showwarning = _show_warning
        try:
            app(arguments, prog_name="orbitpool")
        except (InputError, FloatingPointError) as error:
            sys.exit(f"Error: {error}")
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and not re.search("out of memory|can't allocate memory", str(error)):
                raise
            sys.exit("Error: out of memory. Try a smaller --tile-size or --image-size, or another --device.")
        except OSError as error:
            sys.exit(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}")
