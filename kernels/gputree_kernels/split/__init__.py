"""Split search: finding each node's best split, and assigning samples to its branches.

`scan` defines the terms and rules that all searches share, and scans sorted columns. `presorted`
partitions those columns, and `gain_ratio` selects among features as C4.5 does. The sub-packages
search histograms, categories, absolute error, and exact thresholds by branch and bound.
"""
