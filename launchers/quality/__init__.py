"""Checks of a deployment's answers, made in the job."""

from launchers.subject import Subject
from sweeps.plan import Plan
from sweeps.records import Result
from sweeps.run import Run


def stage(plan: Plan, run: Run) -> None:
    pass


def examine(subject: Subject, result: Result) -> Result:
    return result
