"""Checks, verdicts, comparisons and reports: pure functions of specs, plans and run folders."""
