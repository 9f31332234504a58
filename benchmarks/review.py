"""Checks of the case review and its trend.

    python -m benchmarks.review agree STAYS     `review` against `score` and the files' own labels
    python -m benchmarks.review years STAYS     how often a fall is found, and how often falsely
    python -m benchmarks.review pages           the list and the trend, with a year of 500 beds

STAYS is a folder of PhysioNet 2019 files.
"""

import argparse
import csv
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from statistics import median

from sqlalchemy import insert, text

from sepsis_cds.review import trend
from sepsis_cds.store import schema
from sepsis_cds.store.cases import StoredCase
from tests.postgres import postgres_server
from tests.scripted_ehr import ScriptedEhr
from tests.sepsis_cds.dashboard.visitors import Visitor
from tests.sepsis_cds.harness import EHR_URL, START, URL, Harness
from tests.sepsis_cds.review.stays import (
    infected,
    onset_of,
    outcomes_by_review,
    outcomes_by_score,
    psv_rows,
    to_the_end,
)

DAY, NEW_YEAR, FAULT = (
    timedelta(1),
    datetime(2026, 1, 1, tzinfo=UTC),
    datetime(2026, 7, 1, tzinfo=UTC),
)
LABEL_TAKES = 4 * DAY
"""A stay is known to be septic only after three days of antimicrobials and the next daily read."""
UNITS = {f"Unit {number}": 1 / number for number in range(1, 13)}
FAULTS = {"temperature": ["Temp"], "three signs": ["Temp", "Resp", "FiO2"]}
BLANK = StoredCase(*[None] * len(StoredCase._fields))._replace(
    live=True, labelled=True, reviewed=False, hours=100, alerts=0, observed=0, expected=0.3
)


def run(command, stays):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "rows.csv"
        subprocess.run([sys.executable, "-m", "sepsis_cds", command, stays, "-o", file], check=True)
        return list(csv.DictReader(file.open(encoding="utf-8-sig")))


def agree(stays):
    expected = outcomes_by_score(stays, run("score", stays))
    found = outcomes_by_review(run("review", stays))
    differing = [name for name in expected | found if expected.get(name) != found.get(name)]
    print(Counter(each[0] for each in found.values()), f"{len(differing)} differ", differing[:9])


def caught_without(septic, lost):
    """Whether each septic stay is caught when those columns are lost."""
    with tempfile.TemporaryDirectory() as folder:
        for file in septic:
            rows = [row | dict.fromkeys(lost, "NaN") for row in psv_rows(file)]
            lines = ["|".join(rows[0]), *("|".join(row.values()) for row in rows)]
            (Path(folder) / file.name).write_text("\n".join(lines))
        return [row["outcome"] == "caught" for row in run("review", folder)]


def first_alert(rng, monthly, healthy, faulty, since):
    """The first day on which the metric is raised, looking every day from `since`."""
    moments = sorted(NEW_YEAR + rng.random() * 365 * DAY for _ in range(12 * monthly))
    units = rng.choices(list(UNITS), list(UNITS.values()), k=len(moments))
    caught = (rng.choice(faulty if at >= FAULT else healthy) for at in moments)
    cases = [
        BLANK._replace(at=at, onset=at, unit=unit, outcome="caught" if is_caught else "missed")
        for at, unit, is_caught in zip(moments, units, caught, strict=True)
    ]
    for now in (since + day * DAY for day in range(365 - (since - NEW_YEAR).days)):
        known = [each for each in cases if each.at <= now - LABEL_TAKES]
        if any(trend.falls(known, trend.months_until(now, UTC)).values()):
            return now
    return None


def years(stays, count):
    """Each year draws its septic stays from the real ones, as `review` judged them."""
    trend.chance_of_at_most = cache(trend.chance_of_at_most)
    septic = [file for file in sorted(stays.rglob("*.psv")) if onset_of(file) is not None]
    healthy, rng = caught_without(septic, []), random.Random(0)
    faults = {name: caught_without(septic, lost) for name, lost in FAULTS.items()}
    faults["half"] = healthy + [False] * len(healthy)
    print({name: f"{sum(own) / len(own):.1%}" for name, own in {"none": healthy, **faults}.items()})
    for monthly in (20, 50, 100):
        false = sum(
            bool(first_alert(rng, monthly, healthy, healthy, NEW_YEAR)) for _ in range(count)
        )
        print(f"{monthly} septic stays a month: {false} of {count} years alert without a fault")
        for name, faulty in faults.items():
            found = [first_alert(rng, monthly, healthy, faulty, FAULT) for _ in range(count)]
            days = [(at - FAULT).days if at else 365 for at in found]
            soon = sum(day <= 62 for day in days)
            print(f"  {name} lost: {soon} within two months, median {median(days):.0f} days")


def pages(beds=500, stay_days=4.5, records=2_000_000):
    """Every stay has a patient, a visit and a case. The filler stands for their audit trail."""
    rng, stays = random.Random(0), int(beds * 365 / stay_days)
    app = ScriptedEhr([], None).register_app(EHR_URL, URL) | {
        "roles": {"review": ["Practitioner/r"]}
    }
    with tempfile.TemporaryDirectory() as folder, postgres_server() as postgres:
        h = Harness(Path(folder), [infected("one")], app=app, database=postgres.new_database())
        to_the_end(h).ehr.register_app(EHR_URL, URL)
        with h.service.database.writing() as db:
            patient, visit = (
                db.execute(t.select()).one()._asdict() for t in (schema.patients, schema.visits)
            )
            keys = range(2, stays + 2)
            db.execute(
                insert(schema.patients),
                [patient | {"key": k, "id": f"p{k}", "mrn": f"m{k}"} for k in keys],
            )
            db.execute(insert(schema.visits), [visit | {"patient": key} for key in keys])
            db.execute(insert(schema.cases), [a_case(rng, key)._asdict() for key in keys])
            rest = ", ".join(
                n for n in (c.name for c in schema.audit_records.c) if n not in ("seq", "patient")
            )
            copies = f"""INSERT INTO audit_records (seq, patient, {rest})
                SELECT -n, 2 + n % {stays}, {rest} FROM generate_series(1, {records}) n,
                (SELECT * FROM audit_records WHERE kind = 'assessment' LIMIT 1) one"""
            db.execute(text(copies))
        with h.service.database.reading() as db:
            db.exec_driver_sql("ANALYZE")
        reviewer = Visitor(h, "r")
        for page in ("review?until=2026-02-20", "review/trend", "review/trend?unit=Unit 2"):
            taken = []
            for _ in range(10):
                began = time.perf_counter()
                size = len(reviewer.get(f"/app/{page}").raise_for_status().text)
                taken.append(time.perf_counter() - began)
            print(f"{page}: median {median(taken):.2f} s, most {max(taken):.2f} s, {size} bytes")
        h.close()


def a_case(rng, key):
    at = START - rng.random() * 365 * DAY
    outcome = rng.choices([None, "false_alarm", "caught", "late", "missed"], [75, 19, 3, 1, 2])[0]
    is_warned = outcome not in (None, "missed")
    return BLANK._replace(
        patient=key,
        encounter_id=f"e{key}",
        at=at,
        unit=rng.choices(list(UNITS), list(UNITS.values()))[0],
        outcome=outcome,
        onset=at if outcome not in (None, "false_alarm") else None,
        first_warning=at if is_warned else None,
        alerts=is_warned * 2,
        minutes_to_answer=rng.expovariate(0.1) if is_warned else None,
        minutes_to_antibiotics=rng.expovariate(0.01) if outcome == "caught" else None,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["agree", "years", "pages"])
    parser.add_argument("stays", type=Path, nargs="?")
    parser.add_argument("--years", type=int, default=200)
    options = parser.parse_args()
    match options.check:
        case "agree":
            agree(options.stays)
        case "years":
            years(options.stays, options.years)
        case "pages":
            pages()


if __name__ == "__main__":
    main()
