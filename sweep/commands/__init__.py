"""One module for each command. Each has `arguments(parser)` and `run(args) -> int`."""
