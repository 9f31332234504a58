"""Shows the progress and the notes of loading a cohort. Commands import this when they run."""

from collections.abc import Iterable

from sepsis_cds.cli.options import StayOptions
from sepsis_cds.cli.terminal import print_notes, progress
from sepsis_cds.cohorts.cohort import Cohort, unused_notes
from sepsis_cds.cohorts.loader import CohortLoader
from sepsis_engine.stays import StaySet


class Loader(CohortLoader):
    """This loader of cohorts reports to the terminal."""

    def __init__(self, typed: StayOptions) -> None:
        super().__init__(typed, progress, print_notes)


def held_out(cohort: Cohort) -> tuple[StaySet, list[str]]:
    """Returns the cohort's held-out stays and all its notes, and prints the notes that are new."""
    data, notes = cohort.held_out()
    print_notes(notes)
    return data, [*cohort.notes, *notes]


def note_unused(stays: StaySet | None, visits: StaySet | None) -> list[str]:
    """Prints and returns a note for the stays or the visits that no risk was fitted to."""
    notes = unused_notes(stays, visits)
    print_notes(notes)
    return notes


def steps(job: range, description: str) -> Iterable[int]:
    return progress(job, description, len(job))
