"""What changed between runs, and whether noise explains it."""
