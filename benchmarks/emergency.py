"""This judges the emergency risk and the default policy on NHAMCS visits, as tables for the docs.

    python -m benchmarks.emergency VISITS.csv.gz OUTCOMES.csv.gz [--model FOLDER]

Every visit counts, even one without vital signs. `evaluate` gives the same figures for the visits
that have values, but cannot know the survey's race and severity.
"""

import argparse
import csv
import gzip
from dataclasses import replace
from pathlib import Path

import numpy as np

from sepsis_cds.cli.labelled import Loader
from sepsis_cds.cli.options import StayOptions
from sepsis_cds.files import load_stays
from sepsis_engine.evaluation.emergency import JudgedVisits
from sepsis_engine.evaluation.report import interval, number, percent
from sepsis_engine.model import Model
from sepsis_engine.stays import SepsisLabel


def judged(visits_file, outcomes_file, model):
    """Return the visits as judged, and each one's row of outcomes."""
    with gzip.open(outcomes_file, "rt") as file:
        by_id = {row["encounter"]: row for row in csv.DictReader(file)}
    visits = [
        replace(stay, sepsis=SepsisLabel(0 if row["sepsis"] == "1" else None), race=row["race"])
        for stay in load_stays([visits_file])
        for row in [by_id[stay.id]]
    ]
    policy = Loader(StayOptions()).policy()
    return JudgedVisits.of(model, policy, visits), [by_id[stay.id] for stay in visits]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("visits", "outcomes", "--model"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    visits, outcomes = judged(options.visits, options.outcomes, Model.load(options.model))
    figures = visits.figures()
    severe = np.array([row["severe"] == "1" for row in outcomes])
    groups = {"All": figures.overall, **figures.groups}
    groups["Severe sepsis or shock (R65.2)"] = visits.among(severe | ~visits.septic)
    groups["Other sepsis"] = visits.among(~severe)
    print(
        "| Group | Visits | Septic | AUROC | Observed over expected | Caught | Read low | Others |"
    )
    for name, own in groups.items():
        shares = (own.caught_within_an_hour, own.septic_read_low, own.false_alarms)
        cells = [name, f"{own.visits:,}", str(own.septic), interval(own.auroc)]
        cells += [number(own.observed_over_expected, 2), *map(percent, shares)]
        print(f"| {' | '.join(cells)} |")
    for name, own in figures.rivals.items():
        print(f"| {name} | {number(own.auroc)} | {percent(own.caught_at_the_same_rate)} |")
    for key in ("unscored", "ppv", "other_low_offered_a_lab"):
        print(key, percent(getattr(figures.overall, key)))


if __name__ == "__main__":
    main()
