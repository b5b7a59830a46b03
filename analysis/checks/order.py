"""Values and entries that break an order."""

from collections.abc import Iterator

from sweeps.errors import Finding
from sweeps.grid import Sweep


def check(sweep: Sweep) -> Iterator[Finding]:
    for entry in sweep.entries:
        values = entry.cell.concurrency
        if values not in (sorted(values), sorted(values, reverse=True)):
            message = "the concurrency list neither ascends nor descends"
            yield Finding("unordered-list", "warning", message, "Sort it.", *entry.place("concurrency"))
