import tempfile
from pathlib import Path

import pytest

from tests.sites import sshd as servers


@pytest.fixture
def short_path():
    """For sockets, whose paths are limited to about 100 characters."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.fixture
def sshd(short_path, monkeypatch):
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    with servers.running(short_path) as server:
        yield server
