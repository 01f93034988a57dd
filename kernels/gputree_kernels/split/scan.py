"""The rules shared by all split searches, and the scan of one tile of a sorted column.

position
    Identifies a threshold within a feature. In a sorted column, it is the index of the first key on
    the right.
tie-break key
    A split's candidate index, position and direction bit, packed into one integer. Among equal
    gains the lowest key wins.
min_gain
    A gain that the node's best split is known to reach. A scan may skip candidates below it.

A column with missing values is scanned twice. With missing values on the right, the left sums start
at zero, and the position of the first missing value is a candidate too: it splits on missingness.
With missing values on the left, the left sums start at the missing values' sums. With
`ignore_missing`, the column is scanned once, without them.

A candidate is excluded by the minimum child size, by a monotonic constraint, or because a random
threshold was sampled elsewhere.
"""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.layout import MISSING_KEY, Record, get_column_index, get_sample_index
from gputree_kernels.core.primitives import multiply_unfused, to_int64, to_uint64
from gputree_kernels.core.random import sample_fraction
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.criteria import Criterion
from gputree_kernels.jit import device_function
from gputree_kernels.targets import Sums, Target, get_sample_weight

NO_GAIN = -1.0
NO_TIE_BREAK_KEY = 2**63 - 1
CANDIDATE_SHIFT = 34
MAX_FEATURES = 2 ** (63 - CANDIDATE_SHIFT) - 1
# Candidates are filtered by cross-multiplying instead of dividing, with this margin for rounding.
FILTER_MARGIN = 1 - 2.0**-48
_MAX_FLOAT = sys.float_info.max


class MonotonicConstraints(NamedTuple):
    """Monotonic constraints on a child's mean, which is its first target sum over its weight."""

    monotonic_cst: Array  # One direction per feature.
    bounds: Array  # Shape (n_nodes, 2): the lower and upper bound.


class MonotonicConstraint(NamedTuple):
    """One feature's direction (-1, 0 or 1), and one node's bounds on its children's means."""

    direction: int
    low: float
    high: float


class SplitConstraints(NamedTuple):
    """The inclusive ranges of position and left weight that make both children large enough."""

    first: int
    last: int
    min_weight: int
    max_weight: int
    monotonic: MonotonicConstraint | None


@device_function
def get_monotonic_constraint(
    monotonic: MonotonicConstraints | None, node_id: int, feature: int
) -> MonotonicConstraint | None:
    if monotonic is None:
        return None
    direction = to_int64(monotonic.monotonic_cst[feature])
    return MonotonicConstraint(
        direction, monotonic.bounds[node_id, 0], monotonic.bounds[node_id, 1]
    )


@device_function
def satisfies_monotonic_constraint(
    monotonic: MonotonicConstraint | None, left_value: float, right_value: float
) -> bool:
    if monotonic is None:
        return True
    lower, upper = (
        (left_value, right_value) if monotonic.direction > 0 else (right_value, left_value)
    )
    return monotonic.direction == 0 or monotonic.low <= lower <= upper <= monotonic.high


@device_function
def satisfies_size_limits(constraints: SplitConstraints, position: int, left_weight: int) -> bool:
    is_in_range = constraints.first <= position <= constraints.last
    return is_in_range and constraints.min_weight <= left_weight <= constraints.max_weight


@device_function
def satisfies_constraints(
    constraints: SplitConstraints, position: int, left: Sums, total: Sums
) -> bool:
    """Return whether a split meets both the size limits and the monotonic constraint."""
    if (
        not satisfies_size_limits(constraints, position, left.weight)
        or not 0 < left.weight < total.weight
    ):
        return False
    right_mean = (total.target_sums[0] - left.target_sums[0]) / (total.weight - left.weight)
    return satisfies_monotonic_constraint(
        constraints.monotonic, left.target_sums[0] / left.weight, right_mean
    )


@device_function
def sample_threshold(node: Record, feature: int, low: float, high: float) -> float:
    """Sample uniformly between `low` and `high`, the feature's extremes in the node."""
    fraction = sample_fraction(node, feature, 0)
    return multiply_unfused(max(low, -_MAX_FLOAT), 1.0 - fraction) + multiply_unfused(
        min(high, _MAX_FLOAT), fraction
    )


class SplitContext(NamedTuple):
    """The arguments shared by all split searches of a level."""

    target: Target
    criterion: Criterion
    totals: Array
    min_rows: int
    n_features: int
    shuffling: int
    per_feature: bool = False  # Report each candidate feature's best split in its own row.
    # The remaining fields are None where they do not apply, which removes their code at compile
    # time.
    ignore_missing: bool | None = None
    monotonic: MonotonicConstraints | None = None
    # For `get_column_index`. Always set before a launch, so that fewer kernels are compiled.
    columns: Array | None = None
    random_thresholds: Any = None  # What the splitter needs to sample a random threshold.
    # A bitset of the features on which each node may split. It has no rows if all are allowed.
    allowed_features: Any = None


@device_function
def get_search_column(context: SplitContext, node_index: int, feature: int) -> int:
    """Return `get_column_index`, or a negative number if the node may not split on `feature`."""
    allowed, column = context.allowed_features, get_column_index(context.columns, feature)
    if len(allowed) > 0 and column >= 0:
        return column if allowed[node_index, feature >> 6] >> (feature & 63) & 1 else to_int64(-1)
    return column


class SplitCandidates(NamedTuple):
    """Each feature's best split, on the host, with a row per candidate and a column per node."""

    gains: Array
    tie_break_keys: Array
    split_info: Array | None = None  # For the gain ratio; see `gain_ratio.N_SPLIT_INFO`.


class SearchResults(NamedTuple):
    """A search's results on the device, flattened from the same rows and columns."""

    gains: Array
    tie_break_keys: Array
    split_info: Array | None = None
    left_sums: Array | None = None  # Left weight and target sum, where they save a pass.


class RowValues(NamedTuple):
    """The feature values of a level's sorted columns, for sampling random thresholds."""

    samples: Array
    values: Array  # Shape (n_columns, n_rows).


class SortedColumn(NamedTuple):
    """One feature's packed keys, and where its non-missing values end in one node."""

    keys: Array
    node_id: int
    feature: int
    column: int
    non_missing_end: int


@device_function
def pack_tie_break_key(candidate_index: int, position: int, direction_bit: int) -> int:
    """Return the key that ranks splits of equal gain; the lower key wins.

    `direction_bit` is 1 if missing values go left, or if a surrogate sends low values right.
    """
    return candidate_index << CANDIDATE_SHIFT | position << 1 | direction_bit


@device_function
def unpack_tie_break_key(key: int) -> tuple[int, int, int]:
    """Return the candidate index, position and direction bit."""
    return key >> CANDIDATE_SHIFT, (key & (1 << CANDIDATE_SHIFT) - 1) >> 1, key & 1


@device_function
def is_better_split(gain: float, key: int, best_gain: float, best_key: int) -> bool:
    """The one rule that ranks splits: the higher gain, and then the lower tie-break key."""
    return gain > best_gain or (gain == best_gain and key < best_key)


@device_function
def reduce_best_split(group: ThreadGroup, gain: float, key: int) -> tuple[float, int]:
    """Return the gain and key of the group's best split."""
    best_gain = group.reduce_max(gain)
    # Not in the return statement, which Python would copy into both branches.
    negated_key = -key if gain == best_gain else -NO_TIE_BREAK_KEY
    return best_gain, -group.reduce_max(negated_key)


@device_function
def update_best_split(
    gains: Array, tie_break_keys: Array, node_id: int, gain: float, key: int
) -> None:
    """Store `gain` and `key` at `node_id` if they are better than the stored split."""
    if is_better_split(gain, key, gains[node_id], tie_break_keys[node_id]):
        gains[node_id] = gain
        tie_break_keys[node_id] = key


class BestSplit(NamedTuple):
    """The best candidate of a scan so far."""

    gain: float
    key: int
    cutoff: float  # Just below the gain that a later candidate must reach.


@device_function
def make_best_split(min_gain: float) -> BestSplit:
    """Return the initial state of a scan that may skip gains below `min_gain`."""
    return BestSplit(NO_GAIN, to_int64(0), multiply_unfused(min_gain, FILTER_MARGIN))


@device_function
def evaluate_candidate(
    context: SplitContext,
    constraints: SplitConstraints,
    position: int,
    left: Sums,
    total: Sums,
    rank: int,
    best: BestSplit,
) -> BestSplit:
    """Return the better of `best` and the candidate split whose left sums are `left`.

    `position` is checked against `constraints`. `rank` orders the scan's candidates among equal
    gains: the candidate's key is `rank` times two, plus the criterion's direction bit.
    """
    numerator, denominator = context.criterion.compute_gain(context.target, left, total)
    # Most candidates fail this filter, so they cost no division and no constraint check.
    reaches_cutoff = numerator >= multiply_unfused(best.cutoff, denominator)
    if reaches_cutoff and satisfies_constraints(constraints, position, left, total):
        gain = numerator / denominator
        key = pack_tie_break_key(0, rank, context.criterion.is_reversed(left, total))
        if is_better_split(gain, key, best.gain, best.key):
            return BestSplit(gain, key, max(best.cutoff, multiply_unfused(gain, FILTER_MARGIN)))
    return best


@device_function
def get_node_sums(context: SplitContext, node: Record) -> Sums:
    return context.target.load(
        context.totals, node["first_sum"], context.target.count_target_sums(node)
    )


@device_function
def subtract_from_node_sums(
    context: SplitContext, node: Record, subtrahend: Sums, elements: Array, offset: int
) -> Sums:
    """Return the node's sums minus `subtrahend`, stored in `elements[offset:]`."""
    context.target.store(subtrahend, elements, offset)
    for k in range(1 + len(subtrahend.target_sums)):
        elements[to_uint64(offset + k)] = (
            context.totals[node["first_sum"] + k] - elements[offset + k]
        )
    return context.target.load(elements, offset, len(subtrahend.target_sums))


@device_function
def count_missing_sides(ignore_missing: bool | None, has_missing: bool) -> int:
    """Return 2 if missing values must be tried on both sides, and 1 otherwise."""
    return 1 + to_int64(has_missing and ignore_missing is None)


@device_function
def find_first_missing(keys: Array, begin: int, end: int) -> int:
    """Return the position of the first missing value in `keys[begin:end]`, or `end`."""
    if keys[to_uint64(end - 1)] >> 32 != MISSING_KEY:
        return end
    while begin < end:
        middle = (begin + end) >> 1
        if keys[to_uint64(middle)] >> 32 == MISSING_KEY:
            end = middle
        else:
            begin = middle + 1
    return begin


@device_function
def _get_value(row_values: RowValues, column: SortedColumn, position: int) -> float:
    row = row_values.samples[get_sample_index(column.keys[to_uint64(position)])] >> 32
    return row_values.values[column.column, to_uint64(row)]


@device_function
def _get_position_range(
    row_values: RowValues | None, node: Record, column: SortedColumn
) -> tuple[int, int]:
    """Return the first and last candidate position. They are equal for a random threshold."""
    first, last = to_int64(node["begin"]) + 1, column.non_missing_end
    if row_values is None:
        return first, last
    if last < first:
        return first, last
    low, high = _get_value(row_values, column, first - 1), _get_value(row_values, column, last - 1)
    threshold = max(sample_threshold(node, column.feature, low, high), low)
    while first < last and low < high:
        middle = (first + last) >> 1
        value = _get_value(row_values, column, middle)
        if value > threshold or value == high:
            last = middle
        else:
            first = middle + 1
    return last, last


@device_function
def make_split_constraints(
    context: SplitContext, node: Record, column: SortedColumn, weight: int, missing_go_left: int
) -> SplitConstraints:
    """Return the constraints for one scan of `column`, whose scanned samples total `weight`."""
    begin, end = to_int64(node["begin"]), to_int64(node["end"])
    if context.ignore_missing is not None:
        end = column.non_missing_end
    n_missing_left = missing_go_left * (end - column.non_missing_end)
    first, last = _get_position_range(context.random_thresholds, node, column)
    min_weight = context.criterion.get_min_child_weight(node, weight)
    return SplitConstraints(
        max(begin + context.min_rows - n_missing_left, first),
        min(
            end - context.min_rows - n_missing_left, column.non_missing_end - missing_go_left, last
        ),
        min_weight,
        weight - min_weight,
        get_monotonic_constraint(context.monotonic, column.node_id, column.feature),
    )


@device_function
def has_candidates(keys: Array, begin: int, end: int, constraints: SplitConstraints) -> bool:
    """Return whether the value changes at a valid position from `begin` to `end`."""
    first, last = max(begin, constraints.first), min(end - 1, constraints.last)
    return first <= last and keys[to_uint64(first - 1)] >> 32 != keys[to_uint64(last)] >> 32


@device_function
def sum_tile(
    target: Target, keys: Array, begin: int, end: int, step: int, total: Sums, initial: Sums
) -> tuple[Sums, int]:
    """Return `initial` plus the sums of `keys[begin:end:step]`, and their deviation sum."""
    mean = total.target_sums[0] / total.weight
    sums, deviation_sum = initial, 0
    for position in range(begin, end, step):
        key = keys[to_uint64(position)]
        updated = target.add_sample(sums, key, get_sample_weight(target.weights, key))
        sums, deviation_sum = updated, deviation_sum + target.compute_deviation(sums, updated, mean)
    return sums, deviation_sum


@device_function
def probe_tile(
    context: SplitContext,
    keys: Array,
    begin: int,
    before: Sums,
    total: Sums,
    constraints: SplitConstraints,
) -> float:
    """Return the gain at a tile's first position: a value for `min_gain` that needs no scan."""
    if not satisfies_constraints(constraints, begin, before, total):
        return NO_GAIN
    if keys[to_uint64(begin - 1)] >> 32 == keys[to_uint64(begin)] >> 32:
        return NO_GAIN
    numerator, denominator = context.criterion.compute_gain(context.target, before, total)
    return numerator / denominator


@device_function
def scan_tile(
    context: SplitContext,
    keys: Array,
    begin: int,
    end: int,
    before: Sums,
    total: Sums,
    constraints: SplitConstraints,
    min_gain: float,
) -> tuple[float, int]:
    """Return the tile's best gain, if it reaches `min_gain`, and its tie-break key.

    `before` holds the left sums at `begin`, and may be modified in place.
    """
    target, left, best = context.target, before, make_best_split(min_gain)
    previous = keys[to_uint64(max(begin, constraints.first) - 1)] >> 32
    for position in range(begin, end):
        key = keys[to_uint64(position)]
        if key >> 32 != previous:
            best = evaluate_candidate(context, constraints, position, left, total, position, best)
        previous = key >> 32
        left = target.add_sample(left, key, get_sample_weight(target.weights, key))
    return best.gain, best.key
