"""Poll-and-score cycles on PostgreSQL, under hook load. Linux only.

    python -m benchmarks.capacity [--beds 2000] [--hooks 50] [--seconds 300] [--runs 1] [--days 3]
        [--against COMMIT]

A monitor process polls the simulated Epic. Every patient has a new set of vital signs, so each
poll stores and scores, and a twelfth of them are swept. The hour strikes in the first run. An API
process answers hooks meanwhile; a tenth carry 500 prefetched Observations, one of them new.
The last 48 hours are stored by polling; the days before them are copies made in SQL.
`--against` first runs that commit's own benchmark with the same options, since hosts differ.
"""

import argparse
import gc
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from datetime import timedelta
from multiprocessing import get_context
from pathlib import Path
from statistics import median, quantiles

import httpx
from cryptography.hazmat.primitives.asymmetric import rsa
from sqlalchemy import bindparam, func, insert, select, true, update

from benchmarks import load
from benchmarks.release import checked_out, environment
from benchmarks.shifted import shift_clock
from sepsis_cds.config.settings import load_settings
from sepsis_cds.monitor.schedule import run_once
from sepsis_cds.service import open_service
from sepsis_cds.store import Database, patient_writer, patients
from sepsis_cds.store.schema import assessments, readings, work
from sepsis_cds.store.work import POLL
from sepsis_engine import HOUR, start_of_hour, utc_now
from tests.issuer import Signer
from tests.postgres import postgres_server
from tests.scripted_ehr import ScriptedEhr
from tests.sepsis_cds.harness import last_admission
from tests.sepsis_cds.processes import free_port
from tests.simulation import served

PREFETCHED, PATIENTS_WITH_PREFETCH = 500, 200
LEAD_IN = 7
"""Seconds, for the processes to start and warm up."""
INTERVAL, WAVE = timedelta(minutes=5), timedelta(seconds=5)
MICROSECONDS_PER_HOUR = 3600 * 10**6


def fill(config, ehr, now, days):
    def answer(request):
        """The first pages, which are posted to a server's root, are taken as delivered."""
        return (
            httpx.Response(204)
            if request.url.path == "/"
            else ehr.transport().handle_request(request)
        )

    # Nobody falls due again while the ward is being read for the first time.
    with open_service(load_settings(config), lambda: now, httpx.MockTransport(answer)) as service:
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
    pulse = next(e for e in found["vitals"] if "valueQuantity" in e["resource"])
    pulse["resource"] |= {"id": "NEW-ID", "effectiveDateTime": "NEW-TIME", "issued": "NEW-TIME"}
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


def poll_at(database, times):
    """Makes each patient's next poll fall due at a time of their own, by dating their last."""
    with database.writing() as db:
        keys = [patient.key for patient in patients.tracked(db) if patient.id in times]
        held = patients.lock_all(db, keys).values()
        dated = [
            (p, p._replace(reads=replace(p.reads, tried=times[p.id] - INTERVAL, asked=None)))
            for p in held
        ]
        patient_writer.save(db, dated)
        polls = update(work).where(work.c.kind == POLL, work.c.patient == bindparam("which"))
        db.execute(polls, [{"which": p.key, "due": times[p.id]} for p in held])


def begin_cycle(database, ehr, ward, seconds):
    began = utc_now()
    for patient in ward:
        for name, value in patient.body.measure(load.VITALS, began).items():
            ehr.add(patient.id, name, value, began)
    first = utc_now() + timedelta(seconds=len(ward) / 5000)
    # The last poll falls due two seconds before the end, to be scored inside the cycle.
    span = timedelta(seconds=seconds - 2)
    poll_at(database, {p.id: first + number / len(ward) * span for number, p in enumerate(ward)})
    return began, first


def await_cycle(database, began, first, seconds):
    """Returns once every patient has been polled, with the assessments made and the time taken."""
    time.sleep(seconds - 2)
    for _ in range(1200):
        with database.reading() as db:
            everyone = patients.tracked(db)
            if not any(p.reads.polled < began or p.scores.unscored for p in everyone):
                made = select(func.count()).select_from(assessments)
                took = (utc_now() - first).total_seconds()
                return db.scalar(made.where(assessments.c.at >= began)), took
        # A sweep that was under way as the cycle began has put off that patient's poll.
        overtaken = (p.id for p in everyone if began - 2 * WAVE < p.reads.tried < began)
        if times := dict.fromkeys(overtaken, utc_now()):
            poll_at(database, times)
        time.sleep(0.5)
    raise TimeoutError("the cycle did not finish")


def run_release(commit, options):
    with checked_out(commit) as folder:
        same = [f"--{name}={value}" for name, value in vars(options).items() if name != "against"]
        print(f"At {commit}:", flush=True)
        command = [sys.executable, "-m", "benchmarks.capacity", *same]
        subprocess.run(command, cwd=folder, env=environment(folder), check=True)
        print("Here:", flush=True)


def report(options, made, took, withheld, monitor, api, answers):
    print(f"{made} scores in {took:.0f} s; the host withheld {withheld:.1f} CPU-seconds")
    print(f"  monitor: {1000 * monitor[0] / options.beds:.1f} ms of CPU a bed, {monitor[1]} MB")
    if answers:
        ms = [1000 * answer.seconds for answer in answers]
        print(
            f"  hooks: {1000 * api[0] / len(ms):.1f} ms of CPU each, {api[1]} MB, "
            f"median {median(ms):.0f} ms, p95 {quantiles(ms, n=20)[-1]:.0f} ms, "
            f"{dict(Counter(answer.status for answer in answers))}, "
            f"{sum(len(answer.cards) for answer in answers)} cards"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"beds": 2000, "hooks": 50, "seconds": 300, "runs": 1, "days": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--against", metavar="COMMIT")
    options = parser.parse_args()
    if options.against:
        run_release(options.against, options)
    seconds, signer = options.seconds, Signer(key=rsa.generate_private_key(65537, 2048))
    start = start_of_hour(utc_now()) - timedelta(seconds=seconds / 2 + LEAD_IN)
    ward = load.intensive_care(start, options.beds, past_hours=96, future_hours=1)
    shift = None
    ehr = ScriptedEhr(ward, lambda: start if shift is None else utc_now(), epic=True)
    with (
        tempfile.TemporaryDirectory() as folder,
        postgres_server(durable=True) as postgres,
        served(ehr) as base,
        ProcessPoolExecutor(1, get_context("spawn")) as callers,
        ExitStack() as stack,
    ):
        url = postgres.new_database()
        # Twice what the polls need. Keeping to a cap costs round trips to the database.
        cap = 2 * 7 * options.beds / seconds
        config = load.settings_file(Path(folder), ehr, base, url, signer, cap)
        config.write_text(f"{config.read_text()}polling.sweep_minutes = {12 * seconds / 60}\n")
        stored, database = fill(config, ehr, start, options.days), Database(url)
        print(f"{options.beds} beds, {options.days} days, {stored} readings", flush=True)
        ids = [patient.id for patient in ward]
        prefetches = {each: prefetch(ehr, each) for each in ids[:PATIENTS_WITH_PREFETCH]}

        def plan(begins, seconds):
            def sign(audience, after):
                return signer.token(audience, begins + timedelta(seconds=after - 60))

            return load.plan_calls(ids, options.hooks, seconds, sign, prefetches, begins)

        calls = plan(start + timedelta(seconds=LEAD_IN), seconds)
        shift = start - utc_now()
        shift_clock(shift)
        gc.freeze()
        serve = ("benchmarks.shifted", shift.total_seconds(), "serve", "--config", config, "--role")
        ports = {role: free_port() for role in ("monitor", "api")}
        running = [stack.enter_context(load.process(ports[role], *serve, role)) for role in ports]
        # Untimed, while connections are opened and the first cards load their libraries.
        callers.submit(load.make_calls, plan(utc_now(), 3), [ports["api"]]).result()
        for run in range(options.runs):
            calls = plan(utc_now(), seconds) if run else calls
            began, first = begin_cycle(database, ehr, ward, seconds)
            before, withheld = [usage(each)[0] for each in running], stolen()
            answers = callers.submit(load.make_calls, calls, [ports["api"]])
            made, took = await_cycle(database, began, first, seconds)
            answers = answers.result()
            used = zip(map(usage, running), before, strict=True)
            costs = [(cpu - then, memory) for (cpu, memory), then in used]
            report(options, made, took, stolen() - withheld, *costs, answers)


if __name__ == "__main__":
    main()
