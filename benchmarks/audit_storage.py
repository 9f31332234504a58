"""Storage for each bed and year, with real ICU charting and Epic's lengths of id.

    python -m benchmarks.audit_storage ../shared/data/mimic-demo [--postgresql]

A random day from each of twelve stays, drawn by their length, is polled every five minutes with
write-back on. The growth of the database over that day, indexes included, is scaled to a year.
"""

import argparse
import logging
import random
import tempfile
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from sqlalchemy import func, select, text

from sepsis_cds import logs
from sepsis_cds.demo.replay import replayed_ward
from sepsis_cds.files import load_stays
from sepsis_cds.store import schema
from sepsis_engine import HOUR
from tests.postgres import postgres_server
from tests.sepsis_cds.harness import START, Harness

BEDS, HOURS = 12, 24
_SIZES = {
    "sqlite": "SELECT tbl_name, sum(pgsize) FROM dbstat JOIN sqlite_master USING (name) GROUP BY 1",
    "postgresql": "SELECT relname, pg_total_relation_size(relid) FROM pg_stat_user_tables",
}
_GROWING = (schema.readings, schema.assessments, schema.audit_records)


def ward(path):
    rng = random.Random(0)
    stays = [stay for stay in load_stays([path]) if stay.hours > HOURS]
    chosen = rng.choices(stays, [stay.hours for stay in stays], k=BEDS)
    for stay, patient in zip(chosen, replayed_ward(chosen, START), strict=True):
        admitted = START.replace(minute=0) - rng.randrange(stay.hours - HOURS) * HOUR
        shift = admitted - patient.admitted
        moved = [r._replace(time=r.time + shift, known=r.known + shift) for r in patient.readings]
        near = [r for r in moved if -6 * HOUR < r.time - START < (HOURS + 1) * HOUR]
        yield replace(patient, id=patient.id.ljust(24, "x"), admitted=admitted, readings=near)


def measure(h):
    with h.service.database.reading() as db:
        if db.dialect.name == "postgresql":
            # Their old row versions are reused, given the time that a real day leaves for it.
            db.exec_driver_sql("VACUUM FULL patients, duties, work, audit_head")
        sizes = Counter(dict(db.execute(text(_SIZES[db.dialect.name])).all()))
        rows = {t.name: db.scalar(select(func.count()).select_from(t)) for t in _GROWING}
        kind, body = schema.audit_records.c.kind, schema.audit_records.c.body
        bodies = db.execute(select(kind, func.sum(func.length(body))).group_by(kind)).all()
    return sizes, Counter(rows), Counter(dict(bodies))


def main():
    logs.configure(logging.WARNING)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stays", type=Path)
    parser.add_argument("--postgresql", action="store_true")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        postgres_server() if options.postgresql else nullcontext() as server,
    ):
        more = {"database": server.new_database()} if server else {}
        more |= {"ehr": {"write_back": True}, "polling": {"history_hours": 0}}
        h = Harness(Path(folder), list(ward(options.stays)), epic=True, **more).run()
        before = measure(h)
        after = measure(h.run(60 * HOURS))
        h.close()

    sizes, rows, bodies = (new - old for old, new in zip(before, after, strict=True))
    yearly = 365 * 24 / (BEDS * HOURS) / 1e6
    for table, count in rows.items():
        print(
            f"{table:14}{sizes[table] * yearly:6.1f} MB  {count / (BEDS * HOURS):5.1f} rows an hour"
        )
    for kind, size in bodies.most_common(3):
        print(f"  of which the text of {kind} records: {size * yearly:.1f} MB")
    print(f"{'in all':14}{sizes.total() * yearly:6.1f} MB for each bed and year")


if __name__ == "__main__":
    main()
