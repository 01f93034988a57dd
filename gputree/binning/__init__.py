"""Supervised binning for `TreeBinner`: fitting, the bin table, scorecards and SQL export."""
