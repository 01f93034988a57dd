"""Splits on unordered categories. Each category is a histogram bin, in exact mode too.

A search reports only a gain and a position. For the accepted splits, a second pass over the same
histograms decodes the position and writes each category's branch.
"""
