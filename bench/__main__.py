"""Benchmark gputree against other tree libraries (peers) on the CPU, and print Markdown tables.

Each suite replaces its section of docs/benchmarks.md as soon as it ends. With --only, --no-peers
or --smoke the tables are incomplete, so they are only printed.
"""

from __future__ import annotations

import argparse
import sys
import time
import traceback
from collections.abc import Sequence

from bench import page
from bench.measure import RunOptions
from bench.suites import SUITES


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    defaults = [name for name, suite in SUITES.items() if suite.is_default]
    selection = parser.add_mutually_exclusive_group()
    selection.add_argument(
        "--suite", nargs="+", choices=SUITES, default=defaults, help="default: %(default)s"
    )
    selection.add_argument(
        "--all", dest="suite", action="store_const", const=list(SUITES), help="run every suite"
    )
    parser.add_argument(
        "--only",
        nargs="+",
        default=(),
        metavar="TEXT",
        help="measure only the comparisons whose title contains one of these texts",
    )
    parser.add_argument("--no-peers", action="store_true", help="time gputree alone")
    parser.add_argument("--smoke", action="store_true", help="check the suites on a few rows")
    return parser.parse_args(argv)


def run_suite(name: str, options: RunOptions) -> None:
    suite, start = SUITES[name], time.perf_counter()
    environment = page.describe_environment(suite.packages)
    page.publish_section(suite.title, environment, suite.run(options), options == RunOptions())
    print(f"Suite {name!r} took {time.perf_counter() - start:.0f} s.", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> None:
    arguments = parse_arguments(argv)
    options = RunOptions(not arguments.no_peers, tuple(arguments.only), arguments.smoke)
    failed_suites = []
    for name in arguments.suite:
        if options.title_filters and not SUITES[name].supports_title_filters:
            continue
        try:
            run_suite(name, options)
        except Exception:  # The remaining suites are independent of this one.
            traceback.print_exc()
            failed_suites.append(name)
    if failed_suites:
        sys.exit(f"Failed suites: {', '.join(failed_suites)}")


if __name__ == "__main__":
    main()
