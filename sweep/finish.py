"""The end of a run: its files, its verdict and its summary."""

from analysis import hours, rows, sanity, verdicts
from sweep import output
from sweeps import state
from sweeps.run import Run, write_bytes
from sweeps.state import Snapshot


def finish(run: Run) -> bool:
    from analysis.export import table

    with run.lock("report-lock"):
        found = sanity.annotate(rows.of_run(verdicts.judged(state.snapshot(run))))
        write_bytes(run.path / "results.csv", table.csv(found))
    return False


def show(snapshot: Snapshot) -> None:
    found = sanity.annotate(rows.of_run(snapshot))
    output.table(
        ["point", "state", "tok/s"],
        [[r.id, r.state, rows.figure(r.metrics.get("output_tok_s"))] for r in found],
    )
    output.say(hours.account(snapshot))
