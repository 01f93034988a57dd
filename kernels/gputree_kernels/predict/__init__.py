"""Tree traversal for prediction, and operations on fitted trees."""
