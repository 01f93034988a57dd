"""Precompiled kernels load only on a CPU that has their instructions, and give the same results."""

import numpy as np
import pytest
from numba.core.codegen import get_host_cpu_features

from gputree_kernels import cpu_targets, jit, pipeline
from gputree_kernels.core.intrinsics import prefer_avx512
from gputree_kernels.core.primitives import partition_eight
from gputree_kernels.cpu_targets import X86_64_V3, X86_64_V4, list_supported_targets

pytestmark = pytest.mark.skipif(
    X86_64_V3 not in list_supported_targets(get_host_cpu_features()), reason="needs x86-64-v3"
)


def partition_keys(keys, limit, scratch):
    prefer_avx512()
    return partition_eight(keys, 0, len(keys), limit, 0, scratch, 0)


def add_first_two(values):
    return values[0] + values[1]


def format_features(features):
    return ",".join(f"+{feature}" for feature in features)


def check_partition(kernel):
    generator = np.random.default_rng(0)
    for count in range(9):
        keys, scratch = generator.integers(-9, 9, count), np.zeros(8, np.int64)
        below, others = keys[keys < 2].tolist(), keys[keys >= 2].tolist()
        assert kernel(keys, 2, scratch) == len(below)
        assert keys[: len(below)].tolist() == below
        assert scratch[: len(others)].tolist() == others


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    yield tmp_path / "gputree"
    jit._list_loadable_targets.cache_clear()


def compile_portably(function, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline, "portable_targets", [X86_64_V3, X86_64_V4])
        kernel = jit.compile_for_cpu(function)
        kernel(*arguments)
    (result,) = kernel.overloads.values()
    return result.library


def test_only_kernels_that_prefer_avx512_get_a_variant_for_it(cache_directory):
    assert not compile_portably(add_first_two, np.arange(2)).variants
    library = compile_portably(partition_keys, np.arange(8), 2, np.arange(8))
    (variant,) = library.variants
    assert "vpcompressq" in variant.get_asm_str()
    assert "zmm" not in library.get_asm_str()
    assert len(list(cache_directory.iterdir())) == 3


@pytest.mark.parametrize("missing_feature", [None, "avx2", "bmi2"])
def test_portable_code_loads_only_if_the_cpu_has_every_feature(missing_feature, monkeypatch):
    compile_portably(partition_keys, np.arange(8), 2, np.arange(8))
    features = format_features(X86_64_V3.features - {missing_feature})
    monkeypatch.setattr(cpu_targets, "get_host_cpu_features", lambda: features)
    jit._list_loadable_targets.cache_clear()
    kernel = jit.compile_for_cpu(partition_keys)
    check_partition(kernel)
    assert bool(kernel._cache_hits) == (missing_feature is None)


def test_supported_targets_need_the_features_in_the_cpu_and_in_numbas_settings(monkeypatch):
    v3, v4 = format_features(X86_64_V3.features), format_features(X86_64_V4.features)
    for host, configured, expected in [
        (v4, v4, [X86_64_V4, X86_64_V3]),
        (v4, v4.replace("+avx512vl", "-avx512vl"), [X86_64_V3]),
        (v3, v4, [X86_64_V3]),
        (v4, "", []),
        ("", v4, []),
    ]:
        monkeypatch.setattr(cpu_targets, "get_host_cpu_features", lambda host=host: host)
        assert list_supported_targets(configured) == expected


def test_vector_compress_gives_the_scalar_result(monkeypatch):
    """LLVM emulates the instruction on a CPU without AVX-512."""
    monkeypatch.setattr(pipeline, "parse_features", lambda _: {"avx512f"})
    kernel = jit.compile_for_cpu(partition_keys)
    check_partition(kernel)
    assert "vector.compress" in kernel.inspect_llvm(kernel.signatures[0])
