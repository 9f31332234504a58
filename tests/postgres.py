"""A PostgreSQL server of the tests' own, from Debian's package or the PATH."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from functools import cached_property
from itertools import count
from pathlib import Path

from sepsis_cds.store import Database
from tests.sepsis_cds.processes import free_port
from tests.support import missing


class Postgres:
    def __init__(self, folder, durable):
        found = shutil.which("initdb") or max(
            Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
        )
        self.bin = Path(found or missing("needs PostgreSQL's server programs")).resolve().parent
        self.data, self.port, self._names = Path(folder) / "data", free_port(), count()
        # PostgreSQL will not run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(folder, self._user)
        self.run("initdb", "--no-sync", "-A", "trust", "-U", "postgres", "-E", "UTF8", self.data)
        with (self.data / "postgresql.conf").open("a") as settings:
            settings.write(
                f"port = {self.port}\nlisten_addresses = '127.0.0.1'\n"
                f"unix_socket_directories = ''\nfsync = {'on' if durable else 'off'}\n"
            )

    def run(self, program, *arguments):
        command = [self.bin / program, *map(str, arguments)]
        subprocess.run(command, check=True, user=self._user, cwd="/", stdout=subprocess.DEVNULL)

    def start(self):
        self.run("pg_ctl", "start", "-D", self.data, "-l", self.data / "log")

    def stop(self):
        """As a crash would: without a checkpoint, and cutting every connection."""
        self.run("pg_ctl", "stop", "-D", self.data, "-m", "immediate")

    def new_database(self, template="template1"):
        name = f"site{next(self._names)}"
        address = ("-h", "127.0.0.1", "-p", self.port, "-U", "postgres")
        self.run("createdb", *address, "--template", template, name)
        return f"postgresql://postgres@127.0.0.1:{self.port}/{name}"

    def new_migrated_database(self):
        """Copies a database that has its tables, since migrating one is a third of most tests."""
        return self.new_database(self._migrated)

    @cached_property
    def _migrated(self):
        Database.open(url := self.new_database()).close()
        return url.rpartition("/")[2]


@contextmanager
def postgres_server(durable=False):
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(folder, durable)
        server.start()
        try:
            yield server
        finally:
            server.stop()
