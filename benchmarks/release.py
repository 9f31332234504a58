"""Checks out an earlier commit, so that a benchmark can compare with it in the same run."""

import os
import subprocess
import tempfile
from contextlib import contextmanager


@contextmanager
def checked_out(commit):
    """Yields a temporary folder that holds the commit's files."""
    with tempfile.TemporaryDirectory() as folder:
        packed = subprocess.run(["git", "archive", commit], capture_output=True, check=True)
        subprocess.run(["tar", "x"], input=packed.stdout, cwd=folder, check=True)
        yield folder


def environment(folder):
    """Returns the environment in which Python imports the packages from that folder."""
    return os.environ | {"PYTHONPATH": f"{folder}:{folder}/engine", "ORT_DISABLE_TELEMETRY": "1"}
