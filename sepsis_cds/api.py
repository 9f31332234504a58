"""The Python API behind `score`, `readings` and `label`, for notebooks and the command line."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from fhir_adapter.medications import DrugClasses
from fhir_adapter.observations import ObservationReader
from sepsis_cds.config.reading import Practice, reader_for
from sepsis_cds.dates import DateOrder
from sepsis_cds.files import StayFiles, Tally
from sepsis_cds.files.reader import Read, Refused, StayRecord
from sepsis_engine import READABLE, InputError
from sepsis_engine.labels.definitions import Definition
from sepsis_engine.labels.history import Label
from sepsis_engine.labels.labelling import Labeller
from sepsis_engine.mortality.model import MortalityModel
from sepsis_engine.mortality.scoring import MortalityScore, stay_rows
from sepsis_engine.scoring import Score, hourly_rows

File = str | os.PathLike[str]
Paths = File | Iterable[File]

_Result = TypeVar("_Result")


class ReadingRow(NamedTuple):
    """One row of `readings`: an accepted value or, if `rejected` is set, a refused one."""

    observation: str
    variable: str | None = None
    value: float | None = None
    unit: str | None = None
    time: datetime | None = None
    known: datetime | None = None
    rejected: str | None = None
    detail: str | None = None
    meant_for: str | None = None
    patient: str | None = None
    code: str | None = None
    sent: str | None = None
    derived: bool = False

    @classmethod
    def of(cls, item: Read | Refused) -> "ReadingRow":
        if isinstance(item, Refused):
            reason, detail, meant_for, code, *_ = item.refusal
            why: dict[str, Any] = {"rejected": reason, "detail": detail, "meant_for": meant_for}
            return cls(item.observation, **why, patient=item.patient_id, code=code or None)
        (variable, value, time, known, source, derived), sent = item.reading, item.sent
        return cls(
            *(source, variable, round(value, 6), READABLE[variable].unit, time, known),
            patient=item.patient_id,
            code=sent.code if sent else None,
            sent=f"{sent.sent_value} {sent.sent_unit}".strip() if sent else None,
            derived=derived,
        )


def score(
    *paths: Paths,
    mapping: File | None = None,
    zone: str | None = None,
    date_order: DateOrder | None = None,
    model: File | None = None,
    outcome: Literal["sepsis", "mortality"] = "sepsis",
    config: File | None = None,
    tally: Tally | None = None,
) -> Iterator[Score] | Iterator[MortalityScore]:
    """Yields a row for each stay and hour, with the columns of `sepsis-cds score` as attributes."""
    with _noting(tally) as notes:
        site = Practice.load(_path(config))
        reader = site.reader(_path(mapping), zone)
        for rows in score_in_batches(
            list, _paths(paths), site, reader, date_order, _path(model), outcome, notes
        ):
            yield from rows


def score_in_batches(
    finish: Callable[[Iterator[Any]], _Result],
    paths: Sequence[Path],
    site: Practice,
    reader: ObservationReader,
    date_order: DateOrder | None,
    model: Path | None,
    outcome: str,
    tally: Tally,
) -> Iterator[_Result]:
    """Scores the stays on every core, and yields what `finish` makes of each batch's rows."""
    rows_of: Callable[..., Iterator[Any]]
    if outcome == "mortality":
        own = site.settings and site.settings.mortality and site.settings.mortality.model
        rows_of = partial(stay_rows, MortalityModel.load(model or own or None))
    elif outcome == "sepsis":
        rows_of = partial(hourly_rows, site.assessors(model))
    else:
        raise InputError(f"{outcome!r} is not an outcome; use sepsis or mortality")
    # Allocating and freeing a large block makes glibc keep freed memory, so later batches reuse it.
    bytes(2**24)
    files = StayFiles(paths, reader, tally, date_order, history=site.history)
    yield from files.map(lambda batch: finish(rows_of(*(r.stay(site.kind_of) for r in batch))))


def readings(
    *paths: Paths,
    mapping: File | None = None,
    zone: str | None = None,
    date_order: DateOrder | None = None,
    tally: Tally | None = None,
) -> Iterator[ReadingRow]:
    """Yields a row for each value and refusal, with the keys of `sepsis-cds readings --json`."""
    with _noting(tally) as notes:
        reader = reader_for(_path(mapping), zone)
        files = StayFiles(_paths(paths), reader, notes, date_order, DrugClasses.load())
        yield from map(ReadingRow.of, files.listing())


def label(
    *paths: Paths,
    definition: File | None = None,
    mapping: File | None = None,
    zone: str | None = None,
    date_order: DateOrder | None = None,
    medications: File | None = None,
    tally: Tally | None = None,
) -> Iterator[Label]:
    """Yields a row for each Encounter, with the columns of `sepsis-cds label` as attributes."""
    rule, drugs = Definition.load(_path(definition)), DrugClasses.load(_path(medications))
    with _noting(tally) as notes:
        files = StayFiles(_paths(paths), reader_for(_path(mapping), zone), notes, date_order, drugs)
        labeller = Labeller(rule, files.treatment_counts())

        def labels(records: Sequence[StayRecord]) -> list[Label]:
            return [labeller.label(history) for each in records if (history := each.history())]

        yield from chain.from_iterable(files.map(labels))


@contextmanager
def _noting(tally: Tally | None) -> Iterator[Tally]:
    """Provides a tally of the input that was left out.

    If the caller gave no tally of their own, each of its notes is issued as a Python warning at the
    end.
    """
    notes = tally or Tally()
    yield notes
    for note in () if tally else notes.notes():
        warnings.warn(note, stacklevel=4)


def _path(given: File | None) -> Path | None:
    return None if given is None else Path(given).expanduser()


def _paths(given: Iterable[Paths]) -> list[Path]:
    lists = ([each] if isinstance(each, str | os.PathLike) else each for each in given)
    return [Path(path).expanduser() for paths in lists for path in paths]
