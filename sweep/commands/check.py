"""`sweep check`: find mistakes before they cost GPU-hours."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from sweep import output
from sweep.review import fails, review
from sweeps.library import Library


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("words", nargs="*", metavar="FILE|KEY=VALUE", help="files, or +sweep=NAME; overrides")
    parser.add_argument("--strict", action="store_true", help="exit 1 on warnings too")


def run(args: Namespace) -> int:
    overrides = [word for word in args.words if "=" in word]
    files = [Path(word) for word in args.words if "=" not in word]
    found = [
        f for file in files or [None] for f in review(overrides, Library(args.config_dir), file).findings
    ]
    output.findings(found)
    if args.json:
        output.emit({"findings": found})
    return int(fails(found, args.strict))
