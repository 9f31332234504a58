from functools import cache

import pytest
import stamina

from sepsis_engine.model import Model
from tests.sepsis_cds.audit.scenes import SETTINGS, Copy, eventful_morning, ward
from tests.sepsis_cds.harness import Harness

_from_files = cache(lambda files: Model(dict(files)))


@pytest.fixture(autouse=True)
def each_kept_model_loaded_once(monkeypatch):
    monkeypatch.setattr(Model, "from_files", lambda files: _from_files(tuple(files.items())))


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("morning")
    with stamina.set_testing(True, attempts=10, cap=True):
        h = Harness(folder, ward(), **SETTINGS)
        card = eventful_morning(h)
    h.close()
    return Copy(folder / "test.db", folder / "audit.key", card)


@pytest.fixture
def morning(original, tmp_path, tmp_path_factory, monkeypatch):
    """The test's own copy, with no settings or demo key in reach."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
    monkeypatch.setenv("COLUMNS", "1000")
    return original.copied_to(tmp_path)
