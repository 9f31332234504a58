"""How long the ward list takes to answer: python -m benchmarks.ward_list [PATIENTS [DATABASE]]

The demo's 20 patients are polled and scored with up to 48 hours of history, and their rows are then
copied until there are enough. Each request goes over loopback, and commits its audit record.
"""

import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
from sqlalchemy import func, insert, literal, select

from sepsis_cds.demo.ehr.sign_in import USER
from sepsis_cds.demo.running import open_demo
from sepsis_cds.demo.ward import synthetic_ward
from sepsis_cds.monitor.schedule import run_once
from sepsis_cds.store import sessions
from sepsis_cds.store.schema import assessments, patients, readings
from sepsis_cds.web.app import create_app
from sepsis_cds.web.server import run, web_server
from sepsis_engine import HOUR

REQUESTS = 40


def multiply(db, size):
    tables = {patients: patients.c.key, assessments: assessments.c.id, readings: readings.c.id}
    last = {table: db.scalar(select(func.max(key))) for table, key in tables.items()}
    for copy in range(1, size // db.scalar(select(func.count()).select_from(patients))):
        for table, key in tables.items():
            steps = {key.name: table, "patient": patients}
            columns = {
                c.key: c + copy * last[steps[c.key]] if c.key in steps else c for c in table.c
            }
            if table is patients:
                columns["id"] = literal(f"{copy}-") + patients.c.id
            originals = select(*columns.values()).where(key <= last[table])
            db.execute(insert(table).from_select(list(columns), originals))


def main(size="2000", database=None):
    with open_demo(0, database, synthetic_ward) as demo:
        service = demo.service
        run_once(service.jobs)
        with service.database.writing() as db:
            multiply(db, int(size))
            now = service.clock()
            secret = sessions.begin(db, sessions.Session(user_id=USER), now, now + HOUR)
            for table in (patients, assessments, readings):
                print(f"{db.scalar(select(func.count()).select_from(table)):,} {table.name}")
        client = httpx.Client(
            base_url=service.settings.public_url,
            headers={"Authorization": f"Bearer {secret}"},
            trust_env=False,
            timeout=60,
        )
        # Served as `sepsis-cds serve` does it, which takes the main thread.
        server = web_server(create_app(service), service.settings.server)
        with ThreadPoolExecutor(1) as pool, client:
            measuring = pool.submit(measure, client)
            measuring.add_done_callback(lambda _: setattr(server, "should_exit", True))
            run(server, demo.listener)
            measuring.result()


def measure(client):
    for path in ("/app/ward", "/app/ward?unit=4+West", "/app/patients/2", "/app/operations"):
        walls, cpus = [], []
        for _ in range(REQUESTS + 1):
            wall, cpu = time.perf_counter(), time.process_time()
            client.get(path).raise_for_status()
            walls.append(1000 * (time.perf_counter() - wall))
            cpus.append(1000 * (time.process_time() - cpu))
        print(f"{path:24} wall {summary(walls[1:])}   CPU {summary(cpus[1:])}")


def summary(times):
    p95 = statistics.quantiles(times, n=20)[-1]
    return f"median {statistics.median(times):4.0f} ms, p95 {p95:4.0f} ms"


if __name__ == "__main__":
    main(*sys.argv[1:])
