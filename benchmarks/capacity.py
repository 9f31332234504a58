"""One routine poll-and-score cycle on PostgreSQL, under hook load. Linux only.

    python -m benchmarks.capacity [--beds 2000] [--days 3] [--hooks 50] [--apis 1]

A monitor process polls the simulated Epic, 2,000 beds in five minutes. Every patient has a new
set of vital signs, so each poll stores and scores. API processes answer the hooks meanwhile.
The last 48 hours are stored by polling; the days before them are copies made in SQL.
"""

import argparse
import gc
import json
import os
import re
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from statistics import median, quantiles

from cryptography.hazmat.primitives.asymmetric import rsa
from sqlalchemy import func, insert, select, true, update

from benchmarks import load
from sepsis_cds.config.settings import load_settings
from sepsis_cds.monitor.schedule import run_once
from sepsis_cds.service import open_service
from sepsis_cds.store import Database
from sepsis_cds.store.schema import assessments, patients, readings
from sepsis_engine import HOUR, utc_now
from tests.issuer import Signer
from tests.postgres import postgres_server
from tests.scripted_ehr import ScriptedEhr
from tests.sepsis_cds.harness import last_admission
from tests.sepsis_cds.processes import free_port
from tests.simulation import served

SECONDS_PER_BED = 300 / 2000
REQUESTS_PER_SECOND = 100
"""Twice what the polls need. Keeping to a cap costs round trips to the database."""
PREFETCHED, PATIENTS_WITH_PREFETCH = 500, 200
MICROSECONDS_PER_HOUR = 3600 * 10**6


def fill(config, ehr, days):
    # Nobody falls due again while the ward is being read for the first time.
    now = utc_now()
    with open_service(load_settings(config), lambda: now, ehr.transport()) as service:
        run_once(service.jobs)
        with service.database.writing() as db:
            copy_back(
                db, readings, "time", range(48, 24 * days, 24), readings.c.time > now - 24 * HOUR
            )
            copy_back(db, assessments, "at", range(1, 24 * days), true())
        with service.database.reading() as db:
            # Or PostgreSQL would tidy up after this bulk load in the middle of the cycle.
            db.exec_driver_sql("VACUUM ANALYZE")
            db.exec_driver_sql("CHECKPOINT")
            return db.scalar(select(func.count()).select_from(readings))


def copy_back(db, table, column, hours, which):
    names = [name for name in table.c.keys() if name not in ("id", "scheduled_hour", column)]  # noqa: SIM118
    last = db.scalar(select(func.max(table.c.id)))
    for back in hours:
        earlier = func.int8mi(table.c[column], back * MICROSECONDS_PER_HOUR)
        rows = select(earlier, *(table.c[name] for name in names)).where(table.c.id <= last, which)
        db.execute(insert(table).from_select([column, *names], rows))


def prefetch(ehr, patient_id):
    def search(category):
        return ehr.prefetch(f"Observation?patient={patient_id}&category={category}")["entry"]

    labs = search("laboratory")
    vitals = sorted(
        search("vital-signs"),
        key=lambda entry: entry["resource"]["effectiveDateTime"],
    )
    found = {"vitals": vitals[len(labs) - PREFETCHED :], "labs": labs}
    assert sum(map(len, found.values())) == PREFETCHED
    bundles = {key: {"resourceType": "Bundle", "entry": entries} for key, entries in found.items()}
    who = {
        "patient": ehr.prefetch(f"Patient/{patient_id}"),
        "encounter": last_admission(ehr, patient_id),
    }
    return json.dumps(who | bundles).encode()


def usage(process):
    """CPU seconds so far, and peak memory in MB."""
    user, system = Path(f"/proc/{process.pid}/stat").read_text().split()[13:15]
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK"), int(peak) // 1024


def stolen():
    """The CPU seconds that a virtual machine's host has withheld. They stall hooks too."""
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


def begin_cycle(database, ehr, ward, seconds):
    began = utc_now()
    for patient in ward:
        for name, value in patient.body.measure(load.VITALS, began).items():
            ehr.add(patient.id, name, value, began)
    with database.writing() as db:
        first = utc_now() + len(ward) / 1000 * HOUR / 3600
        for number, patient in enumerate(ward):
            due = first + number / len(ward) * seconds * HOUR / 3600
            one = update(patients).where(patients.c.id == patient.id)
            db.execute(one.values(poll_due=due, sweep_due=began + HOUR))
    return began


def await_cycle(database, began, seconds):
    """Returns once every patient has been polled, with the assessments made and the time taken."""
    time.sleep(seconds)
    for _ in range(1200):
        with database.reading() as db:
            behind = (patients.c.polled < began) | (patients.c.score_due <= utc_now())
            if not db.scalar(select(func.count()).select_from(patients).where(behind)):
                time.sleep(1)
                made = (
                    select(func.count()).select_from(assessments).where(assessments.c.at >= began)
                )
                return db.scalar(made), (utc_now() - began).total_seconds()
        time.sleep(0.5)
    raise TimeoutError("the cycle did not finish")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("--beds", 2000), ("--days", 3), ("--hooks", 50), ("--apis", 1)):
        parser.add_argument(name, type=int, default=default)
    options = parser.parse_args()
    seconds = options.beds * SECONDS_PER_BED
    signer = Signer(key=rsa.generate_private_key(65537, 2048))
    ward = load.intensive_care(utc_now(), options.beds, past_hours=96)
    ehr = ScriptedEhr(ward, utc_now, epic=True)
    with (
        tempfile.TemporaryDirectory() as folder,
        postgres_server(durable=True) as postgres,
        served(ehr) as base,
        ProcessPoolExecutor(1, get_context("spawn")) as callers,
    ):
        url = postgres.new_database()
        config = load.settings_file(Path(folder), ehr, base, url, signer, REQUESTS_PER_SECOND)
        stored, database = fill(config, ehr, options.days), Database(url)
        with database.writing() as db:
            db.execute(update(patients).values(poll_due=utc_now() + HOUR / 12, polled=utc_now()))
        ids = [patient.id for patient in ward]

        def sign(audience, _after):
            return signer.token(audience, utc_now(), exp=int(time.time()) + 3000)

        prefetches = {each: prefetch(ehr, each) for each in ids[:PATIENTS_WITH_PREFETCH]}
        warm_up = load.plan_calls(ids, options.hooks, 3, sign, prefetches)
        calls = load.plan_calls(ids, options.hooks, seconds, sign, prefetches)
        gc.freeze()
        serve = ("sepsis_cds", "serve", "--config", config, "--role")
        roles = ["monitor", *["api"] * options.apis]
        _, *ports = everyone = [free_port() for _ in roles]
        with ExitStack() as stack:
            running = [
                stack.enter_context(load.process(port, *serve, role))
                for port, role in zip(everyone, roles, strict=True)
            ]
            # Untimed, while connections are opened and the first cards load their libraries.
            callers.submit(load.make_calls, warm_up, ports).result()
            began = begin_cycle(database, ehr, ward, seconds)
            before, withheld = [usage(each)[0] for each in running], stolen()
            answers = callers.submit(load.make_calls, calls, ports)
            made, took = await_cycle(database, began, seconds)
            answers = answers.result()
            after, withheld = list(map(usage, running)), stolen() - withheld

    print(
        f"{options.beds} beds, {options.days} days, {stored} readings: {made} scores, {took:.0f} s"
    )
    print(f"the host withheld {withheld:.1f} CPU-seconds")
    for name, start, (cpu, memory) in zip(roles, before, after, strict=True):
        print(f"{name:8} {cpu - start:5.1f} CPU-seconds, {memory} MB")
    if answers:
        ms = [1000 * answer.seconds for answer in answers]
        print(
            f"hooks: {dict(Counter(answer.status for answer in answers))}, "
            f"{sum(len(answer.cards) for answer in answers)} cards, "
            f"median {median(ms):.0f} ms, p95 {quantiles(ms, n=20)[-1]:.0f} ms"
        )


if __name__ == "__main__":
    main()
