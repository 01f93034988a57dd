"""`stability` against a scikit-learn loop, and `TreeBinner` against optbinning."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from bench import binners, datasets
from bench.comparison import Comparison, Measurement, build_comparison_table
from bench.markdown import Table
from bench.measure import RunOptions, measure_best_seconds, run_in_subprocess, time_call
from bench.page import REPOSITORY_ROOT

OPTBINNING_PYTHON = Path(os.environ.get("OPTBINNING_VENV", ".venv-optbinning"), "bin", "python")
N_RESAMPLES, DEPTH = 100, 4


def _time_stability(n_rows: int) -> float:
    from gputree import DecisionTreeClassifier, stability

    X, y = datasets.make_binary(n_rows, 20)[:2]
    tree = DecisionTreeClassifier(max_depth=DEPTH, device="cpu").fit(X, y)
    stability(tree, X, y, 1)
    return measure_best_seconds(partial(stability, tree, X, y, N_RESAMPLES, random_state=0))


def _time_scikit_learn_loop(n_rows: int) -> float:
    from joblib import Parallel, delayed
    from sklearn.tree import DecisionTreeClassifier

    from gputree.estimators.analysis import generate_half_sample_masks

    X, y = datasets.make_binary(n_rows, 20)[:2]

    def refit(half: Any) -> Any:
        return DecisionTreeClassifier(max_depth=DEPTH).fit(X[half], y[half])

    refits = (delayed(refit)(half) for half in generate_half_sample_masks(len(y), N_RESAMPLES, 0))
    return time_call(partial(Parallel(n_jobs=-1, prefer="threads"), refits))[0]


def _measure_binners(measure: str, options: RunOptions) -> dict[str, dict[str, Any]]:
    """Return the results of `bench.binners`, by library and then by setting."""
    interpreters = {"gputree": sys.executable}
    if options.with_peers and OPTBINNING_PYTHON.exists():
        interpreters["optbinning"] = str(OPTBINNING_PYTHON.absolute())
    elif options.with_peers:
        print(f"Skipped optbinning: {OPTBINNING_PYTHON} does not exist", file=sys.stderr)
    results, max_rows = {}, str(options.limit_rows(1_000_000))
    for library, python in interpreters.items():
        command = [python, "-m", "bench.binners", library, measure, max_rows]
        output = subprocess.check_output(command, cwd=REPOSITORY_ROOT)
        results[library] = json.loads(output.splitlines()[-1])
    return results


def _iter_comparisons(options: RunOptions) -> Iterator[Comparison]:
    n_rows, peers = options.limit_rows(200_000), {}
    if options.with_peers:
        peers["scikit-learn"] = Measurement(run_in_subprocess(_time_scikit_learn_loop, n_rows))
    gputree = Measurement(run_in_subprocess(_time_stability, n_rows))
    yield Comparison(f"{N_RESAMPLES} resamples, depth {DEPTH}, 200k x 20", gputree, peers)
    times = _measure_binners("seconds", options)
    for setting in binners.SETTINGS:
        peers = {library: Measurement(seconds[setting]) for library, seconds in times.items()}
        yield Comparison(f"Binning 1M x 28, {setting}", peers.pop("gputree"), peers)


def _iter_auc_rows(options: RunOptions) -> Iterator[list[str]]:
    aucs = _measure_binners("auc", options).values()
    for table in binners.TUNING_TABLES | binners.TEST_TABLES:
        cells = [
            ", ".join(f"{auc[setting][table]:.4f}" for auc in aucs if table in auc[setting])
            for setting in binners.SETTINGS
        ]
        yield [table, "test" if table in binners.TEST_TABLES else "tuning", *cells]


def run_suite(options: RunOptions) -> Iterator[Table]:
    yield build_comparison_table(
        "For `stability`, scikit-learn only refits the trees. Except at their defaults, both "
        f"binners make up to {binners.MAX_BINS} bins of at least "
        f"{binners.MIN_BIN_FRACTION:.0%} of the rows.",
        _iter_comparisons(options),
    )
    yield Table(
        "Five-fold AUC of a logistic regression on the weights of evidence: gputree's, then "
        "optbinning's. gputree's defaults were chosen on the tuning tables only.",
        ("Table", "Use", *map(str.capitalize, binners.SETTINGS)),
        _iter_auc_rows(options),
    )
