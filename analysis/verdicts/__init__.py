"""Verdicts that span points, as a pure function of the run folder."""

from sweeps.state import Snapshot


def judged(snapshot: Snapshot) -> Snapshot:
    return snapshot
