"""The model file: its binary container, its encoding of values, and validation on loading."""
