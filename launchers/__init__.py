"""Everything that starts, watches or loads an engine."""
