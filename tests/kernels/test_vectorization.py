"""Boosting's hot loops compile to vector instructions. Nothing else fails if one stops doing so."""

import functools
import re

import numpy as np
import pytest

import gputree
from gputree_kernels.backends.cpu import launcher
from gputree_kernels.boosting.gradients import evaluate_loss, quantize_gradients
from gputree_kernels.split.histogram.search import search_bins

VECTOR_OPERATIONS = {search_bins: "fdiv", evaluate_loss: "fdiv", quantize_gradients: "fmul"}


@pytest.mark.slow
def test_boosting_kernels_are_vectorized(monkeypatch):
    get_binder = launcher._get_binder

    @functools.cache
    def get_uncached_binder(kernel):
        """Cached machine code has no LLVM IR to inspect."""
        if kernel not in VECTOR_OPERATIONS:
            return get_binder(kernel)
        binder = get_binder.__wrapped__(kernel)
        binder._cache.load_overload = lambda *_: None
        return binder

    monkeypatch.setattr(launcher, "_get_binder", get_uncached_binder)
    X = np.random.default_rng(0).random((100, 3))
    gputree.GradientBoostingClassifier(n_estimators=1).fit(X, X[:, 0] > 0.5)
    for kernel, operation in VECTOR_OPERATIONS.items():
        (code,) = get_uncached_binder(kernel).inspect_llvm().values()
        assert re.search(rf"{operation} <\d+ x double>", code), kernel.__name__
