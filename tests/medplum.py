"""Medplum's FHIR server, which this project did not write, on a free loopback port."""

import fcntl
import hashlib
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import httpx

from tests.support import program, shared

_PUTS_PER_TRANSACTION = 50


def installed():
    """The folder that holds the server and Medplum's packages. They are fetched only once."""
    source, npm = shared("medplum"), program("npm")
    files = [source / "package.json", source / "server.mjs"]
    version = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "sepsis-cds" / f"medplum-{version}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Test workers run side by side.
        if not (folder / "installed").exists():
            for file in files:
                shutil.copyfile(file, folder / file.name)
            install = [npm, "install", "--ignore-scripts", "--no-audit", "--no-fund"]
            subprocess.run(install, cwd=folder, check=True, timeout=600)
            (folder / "installed").touch()
    return folder


@contextmanager
def medplum_server():
    """Yields the FHIR base of an empty server."""
    folder = installed()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [program("node"), "--experimental-websocket", "server.mjs", str(port)]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout.readline().startswith("ready"), "Medplum did not start"
            yield f"http://127.0.0.1:{port}/fhir"
        finally:
            server.terminate()


def load(base, resources):
    """Stores resources under their own ids."""
    resources = iter(resources)
    with httpx.Client(trust_env=False, timeout=60) as http:
        while some := list(islice(resources, _PUTS_PER_TRANSACTION)):
            entries = [
                {
                    "resource": r,
                    "request": {"method": "PUT", "url": f"{r['resourceType']}/{r['id']}"},
                }
                for r in some
            ]
            body = {"resourceType": "Bundle", "type": "transaction", "entry": entries}
            reply = http.post(base, json=body)
            assert reply.is_success, reply.text
