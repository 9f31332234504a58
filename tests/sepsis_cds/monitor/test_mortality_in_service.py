import sqlite3
from datetime import timedelta
from unittest.mock import patch

import pytest

from sepsis_cds.audit import retention
from sepsis_cds.monitor import mortality
from sepsis_cds.trail.chain import read_keys
from sepsis_engine import HOUR
from tests.sepsis_cds.harness import START, WELL, patient

ON = {"mortality": {"units": ["icu"]}, "polling": {"history_hours": 0}}
DYING = {"heart_rate": 84, "temperature": 36.4, "gcs": 3, "urine_output": 2}


def nearly_due(name="p", vitals=DYING, hours=47, **rest):
    return patient(name, vitals, hours=hours, labs={"bun": 90, "lactate": 1.8}, until=3, **rest)


def hour_later(h):
    return h.skip(hours=1).run()


def test_it_is_off_unless_the_site_names_the_unit(hospital):
    off = hospital(nearly_due(), polling=ON["polling"]).run()
    elsewhere = hospital(nearly_due(unit="Ward"), **ON).run()
    assert hour_later(off).audit("mortality") == hour_later(elsewhere).audit("mortality") == []


def test_it_is_made_once_at_48_hours_and_the_audit_commands_understand_it(cli, hospital, database):
    h = hospital(nearly_due(), database=database, **ON).run()
    assert h.audit("mortality") == []
    (made,) = hour_later(hour_later(h)).audit("mortality")
    assert made["at"] == (START.replace(minute=0) + HOUR).isoformat()
    assert made["tier"] == "high"
    assert "sodium" in made["unmeasured"]

    h.ehr.correct(h.ehr.truth("p")[0].source, 99)
    h.run(5).restart(mortality=None)
    options = ("--database", database, "--key-file", h.folder / "audit.key")
    assert cli("audit", "verify", *options).code == 0
    assert "death in hospital" in cli("audit", "timeline", "--mrn", "MRN-p", *options).out
    ran = cli("audit", "replay", "--mrn", "MRN-p", *options)
    assert (ran.code, "death in hospital" in ran.out) == (0, True)


def test_a_high_risk_of_death_changes_no_card_page_or_filing(hospital):
    def output(**settings):
        h = hour_later(hospital(nearly_due(), paging=True, **ON | settings).run())
        cards = [(card["summary"], card["detail"]) for card in h.cards("p")]
        return len(h.audit("mortality")), cards, len(h.pages), h.audit("write_back")

    (made, *with_it), (_, *without) = output(), output(mortality=None)
    assert (made, with_it) == (1, without)


@pytest.mark.parametrize(
    "script",
    [
        "UPDATE artefacts SET content = x'00' WHERE hash = '{model}'",
        "UPDATE readings SET value = 15 WHERE variable = 'gcs'",
    ],
)
def test_an_edit_to_its_model_or_values_fails_verify_and_replay(cli, hospital, script):
    h = hour_later(hospital(nearly_due(), **ON).run())
    with sqlite3.connect(h.folder / "test.db") as db:
        db.execute(script.format(**h.audit("mortality")[0]))
    db.close()
    options = ("--database", h.table["database"], "--key-file", h.folder / "audit.key")
    assert cli("audit", "verify", *options).code == 1
    lines = cli("audit", "replay", "--mrn", "MRN-p", *options).out.splitlines()
    assert any("DIFFERENT" in line and "death in hospital" in line for line in lines)


def test_pruning_keeps_the_values_that_it_was_made_from(cli, hospital):
    h = hospital(nearly_due(hours=1), **ON).run().skip(hours=46).run().skip(hours=5).run()
    service, keys = h.service, read_keys([h.folder / "audit.key"])
    with service.database.reading() as db:
        made = mortality.recorded(db, h.state("p"))
    with patch.object(retention, "_STEP", made.seq - 1):
        assert retention.prune(service.database, service.chain, keys, h.clock() + HOUR, h.clock())
    assert cli("audit", "replay", "--database", h.table["database"]).code == 0


def test_it_waits_for_a_whole_read_of_the_chart(hospital):
    h = hospital(nearly_due(), **ON).run()
    h.ehr.faults.outage = True
    assert hour_later(h).audit("mortality") == []
    h.ehr.faults.outage = False
    assert len(hour_later(h).audit("mortality")) == 1


def test_a_patient_first_met_after_48_hours_gets_none(hospital):
    assert hour_later(hospital(nearly_due(hours=50), **ON).run()).audit("mortality") == []


def test_the_48_hours_count_from_the_transfer_into_intensive_care(hospital):
    h = hospital(patient("p", WELL, hours=47, unit="Ward", until=0), **ON).run()
    h.ehr.transfer("p", "ICU", "Bed 2")
    moved = h.run(5).clock()
    assert hour_later(h).audit("mortality") == []
    (made,) = h.skip(hours=48).run().audit("mortality")
    assert made["at"] == (moved + timedelta(hours=48)).isoformat()
    assert (made["tier"], made["risk"], made["why_unknown"]) == ("unknown", None, "too_little_data")
