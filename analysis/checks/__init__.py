"""Finds what would waste a night, from a sweep's spec and its plan."""

from analysis.checks import layout, order, repeats
from sweeps.errors import Finding
from sweeps.grid import Sweep
from sweeps.plan import Plan


def check(sweep: Sweep, plan: Plan, earlier: list[Finding]) -> list[Finding]:
    """Every rule's findings and the `earlier` ones, less the silenced, each once, in file order."""
    found = [*earlier, *repeats.check(sweep, plan), *order.check(sweep), *layout.check(sweep)]
    return sorted(dict.fromkeys(found), key=lambda finding: (finding.file or "", finding.line or 0))
