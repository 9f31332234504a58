"""Three replicas on PostgreSQL under hook load, while things break.

    python -m benchmarks.replica_faults

Time runs 60 times faster, for four simulated hours. One replica is killed as an hour is being
scored and later replaced, PostgreSQL is crashed and started again, and the EHR is down for ten
minutes across another hour.
"""

import argparse
import json
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from multiprocessing import get_context
from pathlib import Path

from sqlalchemy import select

from benchmarks import load
from sepsis_cds import logs
from sepsis_cds.audit.verify import verify
from sepsis_cds.config.settings import load_settings
from sepsis_cds.monitor.schedule import monitoring
from sepsis_cds.service import open_service
from sepsis_cds.store import patients, readings
from sepsis_cds.store.read_only import examining
from sepsis_cds.store.schema import assessments, audit_records
from sepsis_cds.trail.chain import read_keys
from sepsis_cds.web.app import create_app
from sepsis_cds.web.server import listen, run, web_server
from sepsis_engine import HOUR
from tests.issuer import Signer
from tests.postgres import postgres_server
from tests.scripted_ehr import ScriptedEhr
from tests.sepsis_cds.harness import same_values
from tests.sepsis_cds.processes import free_port
from tests.simulation import served

SPEED, BEDS, HOURS, CALLS_PER_SECOND = 60, 40, 4, 10
ORIGIN = datetime(2026, 3, 1, 12, 10, tzinfo=UTC)


def fast_clock(began):
    """It stands still until then, while the replicas start."""
    return lambda: ORIGIN + timedelta(seconds=SPEED * max(time.time() - began, 0))


def replica(config, began, port):
    """`serve`, but for the clock."""
    settings = load_settings(config)
    logs.configure()
    with open_service(settings, fast_clock(began)) as service, monitoring(service.jobs):
        run(web_server(create_app(service), settings.server), listen("127.0.0.1", port))


def reckon(url, folder, ehr, answers):
    hours = [ORIGIN.replace(minute=0) + hour * HOUR for hour in range(1, HOURS + 1)]
    since = ORIGIN - 6 * HOUR
    with examining(url) as db:
        rows = db.execute(select(assessments).where(assessments.c.kind != "update")).all()
        bodies = db.scalars(select(audit_records.c.body).where(audit_records.c.kind == "hook"))
        recorded = {card["uuid"]: card for body in bodies if (card := json.loads(body).get("card"))}
        outcome = verify(db, read_keys([folder / "audit.key"]))
        tracked = patients.tracked(db)
        differing = sum(
            same_values(readings.values(db, p.key, p.revision, since))
            != same_values(r for r in ehr.truth(p.id) if r.time > since)
            for p in tracked
        )
    scored = Counter((row.patient, row.at) for row in rows)
    times = Counter(scored[patient.key, hour] for patient in tracked for hour in hours)
    received = [card for answer in answers for card in answer.cards]
    print(f"{len(tracked)} patients; patient-hours by times scored: {dict(times)}")
    print(f"of those: {dict(Counter((row.kind, row.gap) for row in rows))}")
    print(f"patients whose readings differ from the EHR's: {differing}")
    print(f"calls by status: {dict(Counter(answer.status for answer in answers))}")
    unrecorded = sum(recorded.get(card["uuid"]) != card for card in received)
    print(f"{len(received)} cards, {unrecorded} without a record")
    print(f"{outcome.records} records: {outcome.sentences() or 'the chain verifies'}")


def main():
    began, signer = time.time() + 30, Signer()
    clock = fast_clock(began)

    def wait_for(hour, minute):
        time.sleep(
            max((ORIGIN.replace(hour=hour, minute=minute) - clock()).total_seconds() / SPEED, 0)
        )

    ward = load.intensive_care(ORIGIN, BEDS, past_hours=12, future_hours=HOURS + 1)
    ehr = ScriptedEhr(ward, clock)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        postgres = stack.enter_context(postgres_server(durable=True))
        url = postgres.new_database()
        base = stack.enter_context(served(ehr))
        config = load.settings_file(folder, ehr, base, url, signer, requests_per_second=20 * SPEED)
        callers = stack.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
        callers.submit(load.make_calls, [], []).result()

        def start(port):
            arguments = ("benchmarks.replica_faults", "--replica", config, "--began", began)
            return stack.enter_context(load.process(port, *arguments))

        def sign(audience, after):
            sent = ORIGIN + timedelta(seconds=SPEED * after)
            return signer.token(audience, sent - HOUR / 4, exp=int(sent.timestamp()) + 1800)

        ports = [free_port() for _ in range(3)]
        replicas = [start(port) for port in ports]
        calls = load.plan_calls([p.id for p in ward], CALLS_PER_SECOND, HOURS * 60, sign)
        assert time.time() < began, "the machine is too busy: the replicas started late"
        time.sleep(began - time.time())
        answers = callers.submit(load.make_calls, calls, ports)

        wait_for(13, 0)
        time.sleep(0.7)
        replicas[0].kill()
        wait_for(13, 30)
        start(ports[0])
        wait_for(13, 59)
        postgres.stop()
        wait_for(14, 12)
        postgres.start()
        wait_for(14, 55)
        ehr.faults.outage = True
        wait_for(15, 5)
        ehr.faults.outage = False
        answers = answers.result()
        wait_for(16, 15)
        stopped = clock()
        ehr.clock = lambda: stopped
        reckon(url, folder, ehr, answers)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, kind in (("--replica", Path), ("--began", float), ("--port", int)):
        parser.add_argument(name, type=kind, help=argparse.SUPPRESS)
    options = parser.parse_args()
    replica(options.replica, options.began, options.port) if options.replica else main()
