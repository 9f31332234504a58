import csv
import io
import json
import subprocess
from datetime import UTC
from pathlib import Path

import fhirkit
import pytest

from sepsis_cds.audit.export import csv_lines, ndjson_lines
from sepsis_cds.audit.selection import Selection
from sepsis_cds.trail import Entry
from sepsis_cds.trail.events import DataViewed
from tests.medplum import installed
from tests.sepsis_cds.audit.scenes import COMMENT, shocked
from tests.sepsis_cds.harness import well
from tests.support import program


def table(text):
    assert text.startswith("\ufeff")
    return list(csv.DictReader(io.StringIO(text[1:], newline="")))


def exported(cli, morning, name, *options):
    ran = cli("audit", "export", "--output", name, *options, *morning.options)
    assert ran.code == 0, ran.err
    assert Path(name).stat().st_mode & 0o777 == 0o600
    return Path(name).read_bytes().decode()


def test_the_csv_has_intervention_action_feedback_user_date_and_location(cli, morning):
    rows = table(exported(cli, morning, "out.CSV", "--card", morning.card["uuid"]))
    assert [row["Event"] for row in rows] == [
        "hook",
        *["input"] * 15,
        "feedback",
        "episode",
        "snooze",
    ]
    assert "Heart rate 130/min, taken 2026-03-01 03:30 CST" in str(rows[1:16])
    expected = {
        "Intervention": morning.card["summary"],
        "Action taken": "overridden; snoozed until 2026-03-01 14:02 CST",
        "Feedback": "Not sepsis",
        "Comment": f"'{COMMENT}",
        "User": "Practitioner/a",
        "Date": "2026-03-01 06:02:00",
        "Location": "ICU",
        "Patient": "MRN MRN-shocked",
    }
    assert expected.items() <= rows[16].items()
    low, risk, high = (float(rows[0][name]) for name in ("Band low", "Risk", "Band high"))
    assert (rows[0]["Status"], 0 < low < risk < high < 1) == ("red_flag", True)
    assert rows[1]["Status"] == rows[1]["Risk"] == ""


def test_each_option_narrows_the_export(cli, morning):
    def column(name, *options):
        return {row[name] for row in table(cli("audit", "export", *options, *morning.options).out)}

    assert column("User", "--user", "b") == {"Practitioner/b"}
    assert column("Patient", "--mrn", "MRN-twin") == {"MRN MRN-twin", "MRN MRN-well"}
    assert column("Event", "--cards-only") == {"hook", "feedback", "episode", "snooze"}
    minute = ("--from", "2026-03-01 06:08", "--to", "2026-03-01 06:08")
    assert column("Date", *minute, "--show", "all") == {
        "2026-03-01 06:02:00",
        "2026-03-01 06:08:00",
    }
    assert "blank" in cli("audit", "export", "--mrn", "", *morning.options).err


@pytest.mark.parametrize(("name", "cause"), [("test.db", "--format"), ("old.csv", "exists")])
def test_no_file_is_overwritten(cli, morning, name, cause):
    Path("old.csv").write_text("kept")
    assert cause in cli("audit", "export", "--output", name, *morning.options).err
    assert Path("old.csv").read_text() == "kept"


def test_comments_that_excel_would_run_or_convert_stay_text(hospital, database):
    h = hospital(shocked(), database=database).run()
    card = h.cards("shocked")[0]
    risky = ["=1+1", " +1", "-2", "@A1", "3/4", "007", "1e5", "Mar 5", "2:30 pm", "TRUE"]
    plain = ["2 L given", "Seen", "x" * 40_000]
    for comment in risky + plain:
        h.skip(seconds=1).respond(card, overrideReason={"userComment": comment})
    with h.service.database.reading() as db:
        rows = table("".join(csv_lines(db, Selection(card=card["uuid"]), UTC)))
    *comments, long = (row["Comment"] for row in rows if row["Event"] == "feedback")
    assert comments == [f"'{comment}" for comment in risky] + plain[:-1]
    assert len(long) < 32_767


def test_one_patients_export_names_nobody_else_from_a_ward_view(hospital):
    h = hospital(shocked(), well()).run()
    keys = [h.state(name).key for name in ("shocked", "well")]
    with h.service.database.writing() as db:
        views = [Entry(DataViewed(page="ward", patients=each)) for each in (keys, keys[1:])]
        h.service.chain.append(db, h.clock(), views)
        text = "".join(ndjson_lines(db, Selection(patient=keys[0])))
    assert (text.count("viewed the ward page"), "Patient/well" in text) == (1, False)


def test_the_ndjson_has_every_record_and_passes_three_other_validators(cli, morning, hospital):
    resources = list(map(json.loads, exported(cli, morning, "all.ndjson").splitlines()))
    events = [each for each in resources if each["resourceType"] == "AuditEvent"]
    sealed = {each["id"].partition("-")[0] for each in events} - {"gap"}
    assert len(sealed) == morning.one("SELECT count(*) FROM audit_records") - 1
    assert len({each["id"] for each in events}) == len(events)
    assert len(resources) - len(events) == morning.one("SELECT count(*) FROM cards")
    provenance = next(each for each in resources if each["id"] == morning.card["uuid"])
    assert "Heart rate 130/min" in str(provenance["entity"])

    epic = hospital(shocked(), epic=True).run()
    epic.cards("shocked", user=" ")
    with epic.service.database.reading() as db:
        resources += map(json.loads, ndjson_lines(db, Selection(cards_only=True)))
    resources.append(events[0] | {"source": {}})
    *sound, planted = (list(map(str, fhirkit.validate(each))) for each in resources)
    assert (list(filter(None, sound)), bool(planted)) == ([], True)
    script = Path(__file__).with_name("validate_fhir.mjs")
    command = [program("node"), "--experimental-websocket", script, installed()]
    printed = subprocess.check_output(command, input=json.dumps(resources), text=True)
    *sound, planted = json.loads(printed)
    assert (list(filter(None, sound)), bool(planted)) == ([], True)
