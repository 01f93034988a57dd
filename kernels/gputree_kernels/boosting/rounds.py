"""The steps between boosted trees: row sampling, the roots of each batch, and recording losses."""

from __future__ import annotations

from typing import NamedTuple

from gputree_kernels.boosting.losses import ROWS_PER_ITEM, get_row_range
from gputree_kernels.core.arrays import Array, Float64Array, Int64Array
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.core.random import derive_key, derive_seed, sample_uniform_value
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.grow.frontier import Roots
from gputree_kernels.grow.partition import accumulate_counts, write_count
from gputree_kernels.jit import device_function
from gputree_kernels.targets import get_sample_weight

# Indices into `Rounds.status`.
ROUND, ROUNDS_LEFT, N_ROOTS, FIRST_TREE, TREES_LEFT, HAS_DIVERGED = range(ROUND_STATUS_LENGTH := 6)
# The mean losses of a round. The out-of-bag samples have one before it and one after it.
TRAINING_LOSS, VALIDATION_LOSS, OUT_OF_BAG_BEFORE, OUT_OF_BAG_AFTER = range(N_LOSSES := 4)


class Rounds(NamedTuple):
    status: Int64Array
    seed: int
    n_trees: int  # Per round.
    batch_size: int
    n_rows: int
    # For each item of rows, how many in-bag rows precede it, and then their total.
    bag_offsets: Int64Array


class Bag(NamedTuple):
    """A round's sample of rows, as integer weights that are 0 outside it."""

    fraction: float
    row_numbers: Array  # Each row's index among all processes' rows. Empty if that is its index.
    n_global_rows: int
    in_bag_weights: Int64Array
    out_of_bag_weights: Int64Array


@device_function
def _derive_round_seed(rounds: Rounds, tree: int) -> int:
    """Return a tree's seed. That of tree `n_trees` samples the rows."""
    return derive_seed(rounds.seed, rounds.status[ROUND] * (rounds.n_trees + 1) + tree)


@device_function
def sample_bag(
    item: int, group: ThreadGroup, rounds: Rounds, weights: Array | None, bag: Bag
) -> None:
    begin, end, step = get_row_range(item, group, rounds.n_rows)
    seed, count = to_int64(_derive_round_seed(rounds, rounds.n_trees)), to_int64(0)
    # One random row is always included, so that the bag is never empty.
    included_row = to_int64(derive_key(seed, 0) % to_uint64(bag.n_global_rows))
    for row in range(begin, end, step):
        number = bag.row_numbers[to_uint64(row)] if len(bag.row_numbers) else row
        is_sampled = sample_uniform_value(seed, number) <= bag.fraction
        is_in_bag = to_int64(is_sampled) | to_int64(number == included_row)
        weight = get_sample_weight(weights, row << 1)
        bag.in_bag_weights[to_uint64(row)] = weight & -is_in_bag
        bag.out_of_bag_weights[to_uint64(row)] = weight & is_in_bag - 1
        count += is_in_bag
    write_count(group, rounds.bag_offsets, item, count)


@device_function
def accumulate_bag_counts(item: int, group: ThreadGroup, bag_offsets: Int64Array) -> None:
    accumulate_counts(group, bag_offsets, len(bag_offsets) - 1)


@device_function
def start_batch(item: int, group: ThreadGroup, rounds: Rounds, roots: Roots) -> None:
    """Describe the round's next trees in `roots`, whose count is `status[N_ROOTS]`."""
    status = rounds.status
    first_tree = status[FIRST_TREE] + status[N_ROOTS] if status[TREES_LEFT] else 0
    n_roots = min(rounds.batch_size, rounds.n_trees - first_tree)
    status[FIRST_TREE], status[N_ROOTS] = first_tree, n_roots
    status[TREES_LEFT] = rounds.n_trees - first_tree - n_roots
    for tree in range(n_roots):
        roots.starts[tree + 1] = (tree + 1) * rounds.bag_offsets[len(rounds.bag_offsets) - 1]
        roots.seeds[tree] = _derive_round_seed(rounds, first_tree + tree)


@device_function
def write_root_samples(
    item: int,
    group: ThreadGroup,
    rounds: Rounds,
    in_bag_weights: Array | None,
    all_samples: Int64Array,
    samples: Int64Array,
) -> None:
    """Copy one item of in-bag rows to one root, with each label set to the gradient index."""
    n_items = len(rounds.bag_offsets) - 1
    tree, item = item // n_items, item % n_items
    first_gradient = (rounds.status[FIRST_TREE] + tree) * rounds.n_rows
    root_samples = samples[tree * rounds.bag_offsets[n_items] :]
    begin, offset, stop = (
        item * ROWS_PER_ITEM,
        rounds.bag_offsets[item],
        rounds.bag_offsets[item + 1],
    )
    end = min(begin + ROWS_PER_ITEM, rounds.n_rows)
    if stop - offset == end - begin:
        for index in range(group.get_rank(), end - begin, group.get_size()):
            sample = all_samples[to_uint64(begin + index)]
            root_samples[to_uint64(offset + index)] = sample + first_gradient
        return
    for base in range(begin, end, group.get_size()):
        row = min(base + group.get_rank(), end - 1)
        is_in_bag = to_int64(get_sample_weight(in_bag_weights, row << 1) > 0)
        is_in_bag &= to_int64(base + group.get_rank() < end)
        n_before, n_in_bag = group.count_votes(is_in_bag)
        # A single thread writes every row and overwrites it later, as a branch would mispredict.
        if offset < stop if group.get_size() == 1 else is_in_bag:
            root_samples[to_uint64(offset + n_before)] = (
                all_samples[to_uint64(row)] + first_gradient
            )
        offset += n_in_bag


@device_function
def finish_round(
    item: int, group: ThreadGroup, status: Int64Array, losses: Float64Array, history: Float64Array
) -> None:
    """Store the round's `losses` in `history`, whose rows are in reverse order."""
    status[ROUND] += 1
    status[ROUNDS_LEFT] -= 1
    for k in range(N_LOSSES):
        history[status[ROUNDS_LEFT], k] = losses[k]
