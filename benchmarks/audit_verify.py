"""Time and peak memory of `audit verify`, as the trail grows to a million records.

    python -m benchmarks.audit_verify

Half of the records are assessments and half are batches of eight values, each with the rows that
it cites. There is a new patient for every 200 records.
"""

import logging
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from sepsis_cds import logs
from sepsis_cds.store import assessments, patient_writer, patients, readings
from sepsis_cds.store.readings import ReadingVersion, Revision
from sepsis_cds.trail import Entry, records, seals
from sepsis_cds.trail.events import AssessmentMade
from sepsis_engine import HOUR
from tests.sepsis_cds.harness import START, Harness, well

SIZES, HOURS = (100_000, 1_000_000), 100


def add_stay(h, db, name, like, sealed):
    service, entries = h.service, []
    patient = patients.get(db, patients.ensure(db, name))
    for hour in range(HOURS):
        at, patient = START + hour * HOUR, patient._replace(revision=hour)
        new = [
            ReadingVersion(f"{name}-{hour}-{n}", "spo2", 90.0 + n, at, at, None, at)
            for n in range(8)
        ]
        readings.append(
            db, [Revision(patient.key, hour + 1, new, {})], service.runner.scorer.active.mapping.key
        )
        patient_writer.save(db, [(patient, patient._replace(revision=hour + 1))])
        inputs = replace(like.inputs, patient=patient.key, at=at)
        (stored,) = assessments.add(db, [(like.kind, inputs, like.result)])
        made = sealed.model_copy(update={"id": stored.id, "patient": patient.key, "at": at})
        mapping = service.runner.scorer.active.mapping.hash
        entries.append(Entry(seals.of_readings(patient, new, mapping), patient.key))
        entries.append(Entry(made, patient.key))
    service.chain.append(db, START, entries)


def main():
    logs.configure(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        h = Harness(Path(folder), [well()]).run()
        like, stays = h.latest("well"), 0
        with h.service.database.reading() as db:
            (sealed,) = [
                r.event for r in records.read_kind(AssessmentMade, db) if r.event.id == like.id
            ]
        command = [sys.executable, "-m", "sepsis_cds", "audit", "verify"]
        command += ["--database", h.table["database"], "--key-file", h.folder / "audit.key"]
        for size in SIZES:
            while stays * 2 * HOURS < size:
                with h.service.database.writing() as db:
                    for _ in range(50):
                        stays += 1
                        add_stay(h, db, f"p{stays}", like, sealed)
            _, status, used = os.wait4(subprocess.Popen(command).pid, 0)
            assert status == 0
            seconds = used.ru_utime + used.ru_stime
            print(f"{seconds:.0f} CPU s, peak {used.ru_maxrss / 1024:.0f} MB", flush=True)
        h.close()


if __name__ == "__main__":
    main()
