"""Loading the stays that models are trained and judged on."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from engine.errors import InputError
from sepsis_cds.cli.reading_options import printable
from sepsis_cds.cli.terminal import err, progress

if TYPE_CHECKING:
    from engine.stays import StaySet
    from fhir_adapter.observations import ObservationReader


def stay_set(paths: Sequence[Path], reader: "ObservationReader") -> "StaySet":
    """Named after its files, without their folders: the name ends up in manifests and reports."""
    from engine.stays import StaySet
    from sepsis_cds.files import Tally, load_stays

    first, more = paths[0].resolve().name, len(paths) - 1
    name, tally = printable(f"{first} and {more} more" if more else first), Tally()
    stays = list(progress(load_stays(paths, reader, tally), f"Reading {name}"))
    for note in tally.notes():
        err.print(printable(f"note: {name}: {note}"))
    if refused := tally.refusals.total():
        err.print(f"note: {name}: {refused:,} values refused; see `sepsis-cds readings`")
    return StaySet(name, stays)


def labelled_set(paths: Sequence[Path], reader: "ObservationReader") -> "StaySet":
    data = stay_set(paths, reader)
    if unlabelled := [stay.id for stay in data.stays if stay.sepsis is None]:
        raise InputError(
            f"{len(unlabelled):,} stays of {data.name} have no sepsis label, such as "
            f"{printable(unlabelled[0])}. Give .psv files with a SepsisLabel column."
        )
    return data


def steps(job: range, description: str) -> Iterable[int]:
    return progress(job, description, len(job))
