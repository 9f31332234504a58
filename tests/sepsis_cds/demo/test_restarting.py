from dataclasses import replace
from datetime import timedelta
from functools import partial

import pytest

from sepsis_cds.demo.running import open_demo
from sepsis_cds.demo.ward import synthetic_ward
from sepsis_cds.monitor.schedule import run_once
from sepsis_cds.state.events import Doubted
from sepsis_cds.store import patients, readings
from tests.sepsis_cds.harness import LONG_AGO

ONE = partial(synthetic_ward, size=1, future_hours=0)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Draws a lactate, and gives those on the ward with the lactates that are held."""
    for name in ("XDG_CONFIG_HOME", "HOME"):
        monkeypatch.setenv(name, str(tmp_path))

    def once(make_ward):
        with open_demo(0, f"sqlite:///{tmp_path / 'demo.db'}", make_ward) as demo:
            demo.ehr.order_lab(demo.ward[0].id, "2524-7", "Lactate", timedelta())
            with demo.service.database.reading() as db:
                everyone = patients.tracked(db)
            for each in everyone:
                demo.service.runner.commit(each.key, Doubted())
            run_once(demo.service.jobs)
            with demo.service.database.reading() as db:
                (patient,) = patients.tracked(db)
                held = readings.values(db, patient.key, patient.revision, LONG_AGO)
        return patient.id, set(held)

    return once


def test_results_from_before_a_restart_stay_beside_new_ones(run):
    (name, before), (again, after) = run(ONE), run(ONE)
    assert (name, [reading.variable for reading in after - before]) == (again, ["lactate"])
    assert before < after


def test_other_stays_on_the_same_database_are_other_patients(run):
    def another(now):
        return [replace(each, mrn="p000002", readings=()) for each in ONE(now)]

    (first, _), (second, held), (third, _) = run(ONE), run(another), run(another)
    assert (first != second, second == third, len(held)) == (True, True, 1)
