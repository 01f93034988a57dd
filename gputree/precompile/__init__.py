"""Compilation in advance, by running sample fits: for a wheel, and for `gputree compile`."""
