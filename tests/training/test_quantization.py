"""Feature quantization: a column's bins depend only on its values and the sample weights."""

import numpy as np
import pytest

from gputree.data.table import Table
from gputree.training.quantization import SampleCounts, bin_table
from gputree.training.state.weights import simplify_weights
from gputree_kernels.backends.cpu.device import CpuDevice
from gputree_kernels.backends.cuda import open_cuda
from gputree_kernels.core.arrays import to_host
from gputree_kernels.split.histogram.edges import MIN_BIN_FRACTION

parametrize_float_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def bin_blocks(blocks, max_bins, weights=None, device=None):
    """Return the bin indices, and per column the [min, max] of each non-missing bin."""
    device = device or CpuDevice(1)
    table = Table(tuple(blocks), len(blocks[0]), sum(block.shape[1] for block in blocks))
    simplified = simplify_weights(None if weights is None else device.upload(weights))
    bins, ranges = bin_table(
        table, SampleCounts(simplified.rows, simplified.to_integers()), max_bins, device
    )
    columns = np.split(np.column_stack([ranges.lowest, ranges.highest]), ranges.bin_offsets[1:-1])
    return to_host(bins), [column[:-1].tolist() for column in columns]


def bin_column(x, max_bins, weights=None):
    """Bin one column, and assert that its bins are at most `max_bins`, sorted and tight."""
    bins, (ranges,) = bin_blocks([x.reshape(-1, 1)], max_bins, weights)
    has_weight = np.ones(len(x), bool) if weights is None else weights > 0
    is_missing, bin_indices = np.isnan(x), bins[:, 0]
    assert len(ranges) <= max_bins
    assert (bin_indices[is_missing] == len(ranges)).all()

    order = np.flatnonzero(has_weight & ~is_missing)
    order = order[np.argsort(x[order])]
    lowest, highest = np.reshape(ranges, (-1, 2)).T
    assert (highest[:-1] < lowest[1:]).all()
    np.testing.assert_array_equal(bin_indices[order], np.searchsorted(highest, x[order]))
    _, starts, sizes = np.unique(bin_indices[order], return_index=True, return_counts=True)
    np.testing.assert_array_equal(x[order][starts], lowest)
    np.testing.assert_array_equal(x[order][starts + sizes - 1], highest)
    return bin_indices, ranges


def assert_same_bins(actual, expected):
    np.testing.assert_array_equal(actual[0], expected[0], strict=True)
    assert actual[1] == expected[1]


def make_varied_table(n_rows=3000, dtype=np.float32):
    """Six columns: distinct, repeated, zero-inflated, long-tailed, binary and with NaN."""
    rng = np.random.default_rng(0)
    normal = rng.standard_normal((6, n_rows))
    columns = [normal[0], np.round(normal[1] * 20), np.maximum(normal[2], 0)]
    columns += [np.floor(np.exp(2 * normal[3])), normal[4] > 1]
    columns += [np.where(rng.random(n_rows) < 0.3, np.nan, normal[5])]
    return np.column_stack(columns).astype(dtype)


def make_weights(kind, n_rows):
    rng = np.random.default_rng(1)
    if kind == "integer":
        return rng.integers(0, 4, n_rows).astype(float)
    return rng.lognormal(size=n_rows) if kind == "fractional" else None


parametrize_weights = pytest.mark.parametrize("weighting", [None, "integer", "fractional"])


class TestQuantiles:
    @parametrize_float_dtypes
    @pytest.mark.parametrize("weighting", [None, "integer"])
    @pytest.mark.parametrize("max_bins", [2, 3, 16, 255, 256, 1000])
    def test_each_bin_ends_at_a_quantile(self, dtype, weighting, max_bins):
        x = np.random.default_rng(0).standard_normal(5003).astype(dtype)
        weights = make_weights(weighting, len(x))
        ordered = np.sort(x if weights is None else np.repeat(x, weights.astype(int)))
        ends = [-(-k * len(ordered) // max_bins) - 1 for k in range(1, max_bins + 1)]
        _, ranges = bin_column(x, max_bins, weights)
        assert [highest for _, highest in ranges] == ordered[ends].tolist()

    def test_fractional_weights_move_the_quantiles(self):
        x = np.arange(5000, dtype=np.float32)
        weights = make_weights("fractional", len(x)) * np.linspace(0.01, 1, len(x))
        cumulative_weights = np.cumsum(weights)
        ends = np.searchsorted(cumulative_weights, cumulative_weights[-1] * np.arange(1, 20) / 20)
        _, ranges = bin_column(x, 20, weights)
        assert [highest for _, highest in ranges] == [*ends, 4999]

    @parametrize_weights
    @pytest.mark.parametrize("max_bins", [2, 3, 5, 15, 16, 17, 255, 256])
    def test_bin_count_is_at_most_max_bins(self, weighting, max_bins):
        for x in make_varied_table().T:
            _, ranges = bin_column(x.copy(), max_bins, make_weights(weighting, len(x)))
            assert 2 <= len(ranges) <= max_bins

    @pytest.mark.parametrize("max_bins", [2, 15, 16, 255, 256])
    def test_low_cardinality_column_gets_one_bin_per_value(self, max_bins):
        x = np.r_[np.arange(max_bins), np.full(5000, max_bins // 2), np.nan].astype(np.float32)
        assert bin_column(x, max_bins)[1] == [[value, value] for value in range(max_bins)]

    @pytest.mark.parametrize(
        "frequent_value", [-1.0, 999.5, 2000.0], ids=["start", "middle", "end"]
    )
    @pytest.mark.parametrize("n_copies", [2000, 200_000])
    def test_frequent_value_gets_one_bin_and_frees_the_rest(self, frequent_value, n_copies):
        x = np.r_[np.arange(2000), np.full(n_copies, frequent_value)].astype(np.float32)
        bin_indices, ranges = bin_column(x, 64)
        assert [frequent_value, frequent_value] in ranges
        assert len(ranges) >= 64 * MIN_BIN_FRACTION
        assert np.bincount(bin_indices[:2000]).max() <= 1.25 * 2000 / 63


class TestInvariance:
    @parametrize_float_dtypes
    @parametrize_weights
    def test_bins_are_invariant_to_row_order(self, dtype, weighting):
        X, weights = make_varied_table(dtype=dtype), make_weights(weighting, 3000)
        bins, ranges = bin_blocks([X], 40, weights)
        for order in (np.random.default_rng(2).permutation(3000), np.argsort(X[:, 1])):
            reordered_weights = None if weights is None else weights[order]
            assert_same_bins(bin_blocks([X[order]], 40, reordered_weights), (bins[order], ranges))

    @parametrize_weights
    def test_bins_are_invariant_to_other_columns(self, weighting):
        X, weights = make_varied_table(), make_weights(weighting, 3000)
        bins, ranges = bin_blocks([X], 40, weights)
        for k, x in enumerate(X.T):
            assert_same_bins(bin_column(x.copy(), 40, weights), (bins[:, k], ranges[k]))

    def test_bins_are_invariant_to_block_layout_and_dtype(self):
        X = make_varied_table()
        blocks = [X[:, :1].astype(float), X[:, 1:4].copy(), X[:, 4:].astype(float)]
        assert_same_bins(bin_blocks(blocks, 40), bin_blocks([X], 40))

    @parametrize_weights
    @pytest.mark.parametrize("budget", [1, 60_000, 200_000])
    def test_bins_are_invariant_to_sort_budget(self, monkeypatch, weighting, budget):
        X, weights = make_varied_table(), make_weights(weighting, 3000)
        expected = bin_blocks([X], 40, weights)
        monkeypatch.setattr("gputree.training.quantization.SORT_BYTES_PER_VALUE", 0)
        monkeypatch.setattr("gputree.training.quantization.MIN_SORT_BYTES", budget)
        assert_same_bins(bin_blocks([X], 40, weights), expected)

    @parametrize_weights
    def test_bins_are_invariant_to_thread_count(self, weighting):
        X, weights = make_varied_table(40_000), make_weights(weighting, 40_000)
        assert_same_bins(bin_blocks([X], 40, weights, CpuDevice(4)), bin_blocks([X], 40, weights))

    @pytest.mark.parametrize("weighting", [None, "integer"])
    @pytest.mark.parametrize("free_bytes", [10_000, 2**34], ids=["streamed", "resident"])
    def test_bins_are_invariant_to_gpu_chunk_size(self, gpu, monkeypatch, weighting, free_bytes):
        X, weights = make_varied_table(700), make_weights(weighting, 700)
        expected = bin_blocks([X], 40, weights)
        monkeypatch.setattr("gputree_kernels.backends.cuda.memory.CHUNK_BYTES", 3000)
        monkeypatch.setattr("gputree.training.quantization.MIN_SORT_BYTES", 0)
        gpu.get_free_memory = lambda _: free_bytes
        assert_same_bins(bin_blocks([X], 40, weights, open_cuda(None)), expected)


class TestSampleWeights:
    @parametrize_float_dtypes
    @pytest.mark.parametrize("max_bins", [2, 40, 255])
    def test_integer_sample_weight_equals_repeated_samples(self, dtype, max_bins):
        X, weights = make_varied_table(dtype=dtype), make_weights("integer", 3000)
        weights[7] = 5000
        repeated_rows = np.repeat(np.arange(3000), weights.astype(int))
        bins, ranges = bin_blocks([X], max_bins, weights)
        assert_same_bins((bins[repeated_rows], ranges), bin_blocks([X[repeated_rows]], max_bins))

    @parametrize_weights
    def test_zero_sample_weight_equals_removed_samples(self, weighting):
        X, weights = make_varied_table(), make_weights(weighting, 3000)
        weights = np.ones(3000) if weights is None else weights
        weights[::3], X[::6], X[3::6] = 0, 1e30, -np.inf
        has_weight = weights > 0
        bins, ranges = bin_blocks([X], 40, weights)
        assert_same_bins(
            (bins[has_weight], ranges), bin_blocks([X[has_weight]], 40, weights[has_weight])
        )

    def test_tiny_positive_weight_is_not_dropped(self):
        weights = np.array([1e-30, 1.0, 1e-30])
        assert len(bin_column(np.arange(3, dtype=np.float32), 3, weights)[1]) == 3


@parametrize_float_dtypes
class TestSpecialValues:
    def test_missing_values_have_a_separate_bin_and_do_not_shift_edges(self, dtype):
        x = np.arange(1000, dtype=dtype)
        bin_indices, ranges = bin_column(
            np.r_[x, np.tile([np.nan, -np.nan], 900).astype(dtype)], 10
        )
        assert set(bin_indices[1000:]) == {10}
        assert_same_bins((bin_indices[:1000], ranges), bin_column(x, 10))

    @pytest.mark.parametrize("n_rows", [1, 100])
    def test_all_missing_and_constant_columns(self, dtype, n_rows):
        assert bin_column(np.full(n_rows, np.nan, dtype), 10)[1] == []
        assert bin_column(np.full(n_rows, 7, dtype), 10)[1] == [[7, 7]]

    def test_infinities_are_binned_and_signed_zeros_are_equal(self, dtype):
        tiny, huge = np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max
        x = np.array([-np.inf, -huge, -tiny, -0.0, 0.0, tiny, huge, np.inf, np.nan], dtype)
        assert bin_column(x, 7)[0].tolist() == [0, 1, 2, 3, 3, 4, 5, 6, 7]
        assert bin_column(x, 2)[1] == [[-np.inf, 0], [tiny, np.inf]]

    def test_adjacent_floats_get_separate_bins(self, dtype):
        x = 1 + np.arange(10, dtype=dtype) * np.finfo(dtype).eps
        assert bin_column(x, 10)[0].tolist() == list(range(10))


class TestStorage:
    @pytest.mark.parametrize(
        ("max_bins", "dtype"),
        [(2, np.uint8), (255, np.uint8), (256, np.uint16), (65535, np.uint16)],
    )
    def test_bin_dtype_holds_all_bins_and_the_missing_bin(self, max_bins, dtype):
        bin_indices, _ = bin_column(np.r_[np.arange(70_000), np.nan].astype(np.float32), max_bins)
        assert bin_indices.dtype == dtype
        np.testing.assert_array_equal(np.unique(bin_indices), np.arange(max_bins + 1))

    def test_low_cardinality_column_uses_uint8_for_any_max_bins(self):
        x = np.r_[np.arange(1000) % 255, np.nan].astype(np.float32)
        assert bin_column(x, 65535)[0].dtype == np.uint8
