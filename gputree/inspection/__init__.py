"""Inspection of a fitted tree: rule and split tables, per-row explanations and stability."""
