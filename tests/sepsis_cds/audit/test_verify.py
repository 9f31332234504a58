from datetime import UTC, datetime

import pytest
from sqlalchemy import text

from sepsis_cds.scoring.recent import RecentReadings
from sepsis_cds.store.readings import ReadingVersion
from sepsis_cds.trail import seals
from sepsis_cds.trail.chain import AuditRecord, Entry, seal
from sepsis_cds.trail.events import Event
from sepsis_engine import HOUR
from tests.sepsis_cds.audit.scenes import (
    SETTINGS,
    eventful_morning,
    rotate,
    shocked,
    verified,
    ward,
)

CUT = "DELETE FROM audit_records WHERE seq > 30;"
NEW_HEAD = "UPDATE audit_head SET seq = 30, mac = (SELECT mac FROM audit_records WHERE seq = 30);"


def first_line(cli, morning, *more):
    ran = cli("audit", "verify", *morning.options, *more)
    assert (ran.code, ran.err) == (1, "")
    return ran.out.splitlines()[0]


def test_an_untouched_trail_verifies_and_verifying_leaves_no_trace(cli, morning):
    before = morning.file.read_bytes()
    ran = cli("audit", "verify", *morning.options)
    assert ran.code == 0, ran.out
    assert f"intact: {morning.one('SELECT count(*) FROM audit_records')} records" in ran.out
    assert morning.file.read_bytes() == before
    assert list(morning.file.parent.iterdir()) == [morning.file]


def test_every_kind_of_event_verifies_in_either_database_across_a_key_rotation(hospital, database):
    h = hospital(*ward(), database=database, **SETTINGS)
    eventful_morning(h)
    rotate(h)
    outcome = verified(h)
    assert (outcome.problems, len(outcome.keys)) == ([], 2)
    with h.service.database.writing() as db:
        db.execute(text("UPDATE readings SET learned = learned + 1 WHERE id = 1"))
    assert "a value" in verified(h).sentences()[0]


@pytest.mark.parametrize(
    "change",
    [
        "body = body || ' '",
        "body = x'ff'",
        "body = CAST(x'ff' AS TEXT)",
        "at = at + 1",
        "at = 'noon'",
        "kind = 'stub'",
        "patient = 99",
        "user_id = 'someone'",
        "card = 'other'",
        "mac = 'text'",
    ],
)
def test_the_first_edited_record_is_named(cli, morning, change):
    morning.run(f"UPDATE audit_records SET {change} WHERE seq IN (12, 20)")
    assert "Record 12 was edited" in first_line(cli, morning)


@pytest.mark.parametrize(
    ("script", "verdict"),
    [
        ("DELETE FROM audit_records WHERE seq = 12", "Record 12 was removed."),
        ("DELETE FROM audit_records WHERE seq < 5", "Record 1 was removed, as was everything up"),
        ("DELETE FROM audit_records", "Record 1 was removed"),
        ("DELETE FROM audit_records; UPDATE audit_head SET seq = 0, mac = x''", "Record 1 and all"),
        (CUT, "Record 31 was removed"),
        (CUT + NEW_HEAD, "Record 31 and any after it were removed"),
        ("DELETE FROM audit_head", "head was rewritten"),
        ("UPDATE audit_records SET key_id = 'x' WHERE seq = 12", "Record 12 cannot be checked"),
        (
            "UPDATE audit_records SET seq = -(32 - seq) WHERE seq IN (12, 20);"
            "UPDATE audit_records SET seq = -seq WHERE seq < 0",
            "Record 12 was reordered: it now stands as record 20",
        ),
        (
            "INSERT INTO audit_records SELECT 0, at, kind, patient, user_id, card, body, key_id,"
            " mac FROM audit_records WHERE seq = 12",
            "Record 0 was inserted",
        ),
    ],
)
def test_removed_reordered_and_cut_records_are_named(cli, morning, script, verdict):
    morning.run(script)
    assert verdict in first_line(cli, morning)


def test_a_cut_with_a_rewritten_head_still_shows_after_more_has_been_written(cli, morning):
    morning.run(CUT + NEW_HEAD)
    assert cli("audit", "timeline", "MRN-shocked", *morning.options).err == ""
    assert "Record 31 found the end of the trail rewritten" in first_line(cli, morning)


@pytest.mark.parametrize(
    ("script", "named"),
    [
        ("UPDATE readings SET value = value + 1 WHERE id = 3", "a value"),
        ("UPDATE readings SET sent_unit = 'x' WHERE id = 3", "a value"),
        ("UPDATE readings SET void_reason = 'x' WHERE void_reason = 'implausible'", "a value"),
        ("UPDATE readings SET id = id + 9999 WHERE revision = 1", "a value"),
        ("DELETE FROM readings WHERE id = 3", "a value"),
        (
            "INSERT INTO readings (patient, revision, observation, variable, time, learned,"
            " mapping) VALUES (1, 1, 'o', 'wbc', 0, 0, 2)",
            "`readings` has rows that no record vouches for",
        ),
        ("UPDATE assessments SET risk = risk / 2 WHERE id = 2", "the assessment"),
        ("UPDATE assessments SET orders = 'not json' WHERE id = 2", "the assessment"),
        ("UPDATE assessments SET config = 1 WHERE id = 2", "the assessment"),
        ("UPDATE cards SET user_id = 'x'", "the card"),
        ("UPDATE cards SET silent = 1 - silent", "the card"),
        ("UPDATE feedback SET comment = NULL", "the response"),
        ("DELETE FROM feedback", "the response"),
        (
            "INSERT INTO feedback SELECT 'd', card, at, 'accepted', '[]', '', ''"
            " FROM feedback LIMIT 1",
            "`feedback` has rows",
        ),
        (
            "UPDATE patients SET warnings = replace(warnings, 'not_sepsis', 'comfort_care')",
            "the snooze",
        ),
        ("UPDATE artefacts SET content = substr(content, 9) WHERE kind = 'model'", "the model"),
        ("UPDATE artefacts SET content = x'7b7d' WHERE kind = 'config'", "the model"),
        ("DELETE FROM artefacts WHERE kind = 'mapping'", "the model"),
        ("UPDATE patients SET mrn = 'MRN-well' WHERE id = 'shocked'", "its patient"),
        ("UPDATE patients SET profile = replace(profile, 'Name', 'Alias')", "its patient"),
        ("UPDATE patients SET id = 'other' WHERE id = 'nobody'", "its patient"),
        ("UPDATE patients SET merged_into = NULL", "its patient"),
        (
            "INSERT INTO patients (id, mrn, revision) VALUES ('x', 'y', 0)",
            "who",
        ),
    ],
)
def test_a_change_to_anything_that_a_record_cites_is_caught(cli, morning, script, named):
    morning.run(script)
    assert named in first_line(cli, morning)


def test_only_a_checkpoint_shows_that_an_older_backup_was_put_back(cli, morning, original):
    cli("audit", "timeline", "MRN-shocked", *morning.options)
    word = cli("audit", "checkpoint", *morning.options[:2], "--output", "kept.txt").out.strip()
    log = morning.file.with_name("mail.txt")
    log.write_text(f'Subject: kept\r\n{{"checkpoint": "{word}"}}\r\n', "utf-8-sig")
    assert "matched: 1," in cli("audit", "verify", *morning.options, "--checkpoints", log).out

    original.copied_to(morning.file.parent)
    assert cli("audit", "verify", *morning.options).code == 0
    assert "all after it were removed" in first_line(cli, morning, "--checkpoints", "kept.txt")
    cli("audit", "export", *morning.options)
    assert "cut and continued" in first_line(cli, morning, "--checkpoints", "kept.txt")

    log.write_text(word[:-1])
    assert "line 1" in cli("audit", "verify", *morning.options, "--checkpoints", log).err


def test_a_missing_old_key_is_named_and_never_passes(cli, hospital):
    h = hospital(shocked()).run()
    rotate(h)
    options = ("--database", h.table["database"], "--key-file", h.folder / "new.key")
    ran = cli("audit", "verify", *options)
    assert (ran.code, ran.out.count("cannot be checked")) == (1, 1)
    assert cli("audit", "verify", *options, "--key-file", h.folder / "audit.key").code == 0


def test_what_is_sealed_never_changes_its_form_or_old_trails_would_fail():
    at = datetime(2026, 3, 1, tzinfo=UTC)
    record = AuditRecord(1, at, "view", 2, "é", None, "{}", "k")
    assert seal(b"key", b"previous", record).hex()[:16] == "f1a11145b3ce79af"
    assert seals.digest([("é", 1, -0.0, at, None)]) == "8ae37c802a9c3a16a054a959d3ef56df"
    version = ReadingVersion("o", "wbc", 7.5, at, None, None, at)
    known = RecentReadings.of(at - HOUR, [version.bare()]).known_at(at, 1)
    assert known.fingerprint == "779faa054543fc57c71dd663e46c9407"


def test_a_sound_record_of_a_kind_that_a_later_release_wrote_verifies(hospital):
    class Later(Event, frozen=True):
        KIND = "later"

    h = hospital()
    with h.service.database.writing() as db:
        h.service.chain.append(db, h.clock(), [Entry(Later())])
    assert verified(h).problems == []
