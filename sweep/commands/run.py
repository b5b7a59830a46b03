from argparse import ArgumentParser, Namespace

from sweep import follow, submit


def arguments(parser: ArgumentParser) -> None:
    submit.sweep_arguments(parser)
    parser.add_argument("--detach", action="store_true", help="return once it is submitted")


def run(args: Namespace) -> int:
    plan, _ = submit.checked_plan(args)
    return follow.drive(submit.start(plan), detach=args.detach, as_json=args.json)
