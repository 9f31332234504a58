from dataclasses import replace
from datetime import timedelta
from functools import partial

import pytest

from cds_hooks.config import Answer
from sepsis_cds.demo.running import open_demo
from sepsis_cds.demo.ward import MEDICATIONS, synthetic_ward
from sepsis_cds.monitor.schedule import run_once
from sepsis_cds.state.events import AnswerGiven, Doubted
from sepsis_cds.store import patients, readings, schema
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


def test_a_restart_keeps_what_was_drawn_and_given_for_the_bundle(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    url, bundles = f"sqlite:///{tmp_path / 'demo.db'}", []
    for is_first in (True, False):
        with open_demo(0, url, ONE) as demo:
            runner, name = demo.service.runner, demo.ward[0].id
            run_once(demo.service.jobs)
            if is_first:
                patient, now = runner.get(1), runner.clock()
                demo.ehr.draw_cultures(name)
                for medication in MEDICATIONS.values():
                    demo.ehr.give(name, medication, by_line=True)
                seen = (patient.scores.latest.id, patient.snapshot, now)
                runner.commit(1, AnswerGiven(Answer.SUSPECTED_SEPSIS, "a", "app", now, *seen))
            with demo.service.database.writing() as db:
                db.execute(schema.work.update().values(due=LONG_AGO))
            run_once(demo.service.jobs)
            bundles.append(runner.get(1).episode.bundle)
            doses = {dose.name for dose in demo.ehr.records[name].doses}
    assert (bundles[0], doses) == (bundles[1], set(MEDICATIONS.values()))
    assert [each.state for each in bundles[1][1:4]] == ["done"] * 3
