import tarfile
from datetime import timedelta
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from fhir_adapter.ehr import Ehr
from sepsis_cds.demo.replay import replayed_ward
from sepsis_cds.demo.ward import synthetic_ward
from sepsis_cds.files import load_stays
from sepsis_engine import HOUR, VARIABLES, Reading, with_derived
from sepsis_engine.chart import Chart
from sepsis_engine.grid import Windows
from sepsis_engine.model import Model
from sepsis_engine.stays import Case, SepsisLabel, Stay, age_on
from tests.scripted_ehr import ScriptedEhr
from tests.simulation import BASE, NOW, readings_in
from tests.support import shared


def latest(patient, now=NOW):
    known = sorted(
        with_derived(r for r in patient.readings if r.known <= now), key=lambda r: r.time
    )
    return {reading.variable: reading for reading in known}


def test_the_ward_is_seeded_marked_and_plausible_for_days():
    ward = synthetic_ward(NOW)
    assert ward[:4] == synthetic_ward(NOW, size=4) != synthetic_ward(NOW, size=4, seed=1)
    assert len({p.name for p in ward}) == len({(p.unit, p.bed) for p in ward}) == 20
    for patient in ward:
        assert "synthetic" in patient.name
        assert patient.admitted == patient.admitted.replace(minute=0, second=0) < NOW
        assert all(VARIABLES[r.variable].is_plausible(r.value) for r in patient.readings)
        assert latest(patient, NOW + 100 * HOUR)["heart_rate"].time > NOW + 96 * HOUR


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("minute", [0, 59])
def test_the_ward_tells_its_stories_whenever_it_starts(seed, minute):
    now = NOW.replace(minute=minute, second=0)
    ward = synthetic_ward(now, size=10, seed=seed, future_hours=2)
    shock, septic, treated, arrival, stale, child, *_, stable = (latest(p, now) for p in ward)
    assert shock["mean_bp"].value < 65
    assert shock["lactate"].value > 4
    for unwell in (septic, treated, arrival):
        assert unwell["heart_rate"].value > 100
        assert unwell["temperature"].value > 38
    assert all(VARIABLES[name].bedside for name in arrival)
    assert now - stale["heart_rate"].time > 12 * HOUR
    assert age_on(now.date(), ward[5].birth_date) < 18
    assert child["heart_rate"].value > stable["heart_rate"].value
    assert stable["temperature"].value < 37.6


def test_the_shipped_model_sees_what_the_ward_means_to_show():
    ward = synthetic_ward(NOW, future_hours=1)
    cases = [Case(Chart.of(p.readings), NOW, age_on(NOW.date(), p.birth_date), p.sex) for p in ward]
    seen = [a.declined or a.tier for a in Model.load().assess_many(cases)]
    assert seen[:3] == ["high"] * 3
    assert seen[3] in ("medium", "high")
    assert seen[4:6] == ["stale_vitals", "under_18"]
    assert set(seen[9:17]) == {"low"}


def test_a_replay_starts_shortly_before_onset_or_else_mid_stay():
    admitted = NOW - timedelta(days=900, minutes=7)
    chart = Chart.of([Reading("lactate", 3, admitted, admitted)])
    labels = [SepsisLabel(30), SepsisLabel(0), SepsisLabel(None), None]
    stays = [Stay("s", admitted, 40, None, None, chart, sepsis=label) for label in labels]
    ward = replayed_ward(stays, NOW)
    hour = NOW.replace(minute=0, second=0)
    assert [(hour - patient.admitted) / HOUR for patient in ward] == [29, 1, 20, 20]
    assert ward[0].results(("lactate", "crp"), NOW) == {"lactate": 3}


def assert_polling_shows_the_model_the_same(stay, epic, folder):
    [patient] = replayed_ward([stay], NOW)
    hospital = ScriptedEhr([patient], lambda: NOW + 10_000 * HOUR, epic)
    ehr = Ehr(hospital.config(BASE, folder), clock=hospital.clock, transport=hospital.transport())
    chart = Chart.of(readings_in(ehr.observations(patient.id, None).resources))
    who, start = ehr.patient(patient.id), ehr.admission(patient.id).start
    age = who.birth_date and age_on(start.date(), who.birth_date)
    hours = range(stay.hours)
    polled = Windows.of([Case(chart, start + (h + 1) * HOUR, age, who.sex) for h in hours])
    filed = Windows.of([stay.case(h) for h in hours])
    np.testing.assert_array_equal(polled.values, filed.values)
    assert (age, who.sex) == (stay.age, stay.sex)


def test_derived_values_survive_a_replay(tmp_path):
    def at(minutes, source="", **values):
        time = NOW + timedelta(minutes=minutes)
        return [Reading(name, value, time, time, source) for name, value in values.items()]

    readings = [
        *at(10, sys_bp=120, dias_bp=70, gcs_eye=3, gcs_verbal=4, gcs_motor=6, urine_hourly=40),
        *at(20, urine_hourly=45),
        *at(70, "cuff", sys_bp=100, dias_bp=60),
        *at(70, "line", sys_bp=110, dias_bp=50),
        *at(130, sys_bp=50, dias_bp=60),
    ]
    stay = Stay("s", NOW, 4, 61.0, "male", Chart.of(readings))
    assert_polling_shows_the_model_the_same(stay, True, tmp_path)


@pytest.mark.parametrize("epic", [False, True])
def test_polling_real_stays_shows_the_model_what_their_files_do(tmp_path, epic):
    with tarfile.open(shared("data/physionet2019/valid.tar.xz"), "r|xz") as archive:
        for member in islice((m for m in archive if m.name.endswith(".psv")), 5):
            (tmp_path / Path(member.name).name).write_bytes(archive.extractfile(member).read())
    stays = list(load_stays(sorted(tmp_path.glob("*.psv"))))
    assert len(stays) == 5
    for stay in stays:
        assert_polling_shows_the_model_the_same(stay, epic, tmp_path)
