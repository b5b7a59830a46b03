"""The load that a point applies."""

from typing import Annotated

from pydantic import Field, StringConstraints

from sweeps.spec.base import Count, Line, Size, Spec

Multiple = Annotated[str, StringConstraints(pattern=r"^[0-9]+[xX]$")]
Amount = Count | Multiple | dict[Size, Count]


def amount(value: Amount, concurrency: int) -> int:
    """The number of requests meant at one concurrency. KeyError if a mapping lacks it."""
    if isinstance(value, dict):
        return value[concurrency]
    return int(value[:-1]) * concurrency if isinstance(value, str) else value


class Workload(Spec):
    name: Line
    isl: Size
    """The longest prompt, in tokens, with its chat template."""
    osl: Size
    """The longest output, in tokens."""
    requests: Amount = "10x"
    """A count, a multiple of the concurrency (`16x`), or a mapping from concurrency to count."""
    warmup: Amount = "2x"
    range_ratio: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Lengths are drawn from this share of isl and osl up to the whole."""
    chat_template: bool = False
    seed: Count = 0


class Measurement(Spec):
    """How points are measured. These are top-level keys of a sweep file."""

    repeats: Size = 1

    def method(self) -> dict[str, object]:
        """What, beside the workload, shapes a point's numbers, and so belongs in its id."""
        return {}
