"""Split search by absolute error, which needs medians and so scans whole sorted columns.

rank
    A sample's index within its node, in order of one output's targets.
sequence
    A node's samples in the order in which a moving threshold passes them.
cost
    The minimum weighted sum of absolute deviations from one value, in the node's fixed point.
"""
