"""Host kernels that prune a grown tree, score its pruning path and estimate its node values."""
