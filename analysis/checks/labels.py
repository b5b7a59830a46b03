"""Names in a sweep file that say one thing while the settings say another."""

from collections.abc import Iterable, Iterator

from analysis.checks.places import of_role, once
from sweeps.errors import Finding
from sweeps.foreign.naming import claimed_disaggregation, claimed_speculation, precision_clash
from sweeps.grid import Entry, Sweep
from sweeps.merge import flag_name


def check(sweep: Sweep) -> Iterable[Finding]:
    return once(finding for entry in sweep.entries for finding in _contradictions(entry))


def _contradictions(entry: Entry) -> Iterator[Finding]:
    model, name, roles = entry.cell.model, entry.cell.parallelism.name, entry.cell.roles
    fix = "Correct whichever is wrong: results are published under the name."
    if precision_clash(model.precision, model.id):
        message = f"the precision is {model.precision}, but the model is {model.id}"
        place = of_role(entry, "worker", ["model.precision", "model.id", "model"])
        yield Finding("contradiction", "error", message, fix, *place)
    if claimed_disaggregation(name) is ("worker" in roles):
        message = f"the entry is named `{name}`, but is {'not ' * ('worker' in roles)}disaggregated"
        yield Finding("contradiction", "error", message, fix, *entry.place("parallelism.name"))
    steps = max(role.mtp for role in roles.values())
    claim = claimed_speculation(name)
    if claim is not None and not claim.fits(steps) and not _decided_elsewhere(entry):
        message = f"the entry is named `{name}`, but has `mtp: {steps}`"
        yield Finding("contradiction", "error", message, fix, *entry.place("parallelism.name"))


def _decided_elsewhere(entry: Entry) -> bool:
    """An axis or an override varies MTP under the entry's name, or the engine's own flags turn it on."""
    flags = [flag_name(flag) for role in entry.cell.roles.values() for flag in role.args]
    varied = any(layer.key[-1:] == ("mtp",) for layer in entry.layers)
    return varied or any(flag.startswith("speculative-") for flag in flags)
