import tarfile
from itertools import islice

import pytest

from sepsis_cds.files.challenge import read_challenge
from sepsis_engine.assessor import Assessor
from sepsis_engine.model import Model
from sepsis_engine.rules import Rules
from tests.support import shared


@pytest.fixture(scope="session")
def model():
    return Model.load()


@pytest.fixture(scope="session")
def assessor(model):
    return Assessor(model, Rules.load())


@pytest.fixture(scope="session")
def real_stays(tmp_path_factory):
    """Every fifth stay of PhysioNet 2019's `test` split."""
    folder = tmp_path_factory.mktemp("physionet")
    with tarfile.open(shared("data/physionet2019/test.tar.xz")) as archive:
        files = (member for member in archive if member.isfile())
        archive.extractall(folder, islice(files, 0, None, 5), filter="data")
    return [read_challenge(path) for path in sorted(folder.rglob("*.psv"))]
