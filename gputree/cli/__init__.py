"""The `gputree` command. Each subcommand imports its dependencies lazily, so `--help` is fast."""

import gc
import sys
from importlib.util import find_spec

_REQUIRED_MODULES = ("arff", "duckdb", "polars", "python_calamine", "rich", "typer")


def main() -> None:
    """Run the command line, or exit with an error if the `cli` extra is not installed."""
    if missing := [module for module in _REQUIRED_MODULES if find_spec(module) is None]:
        sys.exit(
            f"Error: the command line needs {', '.join(missing)}. "
            "In gputree's checkout, run: pip install '.[cli]'"
        )
    # Most of a short run is imports, whose objects live until exit. Repeated garbage collection
    # of those objects, and one more at exit, would add 50% to the run time.
    gc.set_threshold(1_000_000)
    sys.setswitchinterval(1e-4)  # Otherwise the importing thread starves the reading thread.
    from gputree.cli.app import app

    try:
        app(prog_name="gputree")
    finally:
        gc.freeze()
