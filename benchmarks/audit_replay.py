"""1,000 recommendations, replayed after corrections, a model change, a key rotation and a restore.

    python -m benchmarks.audit_replay

No two cards rest on the same assessment. Each check runs the real command, in a new process.
"""

import logging
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from sepsis_cds import logs
from sepsis_cds.demo.ward import synthetic_ward
from tests.sepsis_cds.audit.scenes import other_model, rotate
from tests.sepsis_cds.harness import START, Harness

CARDS, PATIENTS = 1000, 60


def recommend(h, ward, count, rng):
    """Each round, a value behind every card is corrected or retracted afterwards."""
    while count:
        h.skip(minutes=20).run()
        for patient in ward:
            if count and h.cards(patient.id):
                count -= 1
                changed = rng.choice(h.ehr.truth(patient.id)[-12:])
                if rng.random() < 0.2:
                    h.ehr.retract(changed.source)
                else:
                    h.ehr.correct(changed.source, round(changed.value * 0.97, 1))
                h.ehr.add(patient.id, "glucose", rng.randint(100, 180), h.clock())


def restore(h):
    live, backup = h.folder / "test.db", h.folder / "backup.db"
    with closing(sqlite3.connect(live)) as db:
        db.execute("VACUUM INTO ?", [str(backup)])
    h.close()
    backup.replace(live)
    h.restart()


def audit(*arguments):
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "sepsis_cds", "audit", *map(str, arguments)], check=True)
    print(f"({time.perf_counter() - began:.0f} s)", flush=True)


def main():
    logs.configure(logging.WARNING)
    rng = random.Random(0)
    everyone = synthetic_ward(START, PATIENTS, future_hours=72)
    ward = [patient for number, patient in enumerate(everyone) if number % 20 < 4]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        h = Harness(folder, ward, epic=True).run()
        steps = (
            lambda: h.restart(model=other_model(h.service.runner.scorer.model, folder / "model")),
            lambda: rotate(h),
            lambda: restore(h),
            lambda: (h.run(5), restore(h)),
        )
        for step in steps:
            recommend(h, ward, CARDS // len(steps), rng)
            step()
        behind = {hook["assessment"] for hook in h.audit("hook") if hook["shown"]}
        print(f"{len(behind)} distinct assessments are behind the cards.", flush=True)
        h.close()
        database = ("--database", h.table["database"])
        audit("replay", "--cards-only", *database)
        audit("replay", *database)
        audit("verify", *database, *(f"--key-file={folder / k}.key" for k in ("audit", "new")))


if __name__ == "__main__":
    main()
