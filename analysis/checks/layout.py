"""Parallelism that cannot be."""

from collections.abc import Iterator

from sweeps.errors import Finding
from sweeps.grid import Sweep


def check(sweep: Sweep) -> Iterator[Finding]:
    for entry in sweep.entries:
        for role in entry.cell.roles.values():
            if role.gpus % role.ep:
                message = f"ep {role.ep} does not divide the worker's {role.gpus} GPUs"
                yield Finding(
                    "bad-parallelism", "error", message, "Change ep.", *entry.place("parallelism.ep")
                )
