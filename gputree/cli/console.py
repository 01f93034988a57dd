"""Console output. Results go to standard output; notes, errors and progress to standard error."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

_MAX_LISTED_VALUES = 8
_stderr = Console(stderr=True)


class InputError(ValueError):
    """An error in the user's files or options. The message says how to fix it."""


def format_values(values: Sequence[object], limit: int = _MAX_LISTED_VALUES) -> str:
    """Return the reprs of the first `limit` values, and the number of the others."""
    text = ", ".join(truncate_text(repr(value)) for value in values[:limit])
    return text if len(values) <= limit else f"{text} and {len(values) - limit:,} more"


def truncate_text(text: str, max_length: int = 70) -> str:
    return text if len(text) <= max_length else f"{text[: max_length - 3]}..."


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun`, pluralized with an "s"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def print_note(message: str) -> None:
    _print_to_stderr("Note:", "yellow", message)


def _print_to_stderr(prefix: str, color: str, message: str) -> None:
    """Print one line. Markup and terminal escape sequences in `message` are not interpreted."""
    line = "".join(
        character if character.isprintable() else ascii(character)[1:-1]
        for character in " ".join(message.splitlines())
    )
    _stderr.print(Text.assemble((prefix, f"bold {color}"), " ", line), soft_wrap=True)


def is_stderr_terminal() -> bool:
    return _stderr.is_terminal


@contextmanager
def show_spinner(description: str) -> Iterator[None]:
    """On a terminal, show a spinner and the elapsed time until the block exits."""
    columns = SpinnerColumn("line"), TextColumn(description, markup=False), TimeElapsedColumn()
    options = {"transient": True, "redirect_stdout": False, "disable": not is_stderr_terminal()}
    with Progress(*columns, console=_stderr, **options) as progress:  # type: ignore[arg-type]
        progress.add_task("")
        yield


@contextmanager
def show_read_spinner(path: Path, background_task: Callable[[], Any]) -> Iterator[Future[Any]]:
    """Show a spinner while the block reads `path`, and run `background_task` in a thread.

    Importing an estimator takes about as long as reading a file, so the two overlap.
    """
    with show_spinner(f"Reading {path.name!r}"), ThreadPoolExecutor(1) as executor:
        yield executor.submit(background_task)


def print_output(text: str) -> None:
    """Print `text`, escaping the characters that standard output cannot encode."""
    encoding = sys.stdout.encoding
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


@contextmanager
def report_errors() -> Iterator[None]:
    """Print warnings as notes, and exit with a one-line message on an error caused by input."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print_note(str(message))  # type: ignore[assignment]
            yield
    except BrokenPipeError:  # The consumer, such as `head`, has closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (ValueError, TypeError, OSError, MemoryError, RuntimeError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.filename:
            message = f"{error.strerror}: {error.filename!r}."
        _print_to_stderr("Error:", "red", message or type(error).__name__)
        sys.exit(1)
