"""Exact splits from sums alone, for samples that no single process holds.

Each *pass* builds a histogram of some ranges of values. The boundaries between its bins give a
lower bound of the best gain, and the criterion gives an upper bound for the thresholds inside each
bin. The bins whose upper bound reaches the lower bound are the ranges of the next pass, until each
of them has a single value.

node feature
    One candidate feature of one node.
range
    An interval of a node feature's sort keys, which a pass divides into bins.
sample list
    The local samples in all ranges of one node feature, each with its bin.
deviation
    The distance of a sample's weighted target from its weight times the node's mean. A numeric
    target needs each bin's sum of deviations for the upper bound.
"""
