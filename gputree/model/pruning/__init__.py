"""Pruning and recalibration of a fitted tree, on the host."""
