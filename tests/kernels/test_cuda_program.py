"""`CudaProgram`: control flow on the device, and the transfers that a fit still needs."""

import numpy as np
import pytest

import fake_cupy
from bench.gpu_parity import CASES, list_trees, make_data
from gputree import DecisionTreeClassifier, GradientBoostingClassifier
from gputree.training.ensemble.booster import Booster
from gputree.training.tree.verification import find_difference
from gputree_kernels.backends.cuda import open_cuda
from gputree_kernels.backends.frontier import Frontier
from gputree_kernels.backends.launcher import COUNTDOWN, Count
from gputree_kernels.jit import device_function

X, Y, _ = make_data(CASES["two classes"], 600)
OUTER, INNER, TOTAL, IS_ODD = range(4)


@device_function
def assign_affine(item, group, values, destination, source, factor, offset):
    if group.get_rank() == 0:
        values[destination] = factor * values[source] + offset


def launch_nested_loops(launcher, values, expected_trips, host_calls):
    """The inner loop's trip count differs in every outer trip."""

    def assign(*arguments):
        launcher.run_block(assign_affine, values, *arguments)

    def launch_inner_body():
        assign(INNER, INNER, 1, -1)
        launcher.run(assign_affine, 1, 0, values, TOTAL, TOTAL, 1, 1)

    def launch_outer_body():
        assign(INNER, OUTER, 1, 0)
        launcher.repeat(launch_inner_body, Count(values, INNER), expected_trips[1])
        assign(IS_ODD, IS_ODD, -1, 1)
        launcher.run_if(Count(values, IS_ODD), lambda: assign(TOTAL, TOTAL, 3, 0))
        launcher.call_if(Count(values, IS_ODD), lambda: host_calls.append(int(values[TOTAL])))
        assign(OUTER, OUTER, 1, -1)

    launcher.repeat(launch_outer_body, Count(values, OUTER), expected_trips[0])


@pytest.mark.parametrize("expected_trips", [(1, 1), (2, 3), (20, 20), (COUNTDOWN, 2)])
@pytest.mark.parametrize("max_launches", [1, 7, 2000])
def test_program_result_is_independent_of_predictions(
    gpu, monkeypatch, expected_trips, max_launches
):
    monkeypatch.setattr(
        "gputree_kernels.backends.cuda.launcher.MAX_LAUNCHES_PER_READ", max_launches
    )
    device, values, host_calls = open_cuda(0), fake_cupy.zeros(4, np.int64), []
    program = device.record(
        lambda launcher: launch_nested_loops(launcher, values, expected_trips, host_calls)
    )
    for n_trips in (5, 2):
        values[:], values[OUTER] = 0, n_trips
        host_calls.clear()
        program.execute()
        total, expected_calls = 0, []
        for trip in range(n_trips):
            total += n_trips - trip
            if trip % 2 == 0:
                expected_calls.append(total := 3 * total)
        assert (int(values[TOTAL]), host_calls) == (total, expected_calls)


def assert_equals_cpu_model(model):
    expected = list_trees(model.set_params(device="cpu").fit(X, Y))
    assert find_difference(list_trees(model.set_params(device="cuda").fit(X, Y)), expected) is None


MODELS = pytest.mark.parametrize(
    "model",
    [
        DecisionTreeClassifier(max_depth=6, max_bins=16, random_state=0),
        GradientBoostingClassifier(n_estimators=2, max_depth=5, max_bins=16, random_state=0),
    ],
    ids=["tree", "boosting"],
)


@MODELS
def test_capacity_growth_inside_a_program_keeps_the_model(gpu, monkeypatch, model):
    for name in ("INITIAL_NODES", "INITIAL_RECORDS", "INITIAL_SUMS"):
        monkeypatch.setattr(f"gputree.training.tree.frontier.{name}", 1)
    devices, reserve = [], Frontier.reserve
    monkeypatch.setattr(
        Frontier, "reserve", lambda self: devices.append(self.device.name) or reserve(self)
    )
    assert_equals_cpu_model(model)
    assert devices.count("cuda:0") >= 2


@MODELS
def test_several_histogram_batches_keep_the_model(gpu, model):
    get_tuning, n_batches = gpu.get_histogram_tuning, []
    for budget_bytes in (2**26, 2**13):
        gpu.get_histogram_tuning = lambda *arguments, size=budget_bytes: get_tuning(
            *arguments
        )._replace(budget_bytes=size, min_rows=1)
        gpu.counters.clear()
        assert_equals_cpu_model(model)
        n_batches.append(gpu.counters["plan_batch"]["launches"])
    assert n_batches[1] > n_batches[0]


def test_binned_tree_of_depth_10_needs_at_most_15_transfers_each_way(gpu):
    on_gpu = fake_cupy.asarray(X), fake_cupy.asarray(Y)
    fake_cupy.call_counts.clear()
    model = DecisionTreeClassifier(max_depth=10, max_bins=255, device="cuda").fit(*on_gpu)
    assert fake_cupy.call_counts["get"] <= 15
    assert fake_cupy.call_counts["upload"] <= 15
    assert model.get_depth() == 10


@pytest.mark.parametrize(
    "options",
    [
        {"max_depth": 3},
        {"categorical_features": [1, 5], "max_leaf_nodes": 6, "max_depth": None, "subsample": 0.7},
    ],
    ids=["plain", "categories, leaf limit, subsample"],
)
def test_boosting_round_needs_at_most_one_transfer_each_way(gpu, monkeypatch, options):
    n_rounds, counts, grow_rounds = 12, [], Booster.grow_rounds

    def count_transfers(*arguments):
        fake_cupy.call_counts.clear()
        losses = grow_rounds(*arguments)
        counts.append((len(losses), fake_cupy.call_counts["get"], fake_cupy.call_counts["upload"]))
        return losses

    monkeypatch.setattr(Booster, "grow_rounds", count_transfers)
    assert_equals_cpu_model(
        GradientBoostingClassifier(n_estimators=n_rounds, max_bins=16, random_state=0, **options)
    )
    n_counted_rounds, n_reads, n_uploads = counts[-1]
    assert n_counted_rounds == n_rounds
    assert 0 < n_reads <= n_rounds
    assert n_uploads <= n_rounds
