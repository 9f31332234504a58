"""The readings that are kept in memory must give what the database gives."""

import struct
from contextlib import closing, suppress
from dataclasses import replace
from datetime import timedelta
from hashlib import sha256

from hypothesis import given
from hypothesis import strategies as st

from sepsis_cds.ingest.observations import Batch
from sepsis_cds.scoring.recent import RecentReadings, stored_window
from sepsis_cds.store import readings
from sepsis_cds.store.readings import ReadingVersion
from sepsis_engine import HOUR, Reading
from sepsis_engine.chart import Chart
from tests.sepsis_cds.harness import START, well

TIMES = st.integers(-6, 2).map(lambda hours: START + hours * HOUR)
NAMES = ("a", "a1", "b", "é")
VERSIONS = st.builds(
    ReadingVersion,
    st.sampled_from(NAMES),
    st.sampled_from(["sys_bp", "dias_bp", "lactate"]),
    st.sampled_from([None, 60.0, 90.0]),
    TIMES,
    st.none() | TIMES,
    st.none(),
    TIMES,
)


def released_fingerprint(values):
    """Returns the hash as released trails have sealed it, so it may never change."""
    rows = sorted((f"{v.source}\0{v.variable}\0", v.value, v.time.timestamp()) for v in values)
    numbers = b"".join(struct.pack("<2d", *row[1:]) for row in rows)
    return sha256("".join(row[0] for row in rows).encode() + numbers).hexdigest()[:32]


@given(st.lists(st.lists(VERSIONS, max_size=6), max_size=4), st.integers(5, 9))
def test_however_versions_are_added_a_window_holds_the_latest_of_each(batches, hours_kept):
    recent = RecentReadings.of(START - 9 * HOUR, [])
    for batch in batches:
        recent = recent.plus([each.bare() for each in batch], START - hours_kept * HOUR)
    every = [each for batch in batches for each in batch]
    latest = {(v.observation, v.variable): v for v in every if START - 4 * HOUR < v.time <= START}
    expected = [
        Reading(v.variable, v.value, v.time, v.known, v.observation)
        for v in latest.values()
        if v.value is not None and v.known <= START
    ]
    chart, sealed, count = recent.known_at(START, 4)
    assert (chart.readings(), count) == (Chart.of(expected).readings(), len(expected))
    assert sealed == released_fingerprint(expected)
    held = {v.observation for v in every if v.time > recent.since}
    assert set(recent.holding(NAMES)) == held


def sealed_and_stored(h):
    inputs = h.latest("well").inputs
    with h.service.database.reading() as db:
        stored = stored_window(db, inputs.patient, inputs.revision, inputs.at, 48)
    return h.audit("assessment")[-1]["readings"], stored.fingerprint


def test_a_new_result_is_scored_without_reading_the_window_again(hospital, monkeypatch):
    h = hospital(well()).run()
    monkeypatch.delattr(readings, "bare_versions")
    h.ehr.add("well", "lactate", 6, h.clock())
    assert h.run(5).latest("well").result.flags
    monkeypatch.undo()
    sealed, stored = sealed_and_stored(h)
    assert sealed == stored


def test_a_revision_that_was_rolled_back_is_not_taken_for_the_one_that_replaced_it(hospital):
    h = hospital(well()).run()
    runner, before = h.service.runner, h.state("well")
    observation = {
        "resourceType": "Observation",
        "id": "never-stored",
        "status": "final",
        "subject": {"reference": "Patient/well"},
        "code": {"coding": [{"system": "http://loinc.org", "code": "2524-7"}]},
        "effectiveDateTime": h.clock().isoformat(),
        "valueQuantity": {"value": 1, "unit": "mmol/L"},
    }
    with suppress(ConnectionError), runner.transaction([before.key]) as transaction:
        transaction.store({before.key: Batch([runner.observations.reader.read(observation)])})
        assert transaction[before.key].revision == before.revision + 1
        raise ConnectionError
    h.ehr.add("well", "lactate", 6, h.clock() - timedelta(minutes=1))
    with closing(h.replica()) as other:
        assert other.poll_now("well").state("well").revision == before.revision + 1
    runner.current(h.skip(hours=2).state("well"))
    sealed, stored = sealed_and_stored(h)
    assert sealed == stored
    assert h.latest("well").result.flags


def test_a_remembered_finding_is_not_used_for_an_assessment_with_another_result(hospital):
    h = hospital(well()).run()
    scorer, stored = h.service.runner.scorer, h.latest("well")
    true = scorer.recall(stored)
    lost = replace(stored, result=replace(stored.result, risk=0.5))
    scorer.remember(lost, replace(true, orders=("from the lost revision",)))
    assert scorer.recall(stored).orders == true.orders
