"""What a vital-signs message costs for a patient charted hourly, and for one charted every minute.

    python -m benchmarks.charting [--beds 8] [--rounds 40]

Each patient has 48 hours of results on PostgreSQL. In each round a minute passes, and every patient
gets one message with six vital signs, which is received, stored and scored. The figures are this
process's CPU and the time by the clock, which includes the database's work.
"""

import argparse
import logging
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from statistics import median

from benchmarks import load
from sepsis_cds import logs
from sepsis_cds.demo.ehr.dialect import MRN_SYSTEM
from sepsis_engine import HOUR
from tests import hl7v2
from tests.postgres import postgres_server
from tests.sepsis_cds.harness import START, Harness

MINUTE, SIGNS = timedelta(minutes=1), load.VITALS[:-1]


def chart(h, ward, *times):
    """Sends each patient's vital signs of these times, and waits until they are scored."""
    for at in times:
        h.receive(*(hl7v2.vitals(p.mrn, at, p.body.measure(SIGNS, at)) for p in ward))
    while h.service.feed.inbox.use_next():
        pass
    while h.service.scoring.score_next():
        pass


def cost(url, folder, options, every):
    ward = [replace(p, readings=[]) for p in load.intensive_care(START, options.beds, 48)]
    settings = {"database": url, "feed": hl7v2.FEED, "polling": {"history_hours": 0}}
    with closing(Harness(folder, ward, ehr={"mrn_system": MRN_SYSTEM}, **settings)) as h:
        chart(h.run(), ward, *(START - n * every for n in reversed(range(48 * HOUR // every))))
        with h.service.database.reading() as db:
            db.exec_driver_sql("VACUUM ANALYZE")
        rounds = []
        for _ in range(options.rounds):
            h.skip(minutes=1).run()
            cpu, began = time.process_time(), time.perf_counter()
            chart(h, ward, h.clock())
            rounds.append((time.process_time() - cpu, time.perf_counter() - began))
            assert all(h.latest(p.id).inputs.revision == h.state(p.id).revision for p in ward)
        held = len(h.held(ward[0].id))
    cpu, clock = (1000 * median(each) / len(ward) for each in zip(*rounds, strict=True))
    print(f"Charted every {every}, {held} values: {cpu:.1f} ms of CPU, {clock:.1f} by the clock")
    return cpu, clock


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"beds": 8, "rounds": 40}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    logs.configure(logging.ERROR)
    costs = []
    with postgres_server() as postgres:
        for every in (HOUR, MINUTE):
            with tempfile.TemporaryDirectory() as folder:
                costs.append(cost(postgres.new_database(), Path(folder), options, every))
    cpu, clock = (often / seldom for seldom, often in zip(*costs, strict=True))
    print(f"Ratio: {cpu:.2f} in CPU, {clock:.2f} by the clock")


if __name__ == "__main__":
    main()
