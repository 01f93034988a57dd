"""Split search on histograms.

bin
    A range of one feature's values. A feature's last bin holds its missing values.
elements
    A bin's sums within one node: a weight per class, or the weight and the weighted target,
    followed by the row count if a size limit needs it.
buffer
    The memory for the histograms of all features of one node.

A large node's histogram is *stored* in a buffer, where its children can reuse it by subtraction. A
small node is searched *directly*: one feature at a time, in scratch elements, visiting only the
occupied bins.
"""
