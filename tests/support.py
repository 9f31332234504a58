"""What tests need from outside the checkout."""

import os
import shutil
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


def missing(reason):
    """Skip on a laptop, but never let CI pass without having run the test."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def shared(relative):
    path = SHARED / relative
    if not path.exists():
        missing(f"needs ../shared/{relative}")
    return path


def program(name):
    return shutil.which(name) or missing(f"needs {name} on PATH")


class FakeClock:
    def __init__(self, now):
        self.now = now

    def __call__(self):
        return self.now
