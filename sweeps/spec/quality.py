"""How a deployment's answers are judged."""

from sweeps.spec.base import Spec


class Quality(Spec):
    """These are top-level keys of a sweep file. None of them is part of a point's id."""

    probes: bool = True
    """Look for empty, garbled or looping answers at each point."""
