"""The views that a hospital's dashboards read. They go by the database's own clock."""

import re
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pytest
from sqlalchemy import create_engine, make_url, text
from sqlalchemy.exc import ProgrammingError

from sepsis_engine import HOUR, utc_now
from tests.sepsis_cds.audit.scenes import COMMENT, shocked
from tests.sepsis_cds.harness import START, septic, well

DOCS = (Path(__file__).parents[3] / "docs" / "review.md").read_text()


def rows(h, view):
    with h.service.database.reading() as db:
        return [row._asdict() for row in db.execute(text(f"SELECT * FROM {view}"))]


def today(*ward):
    shift = utc_now() - START
    return [
        replace(
            each,
            admitted=each.admitted + shift,
            readings=[
                r._replace(time=r.time + shift, known=r.known + shift) for r in each.readings
            ],
        )
        for each in ward
    ]


def test_the_views_say_what_the_service_does_in_the_documented_columns(hospital, database):
    ward = today(shocked(), well(), septic(), well("child", born=utc_now().date()))
    h = hospital(*ward, database=database, paging=True, now=utc_now()).run()
    answer = {"reason": {"code": "not_sepsis"}, "userComment": COMMENT + '\0"event":"ended"'}
    h.respond(h.cards("shocked")[0], overrideReason=answer).raise_for_status()

    present = {row["patient_id"]: row for row in rows(h, "sepsis_status")}
    assert {name: row["status"] for name, row in present.items()} == {
        "shocked": "red_flag",
        "well": "low",
        "septic": "high",
        "child": "unknown",
    }
    latest = h.latest("septic")
    assert present["septic"]["risk"] == pytest.approx(latest.result.risk)
    assert abs(datetime.fromisoformat(str(present["septic"]["assessed_at"])) - latest.inputs.at) < (
        HOUR / 3600
    )
    hourly = [each for each in h.assessments("well") if each.kind != "update"]
    scores = [row for row in rows(h, "sepsis_scores") if row["mrn"] == "MRN-well"]
    assert {row["risk"] for row in scores} == {each.result.risk for each in hourly}
    assert any(row["risk"] for row in scores)
    episodes = {row["patient_id"]: row for row in rows(h, "sepsis_episodes")}
    assert {n: (r["unit"], r["decision"], bool(r["answered_at"])) for n, r in episodes.items()} == {
        "shocked": ("ICU", "dismissed", True),
        "septic": ("ICU", None, False),
    }
    for view in ("sepsis_status", "sepsis_scores", "sepsis_episodes"):
        documented = next(line for line in DOCS.splitlines() if line.startswith(f"| `{view}`"))
        assert re.findall(r"`(\w+)`", documented.split("|")[3]) == list(rows(h, view)[0])


def test_a_stopped_service_leaves_nobody_low(hospital, database):
    h = hospital(well(), database=database).run()
    assert [(row["status"], row["risk"]) for row in rows(h, "sepsis_status")] == [("unknown", None)]


def test_a_patient_on_a_unit_that_is_off_is_not_low(hospital, database):
    ward, units = today(well("moved"), well("stays")), {"OR": {"mode": "off"}}
    h = hospital(*ward, database=database, now=utc_now() - HOUR / 12, units=units).run()
    h.ehr.transfer("moved", "OR")
    found = {row["patient_id"]: row["status"] for row in rows(h.run(5), "sepsis_status")}
    assert found == {"moved": "unknown", "stays": "low"}


def test_the_documented_grant_opens_the_views_and_nothing_else(hospital, postgres):
    url = postgres.new_database()
    h = hospital(well(), database=url).run()
    with h.service.database.writing() as db:
        db.exec_driver_sql(re.search(r"```sql\n(CREATE ROLE.*?)```", DOCS, re.S)[1])
    engine = create_engine(make_url(h.service.database.engine.url))
    with engine.connect() as db:
        db.execute(text("SET ROLE sepsis_dashboards"))
        assert db.scalar(text("SELECT count(*) FROM sepsis_status")) == 1
        with pytest.raises(ProgrammingError, match="permission denied"):
            db.execute(text("SELECT * FROM readings"))
    engine.dispose()
