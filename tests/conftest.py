import os
from contextlib import closing

import pytest

from tests.support import ROOT
from tests.support.lab import Lab, obstacle
from tests.support.model import write_model
from tests.support.workspace import Workspace


@pytest.fixture(scope="session")
def lab():
    """Real Slurm: 18 nodes of 4 GPUs, shared by all tests. Leave it as you found it."""
    if why := obstacle():
        (pytest.fail if os.environ.get("CI", "").lower() in ("true", "1") else pytest.skip)(why)
    with Lab.up(18) as running:
        yield running


@pytest.fixture
def local(tmp_path):
    """An empty folder to run `sweep` in, with no Slurm in reach."""
    with closing(Workspace(tmp_path)) as workspace:
        yield workspace


@pytest.fixture
def slurm(tmp_path, lab):
    """An empty folder to run `sweep` in, on the lab's login host."""
    with closing(Workspace(tmp_path, lab)) as workspace:
        yield workspace


@pytest.fixture(params=["local", "slurm"])
def anywhere(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def shared_data():
    """Public recipes and results, which are not part of this repository."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("../shared/data is absent")
    return folder
