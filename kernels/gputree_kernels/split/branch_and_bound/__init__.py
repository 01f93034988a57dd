"""Exact splits from histograms on the CPU, sorting only the values near the best threshold.

The gain is convex in the left child's weight and target sum. Within a bin these stay inside a
polygon that the target provides, so no threshold there has a higher gain than the vertices.

candidate bin
    A bin with a vertex that reaches the best gain of any boundary between bins.
sub-bin
    A subdivision of a candidate bin. Sub-bins are bounded in the same way.
candidate sample
    A sample in a candidate bin. Those whose sub-bin is still a candidate are sorted and scanned.
"""
