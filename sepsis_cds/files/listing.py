"""Every value in a set of files, derived ones too, and every refusal."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from fhir_adapter.medications import DrugClasses
from fhir_adapter.observations import ObservationReader
from fhir_adapter.results import Refusal, Value
from fhir_adapter.treatments import Treatments
from sepsis_cds.dates import DateOrder
from sepsis_cds.files.challenge import read_challenge
from sepsis_cds.files.export import Export
from sepsis_cds.files.paths import Tally, find_files
from sepsis_engine import InputError, Reading, with_derived
from sepsis_engine.readings import DERIVED_FROM


class Read(NamedTuple):
    reading: Reading
    patient_id: str | None = None
    sent: Value | None = None


class Refused(NamedTuple):
    observation: str
    patient_id: str | None
    refusal: Refusal


def list_readings(
    paths: Sequence[Path],
    reader: ObservationReader,
    tally: Tally,
    date_order: DateOrder | None = None,
) -> Iterator[Read | Refused]:
    """Damaged NDJSON is an error, raised after all that could be read."""
    files = find_files(paths, tally)
    treatments = Treatments(reader.codes, DrugClasses.load(), reader.zone)
    export = Export(files, reader, tally, date_order, treatments)
    if files.fhir and not (export.resources or files.challenge or files.messages):
        export.require_intact()
        raise InputError(f"{files.fhir[0]} holds no FHIR resource; check that it is the right file")
    has_read = bool(files.fhir or files.challenge or files.messages)

    # Values that name no patient are only put together within one Encounter or Observation.
    charts: defaultdict[tuple[str | None, str], list[Reading]] = defaultdict(list)
    for result in chain(export.results(), export.rows() if files.extracts else ()):
        has_read = True
        group = "" if result.patient_id else result.encounter_id or result.id
        for reading, sent in zip(result.readings(), result.values, strict=True):
            if reading.variable in DERIVED_FROM:
                charts[result.patient_id, group].append(reading)
            yield Read(reading, result.patient_id, sent)
        yield from (Refused(result.id, result.patient_id, refusal) for refusal in result.refusals)
    if not has_read:
        raise export.extracts.tables.nothing_read()
    tally.unrecognised += export.unrecognised()
    for (patient_id, _), readings in charts.items():
        yield from (Read(r, patient_id) for r in with_derived(readings) if r.derived)

    for file in files.challenge:
        refusals: list[Refusal] = []
        stay = read_challenge(file, refusals.append)
        yield from (Refused(stay.id, None, refusal) for refusal in refusals)
        yield from (Read(r._replace(source=stay.id)) for r in stay.chart.readings())
    export.require_intact()
