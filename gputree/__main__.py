"""Entry point of `python -m gputree`, which runs the `gputree` command."""

from gputree.cli import main

main()
