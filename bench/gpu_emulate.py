"""`make gpu-emulate`: train through the PTX emulator, compare with the CPU, and print counters.

The counters rank kernels and show wasted work. They are not timings. The exit status is 1 if a
model differs from the CPU's, or if a counter exceeds its budget on the default table.
"""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import pytest

import fake_cupy
import fake_gpu
import gputree
from bench import datasets, gpu_costs, gpu_parity
from bench.markdown import print_header, print_row
from gputree.training.ensemble.booster import Booster
from gputree.training.tree.device_selection import MIN_GPU_VALUES
from gputree.training.tree.verification import find_difference

# Each takes a number of rows, and has a default for it.
TABLES: dict[str, tuple[Callable[[int], datasets.Dataset], int]] = {
    "generated": (datasets.make_binary, gpu_costs.BUDGET_SHAPE[0]),
    "regression": (datasets.make_regression, 1_000_000),
    "100-classes": (partial(datasets.make_multiclass, n_classes=100), 100_000),
    "categories": (partial(datasets.make_mixed_type_frame, missing_fraction=0.1), 200_000),
    "wide": (partial(datasets.make_binary, n_columns=2000), 100_000),
    "fertility": (
        lambda n_rows: datasets.take_first_rows(datasets.load_fertility(), n_rows),
        2**18,
    ),
}
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "exact": ("DecisionTree", {"max_depth": 10}),
    "binned": ("DecisionTree", {"max_depth": 10, "max_bins": 255}),
    "boosting": ("GradientBoosting", {"n_estimators": 2, "max_depth": 8}),
    "forest": (
        "RandomForest",
        {"n_estimators": 2, "max_depth": 16, "max_bins": 255, "random_state": 0},
    ),
}
COLUMNS = {
    "Launches": "launches",
    "Warp instructions": "warp_instructions",
    "Sectors": "global_sectors",
    "Longest warps, summed": "longest_warp",
    "Global atomics": "global_atomics",
    "Shared atomic passes": "shared_atomic_passes",
}


def print_counters(name: str, counters: Counter[str]) -> None:
    active_lanes = counters["lane_instructions"] / counters["warp_instructions"]
    print_row(name, *(f"{counters[key]:,}" for key in COLUMNS.values()), f"{active_lanes:.1f}")


def take_work(gpu: Any, divisor: int = 1) -> gpu_costs.Work:
    """Return the counters divided by `divisor`, and reset them."""

    def divide(counts: Counter[str]) -> Counter[str]:
        return Counter({key: -(-count // divisor) for key, count in counts.items()})

    kernels = {kernel: divide(counters) for kernel, counters in gpu.counters.items()}
    work = gpu_costs.Work(kernels, divide(fake_cupy.call_counts), divide(fake_cupy.element_counts))
    for counts in (gpu.counters, fake_cupy.call_counts, fake_cupy.element_counts):
        counts.clear()
    return work


def measure_fit(model: Any, data: datasets.Dataset, gpu: Any) -> gpu_costs.Work:
    """Fit on the emulated GPU. Return the work of the fit or, in boosting, of a mean round."""
    inputs = data.X, data.y
    if isinstance(data.X, np.ndarray):  # A frame stays on the host.
        inputs = fake_cupy.asarray(data.X), fake_cupy.asarray(data.y)
    grow_rounds, round_work = Booster.grow_rounds, []

    def measure_rounds(booster: Booster, n_rounds: int, *arguments: Any) -> Any:
        take_work(gpu)
        losses = grow_rounds(booster, n_rounds, *arguments)
        round_work.append(take_work(gpu, n_rounds))
        return losses

    take_work(gpu)
    with mock.patch.object(Booster, "grow_rounds", measure_rounds):
        model.set_params(device="cuda").fit(*inputs)
    return round_work[0] if round_work else take_work(gpu)


def emulate_fit(name: str, data: datasets.Dataset, gpu: Any, has_budget: bool) -> bool:
    """Print the fit's counters. Return whether it equals the CPU's and is within its budgets."""
    family, options = MODELS[name]
    model = getattr(gputree, family + ("Classifier" if data.n_classes else "Regressor"))(**options)
    expected = gpu_parity.list_trees(model.set_params(device="cpu").fit(data.X, data.y))
    work = measure_fit(model, data, gpu)
    field = find_difference(gpu_parity.list_trees(model), expected)
    verdict = f"DIFFERS from the CPU's model in {field}" if field else "equals the CPU's model"
    note = f"{model!r} on {len(data.X):,} x {data.X.shape[1]}: {verdict}."
    title = "Each boosting round" if name == "boosting" else name.capitalize()
    print_header(title, note, "Kernel", *COLUMNS, "Active lanes")
    for kernel, counters in work.kernels.items():
        print_counters(kernel, counters)
    print_counters("Total", work.sum_counters())
    exceeded = []
    if has_budget:
        print_row("Budget", "", *(f"{budget:,}" for budget in gpu_costs.BUDGETS[name]), "", "", "")
        exceeded = gpu_costs.list_exceeded_budgets(name, work)
        print(f"\nEXCEEDS the budget of {', '.join(exceeded)}." if exceeded else "\nWithin budget.")
    print_host_costs(work)
    is_threshold_valid = (
        name != "binned" or not has_budget or check_gpu_threshold(work, data.X.size)
    )
    return field is None and not exceeded and is_threshold_valid


def print_host_costs(work: gpu_costs.Work) -> None:
    calls, sizes, estimate = work.calls, work.elements, gpu_costs.estimate_seconds(work)
    print(f"\nBlocking reads: {calls['get']}. Uploads: {calls['upload']}.", end="")
    for function in ("sort", "argsort", "cumsum"):
        print(f" CuPy {function}: {calls[function]} calls, {sizes[function]:,} elements.", end="")
    print(
        f"\nEstimate for an H100, not a measurement: {1000 * sum(estimate):.1f} ms, of which"
        f" {1000 * estimate.fixed_seconds:.1f} ms are launches, transfers and serial chains."
    )


def check_gpu_threshold(work: gpu_costs.Work, n_values: int) -> bool:
    """Return whether `device="auto"` takes the GPU only where it is estimated to be faster."""
    break_even = gpu_costs.estimate_break_even_values(gpu_costs.estimate_seconds(work), n_values)
    print(
        f"Estimated break-even with 16 CPU cores: {break_even:,.0f} values."
        f" MIN_GPU_VALUES is {MIN_GPU_VALUES:,}."
    )
    return 0 < break_even < MIN_GPU_VALUES


def run_sweep(seeds: range) -> bool:
    failure_count = 0
    for seed in seeds:
        try:
            print(gpu_parity.check_random_case(seed, 600), flush=True)
        except Exception as error:
            failure_count += 1
            print(f"FAILED seed {seed}, {gpu_parity.draw_case(seed)}: {error!r}", flush=True)
    print(f"{len(seeds) - failure_count} passed, {failure_count} failed")
    return failure_count == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", choices=TABLES, default="generated")
    parser.add_argument("--rows", type=int, help="use this many rows, without budgets")
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--sweep", type=int, metavar="COUNT", help="fit random cases instead")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    gpu = fake_gpu.install(pytest.MonkeyPatch())
    if options.sweep:
        results = [run_sweep(range(options.first_seed, options.first_seed + options.sweep))]
    else:
        make_table, n_rows = TABLES[options.table]
        data = make_table(options.rows or n_rows)
        has_budget = options.table == "generated" and data.X.shape == gpu_costs.BUDGET_SHAPE
        results = [emulate_fit(name, data, gpu, has_budget) for name in options.only]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
