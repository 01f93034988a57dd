"""Forests and gradient boosting, built on the grower in `gputree.training.tree`."""
