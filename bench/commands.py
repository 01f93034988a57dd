"""The command line against a short script that does the same job with a peer."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.comparison import Comparison, Measurement, sort_by_time
from bench.datasets import make_binary
from bench.measure import RunOptions, measure_best_seconds, time_call

PEER_SCRIPT = Path(__file__).with_name("peer_commands.py")
LONG_COMMAND_SECONDS = 10  # A peer that takes longer is timed once.
TITLES = {
    "fit": "`gputree fit`",
    "fit-once": "`gputree fit`, one unpruned fit",
    "predict": "`gputree predict`",
}


def _time_command(options: RunOptions, *arguments: object) -> Measurement:
    """Time a new Python process. Bytecode caching is on, as for an installed package."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, *map(str, arguments)]
    run = partial(subprocess.run, command, check=True, capture_output=True, env=environment)
    first_run = time_call(run)[0]  # May compile.
    if options.is_smoke_test or (first_run > LONG_COMMAND_SECONDS and "gputree" not in command):
        return Measurement(first_run)
    return Measurement(measure_best_seconds(run))


def compare_on_file(
    path: Path, n_rows: int, suffix: str, options: RunOptions
) -> Iterator[Comparison]:
    import polars as pl  # Other suites run without the command line's packages.

    X, y, *_ = make_binary(n_rows)
    table = pl.DataFrame(X, schema=[f"x{index}" for index in range(X.shape[1])]).with_columns(y=y)
    (table.write_csv if path.suffix == ".csv" else table.write_parquet)(path)
    model, output = path.with_name("model.gpt"), path.with_stem("scored")
    fit = "fit", path, "-t", "y", "-o", model
    commands = {
        "fit": fit,
        "fit-once": (*fit, "--holdout=0", "--ccp-alpha=0"),
        "predict": ("predict", model, path, "-o", output),
    }
    # On many rows scikit-learn takes minutes, several times as long as XGBoost.
    peers = ["XGBoost", *["scikit-learn"] * (n_rows < 10_000)] if options.with_peers else []
    for command, arguments in commands.items():
        gputree = _time_command(options, "-m", "gputree", *arguments)
        times = {
            peer: _time_command(
                options, PEER_SCRIPT, peer, command, path, path.with_name(peer), output
            )
            for peer in peers
        }
        yield Comparison(TITLES[command] + suffix, gputree, sort_by_time(times))


def compare_commands(options: RunOptions) -> Iterator[Comparison]:
    """Yield a comparison per command and input file. The times include process start-up."""
    for size, n_rows in (("1M", 1_000_000), ("200", 200)):
        for file_format in ("Parquet", "CSV"):
            suffix = f", {size} x 28, {file_format}"
            # `predict` needs the model from `fit`, so a file's commands are selected together.
            if any(options.selects_title(title + suffix) for title in TITLES.values()):
                with tempfile.TemporaryDirectory() as directory:
                    path = Path(directory, f"table.{file_format.lower()}")
                    yield from compare_on_file(path, options.limit_rows(n_rows), suffix, options)
