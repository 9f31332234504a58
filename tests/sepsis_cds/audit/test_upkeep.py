from datetime import timedelta

import pytest
from sqlalchemy import func, select, text
from structlog.testing import capture_logs

from sepsis_cds.audit import checkpoints, retention
from sepsis_cds.store import schema
from sepsis_cds.trail.chain import read_keys
from tests.sepsis_cds.audit.scenes import (
    SETTINGS,
    days_later,
    eventful_morning,
    rotate,
    shocked,
    verified,
    ward,
)
from tests.sepsis_cds.harness import START, well


def count(h, table):
    with h.service.database.reading() as db:
        return db.scalar(select(func.count()).select_from(table))


def keep_30_days(h):
    h.restart(audit=h.table["audit"] | {"retention_days": 30})


def test_checkpoints_are_logged_and_written_regularly_and_verify(hospital, tmp_path):
    h, file = hospital(well()), tmp_path / "elsewhere" / "checkpoints.txt"
    h.restart(audit=h.table["audit"] | {"checkpoint_file": file})
    with capture_logs() as logs:
        h.run()
    assert [entry["event"] for entry in logs][:2] == ["audit_checkpoint", "checkpoint_failed"]
    file.parent.mkdir()
    outcome = verified(h.run(30), checkpoints.read(file))
    assert (outcome.problems, outcome.checkpoints) == ([], 2)


def test_nothing_is_deleted_by_default(hospital):
    h = hospital(well()).run()
    before = count(h, schema.audit_records)
    days_later(h, 9999).service.upkeep.run()
    assert count(h, schema.audit_records) == before + 1


def test_retention_forgets_a_patient_who_left_long_ago_and_keeps_what_is_still_cited(
    cli, hospital, database
):
    h = hospital(*ward(), database=database, **SETTINGS)
    card = eventful_morning(h)
    rotate(h)
    h.ehr.discharge("shocked")
    h.run(5).skip(days=20).respond(card, "accepted")
    keep_30_days(h)
    days_later(h, 11).run()

    assert verified(h).problems == []
    assert [h.state(name) for name in ("well", "twin", "nobody")] == [None] * 3
    assert [count(h, table) for table in (schema.cards, schema.assessments)] == [1, 1]
    options = ("--database", database)
    options = (*options, "--read-only-copy")
    assert cli("audit", "replay", "--card", card["uuid"], *options).code == 0
    timeline = cli("audit", "timeline", "MRN-shocked", *options).out
    assert "under the retention setting" in " ".join(timeline.split())
    assert cli("audit", "export", "--format", "ndjson", *options).code == 0

    days_later(h, 31).run()
    assert verified(h).problems == []
    for table in (schema.patients, schema.readings, schema.feedback, schema.work):
        assert count(h, table) == 0
    assert count(h, schema.audit_records) < 12


def test_pruning_in_small_steps_through_a_running_stay_leaves_it_replayable(
    cli, hospital, monkeypatch
):
    h = hospital(shocked(until=80)).run()
    for _ in range(5):
        h.skip(hours=15).run().cards("shocked")
    monkeypatch.setattr(retention, "_STEP", 17)
    service, keys = h.service, read_keys([h.folder / "audit.key"])
    values = count(h, schema.readings)
    while retention.prune(service.database, service.chain, keys, h.clock(), h.clock()):
        assert verified(h).problems == []
    assert 0 < count(h, schema.readings) < values
    ran = cli("audit", "replay", "--database", h.table["database"])
    assert (ran.code, ran.out) == (0, "Replayed 15: 15 the same, 0 different.\n")
    assert h.run(5).cards("shocked")


@pytest.mark.parametrize(
    ("script", "verdict"),
    [
        ("DELETE FROM audit_records WHERE seq = 1", "says that pruning kept"),
        ("UPDATE audit_records SET at = 5 WHERE kind = 'identity'", "was edited"),
        (
            "UPDATE audit_records SET kind = 'stub', patient = NULL, body = '' WHERE seq = 1",
            "says that pruning kept",
        ),
        ("DELETE FROM audit_records WHERE kind = 'pruning'", "was removed"),
    ],
)
def test_a_pruned_trail_still_shows_tampering(hospital, script, verdict):
    h = hospital(well()).run()
    keep_30_days(h)
    days_later(h, 31).service.upkeep.run()
    assert (verified(h).problems, bool(h.audit("pruning"))) == ([], True)
    with h.service.database.writing() as db:
        db.execute(text(script))
    assert verdict in verified(h).sentences()[0]


def test_a_record_made_to_look_old_stops_pruning_and_stays_as_evidence(hospital):
    h = hospital(well())
    keep_30_days(h)
    with h.service.database.writing() as db:
        db.execute(schema.audit_records.update().values(at=START - timedelta(days=99)))
    with capture_logs() as logs:
        h.run()
    assert "pruning_refused" in [entry["event"] for entry in logs]
    assert h.audit("pruning") == []
