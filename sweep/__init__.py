"""The command line and the job's entry point."""

import sys
from pathlib import Path

# `python -m sweep` puts the working folder first on the path, where a user's analysis.py would hide ours.
if Path(sys.path[0]).resolve() == Path.cwd() != Path(__file__).resolve().parent.parent:
    del sys.path[0]
