"""What tests and benchmarks share. tests/conftest.py offers most of it as fixtures."""

import time
from pathlib import Path

ROOT = Path(__file__).parents[2]


def wait_for(condition, what="the condition", timeout=180, every=0.1):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(every)
    return value
