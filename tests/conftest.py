import gc
import sys
from multiprocessing import parent_process
from typing import NamedTuple

import pytest
import structlog
from hypothesis import settings

from sepsis_cds.cli import main
from sepsis_engine import parallel

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# The default renderer takes seconds to draw a traceback.
structlog.configure(
    processors=[structlog.processors.format_exc_info, structlog.processors.KeyValueRenderer()],
    logger_factory=structlog.stdlib.LoggerFactory(),
)


def pytest_collection_finish():
    """Garbage collections over all that was imported would take a tenth of the run."""
    gc.freeze()
    gc.set_threshold(50_000)


class Ran(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the real command line in this process."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["sepsis-cds", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main()
        return Ran(stopped.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def cores(monkeypatch):
    """Sets the number of cores. With more than one, even the smallest job goes to workers."""

    def use(count):
        monkeypatch.setattr(parallel, "usable_cores", lambda: 1 if parent_process() else count)
        monkeypatch.setattr(parallel, "SECONDS_ALONE", -1)

    return use
