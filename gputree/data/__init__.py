"""Validation of user input, and its conversion to the numeric `Table` that the kernels read."""
