"""Budgets for the emulator's counters, and an estimate of the time that they would take on an H100.

The estimate ranks designs. It is not a measurement: it ignores caches, and overlaps nothing.
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

BUDGET_SHAPE = (1_000_000, 28)
BUDGETED_COUNTERS = ("warp_instructions", "global_sectors", "longest_warp")
BUDGETS = {
    "binned": (170_000_000, 80_000_000, 100_000),
    "exact": (500_000_000, 200_000_000, 150_000),
    "boosting": (100_000_000, 40_000_000, 40_000),  # Per round.
    "forest": (500_000_000, 200_000_000, 300_000),
}

# From the H100's specification: 528 schedulers at 1.7 GHz, and 3 TB/s.
INSTRUCTIONS_PER_SECOND, SECTORS_PER_SECOND = 9e11, 9e10
# Assumed: 8 cycles per instruction of a serial chain, and the host's latencies.
CHAIN_INSTRUCTIONS_PER_SECOND, LAUNCH_SECONDS, TRANSFER_SECONDS = 2e8, 10e-6, 20e-6
# Measured at commit 10f443e (docs/gpu.md): CuPy's sort, and a binned tree on 16 CPU cores.
SORTED_KEYS_PER_SECOND, CPU_VALUES_PER_SECOND = 280e6 / 0.021, 280e6 / 1.05


class Work(NamedTuple):
    """What a fit, or a part of it, asks of the GPU."""

    kernels: dict[str, Counter[str]]
    calls: Counter[str]  # Of CuPy's functions.
    elements: Counter[str]  # Of their first arguments.

    def sum_counters(self) -> Counter[str]:
        return sum(self.kernels.values(), Counter())


class Estimate(NamedTuple):
    fixed_seconds: float  # Launches, transfers and serial chains, which hardly depend on the rows.
    throughput_seconds: float


def estimate_seconds(work: Work) -> Estimate:
    """Charge each kernel for the most limiting of its three counters."""
    fixed = TRANSFER_SECONDS * (work.calls["get"] + work.calls["upload"])
    fixed += LAUNCH_SECONDS * (work.sum_counters()["launches"] + work.calls["sort"])
    throughput = (work.elements["sort"] + work.elements["argsort"]) / SORTED_KEYS_PER_SECOND
    for counters in work.kernels.values():
        seconds = max(
            counters["warp_instructions"] / INSTRUCTIONS_PER_SECOND,
            counters["global_sectors"] / SECTORS_PER_SECOND,
        )
        throughput += seconds
        fixed += max(counters["longest_warp"] / CHAIN_INSTRUCTIONS_PER_SECOND - seconds, 0)
    return Estimate(fixed, throughput)


def estimate_break_even_values(estimate: Estimate, n_values: int) -> float:
    """Return the table size above which a binned tree is faster on an initialized GPU."""
    saved_per_value = 1 / CPU_VALUES_PER_SECOND - estimate.throughput_seconds / n_values
    return estimate.fixed_seconds / saved_per_value


def list_exceeded_budgets(name: str, work: Work) -> list[str]:
    totals = work.sum_counters()
    budgets = zip(BUDGETED_COUNTERS, BUDGETS[name], strict=True)
    return [counter for counter, budget in budgets if totals[counter] > budget]
