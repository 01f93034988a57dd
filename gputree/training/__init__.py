"""Tree training. Imports point one way: `ensemble`, `tree`, `splitters`, `state`.

Start with `tree/grower.py`, which contains the whole algorithm.
"""
