"""The demo in this process, and axe-core to judge its pages."""

import fcntl
import os
import subprocess
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from sepsis_cds.demo.running import open_demo, serving
from sepsis_cds.monitor.schedule import run_once
from sepsis_cds.web.app import create_app
from tests.support import program

_AXE = "axe-core@4.14.1"


@contextmanager
def running_demo(make_ward, **more):
    """Polled once. After that only hooks bring news."""
    with open_demo(0, None, make_ward, **more) as demo:
        run_once(demo.service.jobs)
        with serving(
            create_app(demo.service, notice="Synthetic patient.", without_authentication=True),
            demo.listener,
        ):
            yield demo


@cache
def _axe_source():
    """Fetched only once."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "sepsis-cds" / _AXE
    folder.mkdir(parents=True, exist_ok=True)
    script = folder / "node_modules" / "axe-core" / "axe.min.js"
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not script.exists():
            options = ["--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund"]
            subprocess.run([program("npm"), "install", *options, _AXE], check=True, timeout=600)
    return script.read_text()


def serious_findings(frame):
    if not frame.evaluate("'axe' in window"):
        frame.evaluate(_axe_source())
    found = frame.evaluate(
        "axe.run({iframes: false, resultTypes: ['violations']}).then((all) => all.violations)"
    )
    return [
        (each["id"], node["html"], node["failureSummary"])
        for each in found
        if each["impact"] in ("serious", "critical")
        for node in each["nodes"]
    ]
