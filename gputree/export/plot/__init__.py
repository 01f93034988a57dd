"""Tree plots.

`labels` computes each node's text and color, `layout` its position, and `drawing` combines them
into a `Scene`, which `svg` and `artists` render. `dot` leaves the layout to Graphviz.
"""
