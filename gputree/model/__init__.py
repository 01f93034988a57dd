"""The structures of a fitted model, and prediction and pruning on them. No training code."""
