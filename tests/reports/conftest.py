import json
from types import SimpleNamespace

import pytest

from sweep import output
from sweep.cli import main


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(output.console, "stderr", False)

    def run(*words, expect=0):
        capsys.readouterr()
        status = main([*map(str, words)])
        out, err = capsys.readouterr()
        assert status == expect, out + err
        return SimpleNamespace(out=out, err=err, json=json.loads(out) if "--json" in words else None)

    return run


@pytest.fixture
def public(shared_data):
    return shared_data / "results"
