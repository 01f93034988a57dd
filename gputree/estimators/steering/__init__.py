"""The user's control over a single tree: forced splits, costs, and edits of the fitted tree."""
