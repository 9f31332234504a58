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
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np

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


@contextmanager
def hospital(url, ward, every):
    settings = {"database": url, "feed": hl7v2.FEED, "polling": {"history_hours": 0}}
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Harness(Path(folder), ward, ehr={"mrn_system": MRN_SYSTEM}, **settings)) as h,
    ):
        chart(h.run(), ward, *(START - n * every for n in reversed(range(48 * HOUR // every))))
        with h.service.database.reading() as db:
            db.exec_driver_sql("VACUUM ANALYZE")
        yield h


def one_round(h, ward):
    """Returns the milliseconds for each message, in CPU and by the clock."""
    h.skip(minutes=1).run()
    cpu, began = time.process_time(), time.perf_counter()
    chart(h, ward, h.clock())
    took = time.process_time() - cpu, time.perf_counter() - began
    assert all(h.latest(p.id).inputs.revision == h.state(p.id).revision for p in ward)
    return [1000 * seconds / len(ward) for seconds in took]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"beds": 8, "rounds": 40}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    logs.configure(logging.ERROR)
    ward = [replace(p, readings=[]) for p in load.intensive_care(START, options.beds, 48)]
    with (
        postgres_server() as postgres,
        hospital(postgres.new_database(), ward, HOUR) as seldom,
        hospital(postgres.new_database(), ward, MINUTE) as often,
    ):
        # The two take turns, so that a change in the host's speed falls on both.
        rounds = [(one_round(seldom, ward), one_round(often, ward)) for _ in range(options.rounds)]
    hourly, minutely = np.median(rounds, axis=0)
    for name, (cpu, clock) in {"hourly": hourly, "every minute": minutely}.items():
        print(f"Charted {name}: {cpu:.1f} ms of CPU a message, and {clock:.1f} ms by the clock")
    print("Ratio: {:.2f} in CPU, and {:.2f} by the clock".format(*minutely / hourly))


if __name__ == "__main__":
    main()
