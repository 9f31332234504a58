"""Seeded days of a hospital under faults, each checked against the six properties at every step.

    python -m benchmarks.simulation [--seeds 1000] [--first 0]
    python -m benchmarks.simulation --seed N [--postgresql]
    python -m benchmarks.simulation --put-back

One seed in twenty runs on PostgreSQL with three replicas. `--seed` replays one day and tells its
story. `--put-back` brings back each fault that the service once had, and finds a seed that fails.
"""

import argparse
import gc
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import pytest

from sepsis_engine.model import Model
from tests.postgres import postgres_server
from tests.sepsis_cds.simulation.day import simulate
from tests.sepsis_cds.simulation.old_faults import OLD_FAULTS, put_fault_back
from tests.sepsis_cds.simulation.oracle import BrokenPropertyError

ON_POSTGRESQL = 20


def one_day(seed, database=None):
    """Returns the day's story, its counts, and how it failed if it did."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            day = simulate(seed, Path(folder), database, replicas=3 if database else 1)
        except Exception as error:
            is_broken = isinstance(error, BrokenPropertyError)
            tell = traceback.format_exception_only if is_broken else traceback.format_exception
            return [], Counter(), "".join(tell(error))
    return day.story, Counter(pages=len(day.pagers.received), events=len(day.story)), None


def put_back(name):
    with pytest.MonkeyPatch.context() as patch:
        put_fault_back(name, patch)
        for seed in range(300):
            if failure := one_day(seed)[2]:
                return (
                    f"{name}: seed {seed}: {failure.partition('Error: ')[2].splitlines()[0][:100]}"
                )
    return f"{name}: NOT FOUND"


def many_days(seeds, pool, postgres):
    began, failures, counts = time.monotonic(), 0, Counter()
    databases = [None if seed % ON_POSTGRESQL else postgres.new_database() for seed in seeds]
    for _, own, failure in pool.map(one_day, seeds, databases):
        failures, counts = failures + bool(failure), counts + own
        print(failure or "", end="", flush=True)
    on_postgresql = sum(map(bool, databases))
    print(f"{len(seeds) - failures} of {len(seeds)} days passed ({on_postgresql} on PostgreSQL)")
    print(f"{dict(counts)} in {time.monotonic() - began:.0f} s")
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"seeds": 1000, "first": 0, "seed": None, "workers": None}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    for name in ("postgresql", "put-back"):
        parser.add_argument(f"--{name}", action="store_true")
    options = parser.parse_args()
    # Loading the model would otherwise be a large part of each restart.
    Model.load = cache(Model.load)
    gc.set_threshold(50_000)
    with postgres_server() as postgres, ProcessPoolExecutor(options.workers) as pool:
        if options.put_back:
            found = [print(line, flush=True) or line for line in pool.map(put_back, OLD_FAULTS)]
            return any("NOT FOUND" in line for line in found)
        if options.seed is None:
            return many_days(range(options.first, options.first + options.seeds), pool, postgres)
        story, _, failure = one_day(
            options.seed, postgres.new_database() if options.postgresql else None
        )
    print(failure or "\n".join([*story, "The day passed."]))
    return failure


if __name__ == "__main__":
    sys.exit(bool(main()))
