"""One module per subcommand. `gputree.cli.app` declares their options."""
