"""Readers and writers of file formats. `gputree.cli.parsing` converts the text that they read."""
