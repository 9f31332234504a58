"""Times the service's commands and pages by the clock, on a small site and on a large one.

    python -m benchmarks.commands STAYS [--beds 200] [--hours 24]

The small site has five of the stays for four hours. On each site the stays are replayed through the
simulated Epic, and every patient's chart is opened once in four hours. The database is SQLite, and
each command runs in a process of its own, so its time includes starting Python.
"""

import argparse
import logging
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from itertools import islice
from pathlib import Path
from statistics import median
from subprocess import DEVNULL

from sepsis_cds import logs
from sepsis_cds.demo.replay import replayed_ward
from sepsis_cds.files import load_stays
from sepsis_cds.store import audit_records, cards, sessions
from sepsis_engine import HOUR
from tests.postgres import postgres_server
from tests.sepsis_cds.harness import START, Harness

USER = "Practitioner/a"
APP = {"client_id": "timed", "issuer": "https://ehr.example"}
APP["roles"] = {role: [USER] for role in ("ward", "operations", "audit", "review")}


def site(folder, stays, hours):
    ward = replayed_ward(stays, START)
    polling = {"history_hours": 0, "interval_minutes": 15}
    h = Harness(folder, ward, epic=True, paging=True, app=APP, polling=polling).run()
    for hour in range(hours):
        for _ in range(4):
            h.skip(minutes=15).run()
        for patient in ward[hour % 4 :: 4]:
            h.call(patient.id, user=USER)
    return h


def commands(h, patient, postgres):
    database = ("--database", h.table["database"])
    audit = (*database, "--key-file", h.folder / "audit.key")
    return {
        "--version": [],
        "--help": [],
        "init": ["--ehr", "epic", "--config", h.folder / "new" / "site.toml"],
        "audit verify": audit,
        "audit timeline": [patient.profile.mrn, *audit],
        "audit replay": ["--mrn", patient.profile.mrn, *audit],
        "audit export": ["--output", h.folder / "trail.csv", *audit],
        "audit report": ["--output", h.folder / "report.html", "--from", "2026-03-01", *audit],
        "database copy": [h.table["database"], postgres.new_database()],
    }


def pages(patient, card):
    latest = patient.scores.latest.id
    return {
        "ward list": "ward",
        "patient's page": f"patients/{patient.key}",
        "what-if": f"patients/{patient.key}/what-if?order=lactate&assessment={latest}",
        "operations page": "operations",
        "audit page": "audit",
        "timeline page": f"audit/patients/{patient.key}",
        "card's page": f"audit/cards/{card}",
        "review list": "review",
        "trend": "review/trend",
        "/metrics": "../metrics",
    }


def timed(action, times):
    took = []
    for _ in range(times):
        began = time.perf_counter()
        action()
        took.append(time.perf_counter() - began)
    return median(took)


def measure(h, postgres):
    now = h.clock()
    with h.service.database.writing() as db:
        secret = sessions.begin(db, sessions.Session(user_id=USER), now, now + HOUR)
        card, records = cards.latest(db)[0], audit_records.count(db)
    patient, headers = h.service.runner.get(card.patient), {"Authorization": f"Bearer {secret}"}
    print(f"{records:,} audit records")
    for name, path in pages(patient, card.uuid).items():
        url = f"/app/{path}".replace("/app/../", "/")
        seconds = timed(lambda url=url: h.client.get(url, headers=headers).raise_for_status(), 5)
        print(f"  {name:16}{1000 * seconds:7.0f} ms", flush=True)
    h.close()
    for name, arguments in commands(h, patient, postgres).items():
        line = [sys.executable, "-m", "sepsis_cds", *name.split(), *map(str, arguments)]
        seconds = timed(lambda line=line: subprocess.run(line, check=True, stdout=DEVNULL), 1)
        print(f"  {name:16}{1000 * seconds:7.0f} ms", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stays", type=Path)
    for name, default in {"beds": 200, "hours": 24}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    logs.configure(logging.ERROR)
    long = (stay for stay in load_stays([options.stays]) if stay.hours > options.hours)
    stays = list(islice(long, options.beds))
    for own, hours in ((stays[:5], 4), (stays, options.hours)):
        with (
            tempfile.TemporaryDirectory() as folder,
            closing(site(Path(folder), own, hours)) as h,
            postgres_server() as postgres,
        ):
            print(f"{len(own)} beds for {hours} hours: ", end="")
            measure(h, postgres)


if __name__ == "__main__":
    main()
