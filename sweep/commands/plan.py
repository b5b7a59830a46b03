from argparse import ArgumentParser, Namespace

from sweep import output, plans, submit


def arguments(parser: ArgumentParser) -> None:
    submit.sweep_arguments(parser)
    parser.add_argument("--scripts", action="store_true", help="show each sbatch script and step")


def run(args: Namespace) -> int:
    plan, findings = submit.checked_plan(args)
    if args.json:
        output.emit(plans.as_json(plan, args.scripts) | {"findings": findings})
        return 0
    plans.show(plan)
    if args.scripts:
        plans.show_scripts(plan)
    return 0
