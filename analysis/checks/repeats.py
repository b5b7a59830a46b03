"""What would be measured twice."""

from collections.abc import Iterator

from sweeps.errors import Finding
from sweeps.grid import Sweep
from sweeps.plan import Plan


def check(sweep: Sweep, plan: Plan) -> Iterator[Finding]:
    first: dict[str, int] = {}
    for point in plan.points:
        entry = sweep.entries[point.cell]
        if point.id not in first:
            first[point.id] = point.cell
        elif first[point.id] == point.cell:
            message = f"concurrency {point.concurrency} is listed twice"
            yield Finding("repeated-value", "error", message, "Remove one.", *entry.place("concurrency"))
        else:
            message = f"the point at concurrency {point.concurrency} is planned twice"
            yield Finding("duplicate-point", "error", message, "Remove one.", *entry.place("parallelism"))
