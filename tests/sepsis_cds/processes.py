"""The real command, running in a process of its own."""

import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx

from sepsis_cds.config.secret_files import write_secret
from tests.issuer import ISS


def site_file(folder, ehr_url, public_url="https://cds.example", signer=None, more="", rate=10_000):
    """The settings of a live site whose EHR needs no token."""
    write_secret(folder / "audit.key")
    if signer:
        signer.write_keys(folder / "keys.json")
        more += f'\ntrust.issuers = [{{iss = "{ISS}", jwks_file = "keys.json"}}]'
    (folder / "site.toml").write_text(
        f'mode = "live"\npublic_url = "{public_url}"\naudit.key_file = "audit.key"\n'
        f'ehr.base_url = "{ehr_url}"\nehr.zone = "UTC"\nehr.auth.kind = "none"\n'
        f"ehr.requests_per_second = {rate}\n{more}\n"
    )
    return folder / "site.toml"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def started(*arguments, env=None):
    command = [sys.executable, "-m", "sepsis_cds", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env=env, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def until_serving(process):
    """What the demo printed, and its address."""
    printed = ""
    for line in process.stdout:
        printed += line
        if address := re.match(r"Serving at (\S+)", line):
            return printed, address[1]
    raise AssertionError(process.stderr.read())


def until_answering(process, url):
    while process.poll() is None:
        try:
            return httpx.get(url, timeout=60)
        except httpx.ConnectError:
            time.sleep(0.1)
    raise AssertionError(process.stderr.read())


def stopped(process):
    """Its exit code and log, after SIGTERM."""
    process.terminate()
    _, log = process.communicate(timeout=60)
    return process.returncode, log
