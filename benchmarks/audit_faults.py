"""No card without its record: under SIGKILL, and with the database read-only or full.

    python -m benchmarks.audit_faults [--small-disk FOLDER]

FOLDER is filled to the last byte, so it must be an empty file system of its own, of 32 to 256 MB.
"""

import argparse
import shutil
import tempfile
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import make_url

from sepsis_cds.store import Database
from tests.postgres import postgres_server
from tests.sepsis_cds.audit.faults import running_site

KILLS, CALLS = 20, 200
LARGEST_DISK = 256 * 2**20


def tell(title, site, ended):
    unrecorded, problems = site.reckon()
    print(
        f"{title}: calls ended {dict(ended)}; {len(site.received)} cards received, "
        f"{len(unrecorded)} without a record; {problems or 'the chain verifies'}",
        flush=True,
    )


def kills(title, site):
    tell(title, site, sum(map(site.kill_under_load, range(KILLS)), Counter()))


def during(title, site, fault):
    with site.serving():
        with fault:
            ended = Counter(site.call() for _ in range(CALLS))
        afterwards = [site.call() for _ in range(3)]
    tell(f"{title} (then {afterwards}, with no restart)", site, ended)


@contextmanager
def full(disk):
    with suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
        while filler.write(bytes(4096)):
            pass
    assert shutil.disk_usage(disk).free == 0
    yield
    (disk / "filler").unlink()


@contextmanager
def read_only(url):
    """As after a failover to a standby."""
    name = make_url(url).database
    admin = Database(url.removesuffix(name) + "postgres")

    def switch(state):
        with admin.writing() as db:
            db.exec_driver_sql(f"ALTER DATABASE {name} SET default_transaction_read_only = {state}")
        with admin.writing() as db:
            theirs = f"pg_stat_activity WHERE datname = '{name}'"
            db.exec_driver_sql(f"SELECT pg_terminate_backend(pid, 5000) FROM {theirs}")

    switch("on")
    yield
    switch("off")
    admin.close()


@contextmanager
def new_site(database=None):
    with (
        tempfile.TemporaryDirectory() as folder,
        running_site(Path(folder), database or f"sqlite:///{folder}/site.db") as site,
    ):
        yield site


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small-disk", type=Path)
    disk = parser.parse_args().small_disk
    if disk:
        if shutil.disk_usage(disk).total > LARGEST_DISK or any(disk.iterdir()):
            parser.error(f"{disk} is not an empty file system of at most 256 MB")
        with new_site(f"sqlite:///{disk / 'site.db'}") as site:
            during("SQLite, disk full", site, full(disk))
    with postgres_server(durable=True) as server:
        with new_site(server.new_database()) as site:
            during("PostgreSQL, read-only", site, read_only(site.database))
        with new_site() as site:
            kills(f"SQLite, {KILLS} kills", site)
        with new_site(server.new_database()) as site:
            kills(f"PostgreSQL, {KILLS} kills", site)


if __name__ == "__main__":
    main()
