from functools import cache

import pytest
import stamina

from sepsis_engine.model import Model
from tests.postgres import postgres_server
from tests.sepsis_cds.harness import Harness, new_migrated_sqlite

_load = Model.load
_shipped = cache(_load)


@pytest.fixture(autouse=True)
def shipped_model_loaded_once(monkeypatch):
    """Loading it would otherwise be most of each test's time."""
    monkeypatch.setattr(Model, "load", lambda folder=None: _load(folder) if folder else _shipped())


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    """The address of a database with empty tables, of each kind in turn."""
    if request.param == "sqlite":
        return new_migrated_sqlite(tmp_path / "site.db")
    return request.getfixturevalue("postgres").new_migrated_database()


@pytest.fixture
def hospital(tmp_path_factory):
    """Makes a service and its EHR. Retries do not sleep."""
    opened = []

    def make(*ward, **settings):
        opened.append(Harness(tmp_path_factory.mktemp("site"), ward, **settings))
        return opened[-1]

    with stamina.set_testing(True, attempts=10, cap=True):
        yield make
    for harness in opened:
        harness.close()
