"""Analyses of a fitted tree that need its training data: `report` and `stability`."""

from gputree.estimators.analysis.html_report import report
from gputree.estimators.analysis.split_stability import generate_half_sample_masks, stability

__all__ = ["generate_half_sample_masks", "report", "stability"]
