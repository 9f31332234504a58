"""A simulated week of faults, on PostgreSQL: python -m benchmarks.soak [DAYS [SEED]]"""

import logging
import sys
import tempfile
from pathlib import Path

import stamina

from sepsis_cds import logs
from tests.postgres import postgres_server
from tests.sepsis_cds.harness import Harness
from tests.sepsis_cds.monitor.soak import soak, ward


def main(days=7, seed=0):
    logs.configure(logging.CRITICAL)
    with (
        tempfile.TemporaryDirectory() as folder,
        postgres_server() as server,
        stamina.set_testing(True, attempts=3, cap=True),
    ):
        site = {"database": server.new_database(), "ehr": {"write_back": True}}
        h = Harness(Path(folder), ward(days), epic=True, paging=True, **site)
        outcome = soak(h, days, seed)
        h.close()
    print(f"{outcome.warnings} warnings; faults: {dict(outcome.faults)}")
    print(*outcome.problems or ["No problems."], sep="\n")
    sys.exit(bool(outcome.problems))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
