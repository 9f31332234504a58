"""One process takes an HL7 v2 feed on PostgreSQL, and pages. Linux only.

    python -m benchmarks.feed [--beds 2000] [--rate 200] [--seconds 120]

Messages come at random over four connections, each of which waits for its acknowledgements. Half
are a full set of vital signs, a fifth a lab panel, and the rest ADT updates and flowsheet rows that
are no variable. One a second is a lactate of 6, timed from when it was due to when its page came.
The simulated Epic charts the same values, polls and sweeps fall due at their real rate, and the
hour strikes halfway.
"""

import argparse
import gc
import json
import logging
import random
import tempfile
import threading
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from math import inf
from multiprocessing import get_context
from pathlib import Path
from statistics import median, quantiles

from sqlalchemy import func, select

from benchmarks import load
from benchmarks.capacity import fill, poll_at, usage
from benchmarks.shifted import shift_clock
from sepsis_cds import logs
from sepsis_cds.config.secret_files import write_secret
from sepsis_cds.demo.ehr.dialect import MRN_SYSTEM
from sepsis_cds.store import Database
from sepsis_cds.store.inbox import waiting
from sepsis_cds.store.patients import tracked
from sepsis_cds.store.schema import inbox, patients, readings
from sepsis_cds.trail import records
from sepsis_cds.trail.events import AssessmentMade
from sepsis_engine import HOUR, Reading, start_of_hour, utc_now
from tests import hl7v2
from tests.postgres import postgres_server
from tests.scripted_ehr import ScriptedEhr
from tests.sepsis_cds.processes import free_port
from tests.simulation import served

CONNECTIONS, LEAD_IN = 4, 12


class Pager(BaseHTTPRequestHandler):
    paged = {}  # noqa: RUF012

    def do_POST(self):
        page = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if any("Lactate of 4" in warning for warning in page["warnings"]):
            self.paged.setdefault(page["patient"], time.monotonic())
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


def plan(ehr, ward, calm, begins, options, charted):
    """Each message with its second and, for a timed lactate, its patient."""
    rng, after, planned = random.Random(0), 0, []
    for number in range(options.rate * options.seconds):
        after += rng.expovariate(options.rate)
        at = (begins + timedelta(seconds=after)).replace(microsecond=0)
        timed = calm.pop() if number % options.rate == options.rate // 2 else None
        patient, kind = timed or rng.choice(ward), rng.random()
        if timed or kind < 0.7:
            names = load.VITALS[:-1] if kind < 0.5 else rng.choice(load.PANELS)
            values = {"lactate": 6} if timed else patient.body.measure(names, at)
            taken = at - timedelta(seconds=5)
            entries = ehr.results[patient.id].add(
                Reading(k, v, taken, at) for k, v in values.items()
            )
            (message,) = hl7v2.charted(patient.mrn, entries, at, patient.birth_date)
            charted.append((patient.id, begins + timedelta(seconds=after)))
        elif kind < 0.85:
            message = hl7v2.adt("A08", patient.mrn, at, "MICU", born=patient.birth_date)
        else:
            rows = (hl7v2.obx("spo2", n, at, f3=f"30{n}^Pain score", f6="") for n in range(3))
            message = hl7v2.message("ORU^R01", at, hl7v2.pid(patient.mrn), "OBR|1", *rows)
        planned.append((after, message, timed and timed.id))
    return planned


def send(planned, port, began):
    """Seconds from when each was due to its acknowledgement. Run it in a process of its own."""
    gc.disable()

    def on_one_connection(own):
        with hl7v2.Sender(port) as sender:
            for after, message, _ in own:
                time.sleep(max(began + after - time.monotonic(), 0))
                assert sender.send(message)[0] == "AA"
                yield time.monotonic() - began - after

    with ThreadPoolExecutor(CONNECTIONS) as pool:
        shares = (on_one_connection(planned[n::CONNECTIONS]) for n in range(CONNECTIONS))
        return [wait for waits in pool.map(list, shares) for wait in waits]


def stagger(database, ward, begins):
    """As in a service that has long been running. Returns the adults who have no red flag."""
    rng = random.Random(1)
    # Beside a healthy feed a poll waits ten minutes past its usual time.
    poll_at(database, {p.id: begins + (rng.random() * 15 - 10) * HOUR / 60 for p in ward})
    with database.reading() as db:
        flagged = {p.id for p in tracked(db) if p.scores.latest.result.flags}
    return [p for p in ward if begins.year - p.birth_date.year > 19 and p.id not in flagged]


def waits_for_scores(db, charted):
    """Yields the seconds from when each result was due until an assessment that has it began.

    The time is that of the audit record, because an hourly assessment is dated on the hour.
    """
    stored = select(patients.c.id, readings.c.issued, readings.c.revision).join_from(
        readings, patients
    )
    revisions = {
        (who, at): n
        for who, at, n in db.execute(stored.where(readings.c.observation.startswith("hl7:")))
    }
    made, ids = defaultdict(list), {patient.key: patient.id for patient in tracked(db)}
    for record in records.read_kind(AssessmentMade, db):
        made[ids[record.patient]].append((record.event.revision, record.event.at, record.at))
    for who, due in charted:
        issued = due.replace(microsecond=0)
        if revision := revisions.get((who, issued)):
            having = (began for n, at, began in made[who] if n >= revision and at >= issued)
            yield next(((began - due).total_seconds() for began in having), inf)


def spread(seconds):
    ms = [1000 * each for each in seconds]
    return f"median {median(ms):.0f} ms, p95 {quantiles(ms, n=20)[-1]:.0f}, most {max(ms):.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"beds": 2000, "rate": 200, "seconds": 120}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    begins = start_of_hour(utc_now()) - timedelta(seconds=options.seconds / 2)
    start, shift = begins - timedelta(seconds=LEAD_IN), None
    ward = load.intensive_care(start, options.beds, past_hours=48)
    ehr = ScriptedEhr(ward, lambda: start if shift is None else utc_now(), epic=True)
    with (
        tempfile.TemporaryDirectory() as folder,
        postgres_server(durable=True) as postgres,
        served(ehr) as base,
        ThreadingHTTPServer(("127.0.0.1", 0), Pager) as pager,
        ProcessPoolExecutor(1, get_context("spawn")) as senders,
    ):
        threading.Thread(target=pager.serve_forever, daemon=True).start()
        url, port = postgres.new_database(), free_port()
        config = load.settings_file(Path(folder), ehr, base, url, None, 1000)
        write_secret(Path(folder, "paging.key"))
        config.write_text(
            f'{config.read_text()}ehr.mrn_system = "{MRN_SYSTEM}"\n{hl7v2.FEED_TOML}\n'
            f'feed.port = {port}\nfeed.units.MICU = "{ward[0].unit}"\n'
            f'paging = {{url = "http://127.0.0.1:{pager.server_port}", secret_file = "paging.key"}}'
        )
        logs.configure(logging.ERROR)
        fill(config, ehr, start, days=0)
        database, charted = Database(url), []
        planned = plan(ehr, ward, stagger(database, ward, begins), begins, options, charted)
        senders.submit(int).result()
        shift, began = start - utc_now(), time.monotonic() + LEAD_IN
        shift_clock(shift)
        gc.freeze()
        serve = ("benchmarks.shifted", shift.total_seconds(), "serve", "--config", config)
        with load.process(free_port(), *serve, "--role", "monitor") as running:
            time.sleep(max(began - time.monotonic(), 0))
            before = usage(running)[0]
            waits = senders.submit(send, planned, port, began).result()
            took, (cpu, memory) = time.monotonic() - began, usage(running)
            with database.reading() as db:
                while waiting(db, 1) or any(patient.scores.unscored for patient in tracked(db)):
                    time.sleep(1)
                time.sleep(2)
                scored = list(waits_for_scores(db, charted))
                states = dict(
                    db.execute(select(inbox.c.state, func.count()).group_by("state")).all()
                )
        pager.shutdown()
    pages = [Pager.paged.get(who, inf) - began - at for at, _, who in planned if who]
    print(f"{len(planned) / took:.0f} messages a second for {took:.0f} s: {states}")
    print(f"  acknowledged: {spread(waits)}\n  paged: {spread(pages)}, of {len(pages)}")
    print(
        f"  any result scored: {spread(scored)}\n  {(cpu - before) / took:.2f} cores, {memory} MB"
    )


if __name__ == "__main__":
    main()
