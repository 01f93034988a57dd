"""Growth under `forced_splits` and `feature_min_depth`, and the competing splits of a node.

Everything here calls `grow_tree` on the samples of one node. Start with `growth.py`.
"""
