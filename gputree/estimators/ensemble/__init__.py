"""The base classes of the random forests and of gradient boosting."""
