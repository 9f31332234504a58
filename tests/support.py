"""What tests need from outside the checkout."""

import gzip
import json
import os
import shutil
from datetime import datetime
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


def mimic(kind, mentioning=("",)):
    with gzip.open(shared(f"data/mimic-demo/{kind}.ndjson.gz"), "rt") as lines:
        return [json.loads(line) for line in lines if any(text in line for text in mentioning)]


def mimic_stays(count, longer_than, at_most):
    """Patients, Encounters and Observations of the first stays of so many hours."""

    def hours(stay):
        start, end = (datetime.fromisoformat(stay["period"][name]) for name in ("start", "end"))
        return (end - start).total_seconds() / 3600

    stays = [stay for stay in mimic("Encounter") if longer_than < hours(stay) <= at_most][:count]
    people = {stay["subject"]["reference"] for stay in stays}
    return (
        [person for person in mimic("Patient") if f"Patient/{person['id']}" in people],
        stays,
        mimic("Observation", [f'"Encounter/{stay["id"]}"' for stay in stays]),
    )


def program(name):
    return shutil.which(name) or missing(f"needs {name} on PATH")


class FakeClock:
    def __init__(self, now):
        self.now = now

    def __call__(self):
        return self.now
