"""The timeline, both exports and the report tell the same story, whatever happened."""

import csv
import io
import json
import random
from datetime import UTC, datetime, timedelta

import pytest

from sepsis_cds.audit.export import csv_lines, ndjson_lines
from sepsis_cds.audit.report.figures import figures
from sepsis_cds.audit.selection import Selection
from sepsis_cds.audit.timeline import timeline
from sepsis_cds.store import audit_records
from sepsis_cds.trail import records
from sepsis_cds.trail.events import PatientMoved
from sepsis_engine import HOUR
from tests.sepsis_cds.audit.scenes import shocked, verified
from tests.sepsis_cds.harness import START, patient, septic, well

MINUTE = timedelta(minutes=1)
NAMES = ("shocked", "septic", "well")
ANSWERS = ("acknowledged", "suspected_sepsis", "not_sepsis", "will_reassess", "resume")


def happen(h, rng):
    name, what = rng.choice(NAMES), rng.randrange(8)
    if what == 0:
        h.skip(minutes=rng.randint(7, 150)).restart()
    elif what == 1:
        h.ehr.faults.outage = not h.ehr.faults.outage
    elif what == 2:
        h.ehr.add(name, "lactate", rng.choice((1, 5, 999)), h.clock())
    elif what == 3:
        h.ehr.transfer(name, rng.choice(("ICU", "Theatre")))
    elif what == 4:
        h.sign(name, "600-7")
    else:
        for card in h.cards(name, user=rng.choice(("Practitioner/nurse", "Practitioner/demo"))):
            h.respond(card, reason=rng.choice(ANSWERS))
    h.run(rng.choice((0, 5, 15)))


def rows_of(db, selection):
    return list(csv.DictReader(io.StringIO("".join(csv_lines(db, selection, UTC))[1:], newline="")))


def story(h, name, since=None, until=None, **more):
    with h.service.database.reading() as db:
        return list(
            timeline(db, Selection(h.state(name).key, since=since, until=until, **more), UTC)
        )


@pytest.mark.parametrize("seed", range(3))
def test_every_form_has_the_same_events_and_all_of_each_stay_is_accounted_for(hospital, seed):
    rng = random.Random(seed)
    h = hospital(shocked(), septic(), well(), paging=True, units={"Theatre": {"mode": "off"}}).run()
    for _ in range(24):
        happen(h, rng)
    h.ehr.faults.clear()
    h.ehr.discharge("well")
    h.run(10)
    assert verified(h).problems == []

    with h.service.database.reading() as db:
        end, stays = audit_records.end(db), {}
        for moved in records.read_kind(PatientMoved, db):
            stay = stays.setdefault(moved.patient, [moved.at, end])
            stay[1] = moved.at if moved.event.event == "left" else stay[1]
        for _ in range(8):
            since, until = sorted(START + rng.random() * (end - START) for _ in range(2))
            whom = rng.choice([None, *stays])
            chosen = Selection(
                whom, since=since, until=until, show=rng.choice(("all", "decisions"))
            )
            told = [(each.id, each.at, each.text) for each in timeline(db, chosen, UTC)]
            assert len({each[0] for each in told}) == len(told)
            assert [
                (row["Entry"], row["Date"], row["Description"]) for row in rows_of(db, chosen)
            ] == [
                (f"AuditEvent/{name}", f"{at:%Y-%m-%d %H:%M:%S}", text) for name, at, text in told
            ]
            sent = [r for r in map(json.loads, ndjson_lines(db, chosen)) if "period" in r]
            assert [
                (r["id"], datetime.fromisoformat(r["period"]["start"]), r["outcomeDesc"])
                for r in sent
            ] == told

            stayed = sum(max((min(b, until) - max(a, since)) / HOUR, 0) for a, b in stays.values())
            hours = figures(db, since, until, UTC).hours
            assert sum(hours.values()) == pytest.approx(stayed)
            # What the report calls unmonitored, the timeline shows as gaps.
            minutes = [since + n * MINUTE for n in range(int((until - since) / MINUTE))]
            blind = 0
            for key, (_, left) in stays.items():
                gaps = [
                    e for e in timeline(db, Selection(key), UTC) if e.kind == "gap" and not e.part
                ]
                blind += sum(any(g.at <= at < min(g.until, left) for g in gaps) for at in minutes)
            assert blind / 60 == pytest.approx(stayed - hours.get("scored", 0), abs=0.3)


def test_a_shutdown_is_unmonitored_even_after_a_score_that_followed_the_last_heartbeat(hospital):
    h = hospital(well()).run()
    h.ehr.add("well", "heart_rate", 80, h.skip(seconds=30).clock())
    h.cards("well", prefetch=h.prefetch("well"))
    h.skip(hours=2).run()
    with h.service.database.reading() as db:
        assert figures(db, START + MINUTE, START + 2 * HOUR, UTC).hours.keys() == {"down"}


def test_a_day_inside_a_shutdown_exports_its_downtime_and_its_filled_in_hours(hospital):
    h = hospital(well(until=60)).run().skip(hours=50).run()
    day = datetime(2026, 3, 2, tzinfo=UTC)
    for whom in (h.state("well").key, None):
        with h.service.database.reading() as db:
            down, *rows = rows_of(db, Selection(whom, since=day, until=day + 24 * HOUR))
        assert "The service was down" in down["Description"]
        assert [row["Date"][11:] for row in rows] == [f"{hour:02}:00:00" for hour in range(24)]


def test_the_timeline_names_an_ehr_outage_from_inside_it(hospital):
    h = hospital(septic()).run()
    h.cards("septic")
    h.ehr.faults.outage = True
    h.run(40)
    (line,) = story(h, "septic", START + 20 * MINUTE, START + 30 * MINUTE)
    assert "was not monitored until" in line.text
    assert "could not be read from the EHR" in line.text


def test_the_gaps_view_has_hours_without_a_score_and_warnings_that_nobody_saw(hospital):
    h = hospital(septic(), septic("seen"), patient("well", {})).run()
    h.cards("seen")
    h.run(30)
    told = {
        n: " ".join(e.text for e in story(h, n, show="decisions"))
        for n in ("septic", "seen", "well")
    }
    assert ["had shown to anyone" in text for text in told.values()] == [True, False, False]
    assert "the trail's end. Status: high." in told["septic"]
    assert "not monitored until 2026-03-01 12:32 UTC: too few vital signs" in told["well"]


def test_signed_orders_are_named_wherever_a_response_is(cli, hospital):
    h = hospital(septic()).run()
    (card,) = h.cards("septic", user="Practitioner/demo")
    h.skip(minutes=2).sign("septic", "2524-7", "600-7", user="Practitioner/demo")
    h.run()
    options = ("--database", h.table["database"], "--key-file", h.folder / "audit.key")
    for command in (("timeline", "MRN-septic"), ("card", card["uuid"])):
        text = cli("audit", *command, *options).out
        assert ("Lactate, Blood cultures" in text, "Dr Rowan" in text, "No response" in text) == (
            True,
            True,
            False,
        )
    with h.service.database.reading() as db:
        first, *_ = rows_of(db, Selection(user_id="dr rowan  (SYNTHETIC)", cards_only=True))
        responses = figures(db, None, None, UTC).responses
    assert (first["Action taken"], first["User name"]) == (
        "shown; signed: Lactate, Blood cultures",
        "Dr Rowan (synthetic)",
    )
    assert responses["accepted"] == 1


def test_an_edited_name_is_found_out(hospital):
    h = hospital(septic()).run()
    h.cards("septic", user="Practitioner/demo")
    with h.run().service.database.writing() as db:
        db.exec_driver_sql("UPDATE staff SET name = 'Someone else'")
    assert "The name of Practitioner/demo" in verified(h).sentences()[0]
