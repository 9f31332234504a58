"""Reads a hospital's own files, which are FHIR, HL7 v2 and warehouse extracts, as one record."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import chain

from fhir_adapter.circumstances import CircumstanceReader, Circumstances
from fhir_adapter.history_rules import HistoryRules
from fhir_adapter.medications import DrugClasses
from fhir_adapter.observations import ObservationReader
from fhir_adapter.treatments import Treatments
from sepsis_cds.dates import DateOrder
from sepsis_cds.files.entries import result_of
from sepsis_cds.files.export import Export
from sepsis_cds.files.join import Join
from sepsis_cds.files.paths import Files, Tally
from sepsis_cds.files.reader import BATCH_SIZE, Batch, Read, Refused
from sepsis_cds.files.visits import JoinedEncounter
from sepsis_engine import InputError, Reading, with_derived
from sepsis_engine.readings import DERIVED_FROM
from sepsis_engine.treatments import TreatmentKind


class HospitalReader:
    """These three formats share a reader because one may add to a stay that another describes."""

    def __init__(
        self,
        files: Files,
        reader: ObservationReader,
        tally: Tally,
        date_order: DateOrder | None,
        drugs: DrugClasses | None,
        history: HistoryRules,
    ) -> None:
        self._files, self._tally = files, tally
        self._other_stays = {path.stem: path for path in files.challenge}
        self._treatments = Treatments(reader.codes, drugs, reader.zone) if drugs else None
        self._circumstances = Circumstances(CircumstanceReader(history, reader.zone), reader.zone)
        self._export = Export(
            files, reader, tally, date_order, self._treatments, self._circumstances
        )

    def batches(self) -> list[Batch]:
        ids = self._join.patient_ids()
        starts = range(0, len(ids), BATCH_SIZE)
        return [partial(self._visits, ids[start : start + BATCH_SIZE]) for start in starts]

    def listing(self) -> Iterator[Read | Refused]:
        """Yields every value and refusal. Damaged NDJSON raises an error, but only at the end."""
        files, export = self._files, self._export
        if files.fhir and not (export.resources or files.challenge or files.messages):
            export.require_intact()
            raise InputError(
                f"{files.fhir[0]} holds no FHIR resource; check that it is the right file"
            )
        has_read = bool(files.fhir or files.challenge or files.messages)

        # Values that name no patient are only put together within one Encounter or Observation.
        charts: defaultdict[tuple[str | None, str], list[Reading]] = defaultdict(list)
        for result in map(result_of, chain.from_iterable(export.map_entries(list))):
            has_read = True
            group = "" if result.patient_id else result.encounter_id or result.id
            for reading, sent in zip(result.readings(), result.values, strict=True):
                if reading.variable in DERIVED_FROM:
                    charts[result.patient_id, group].append(reading)
                yield Read(reading, result.patient_id, sent)
            yield from (Refused(result.id, result.patient_id, each) for each in result.refusals)
        if not has_read:
            raise export.extracts.tables.nothing_read()
        self._tally.unrecognised += export.unrecognised()
        for (patient_id, _), readings in charts.items():
            yield from (Read(r, patient_id) for r in with_derived(readings) if r.derived)
        export.require_intact()

    def treatment_counts(self) -> Counter[TreatmentKind]:
        return self._join.treatment_counts()

    def no_stay(self) -> InputError:
        """Returns the error that says why the files held no stay."""
        tables = self._export.extracts.tables
        if self._files.extracts and not tables.readable:
            return tables.nothing_read()
        if "no_zone" in self._tally.refusals:
            return InputError(
                "the times have no offset; give the site's, as in --zone America/Chicago"
            )
        notes = "; ".join(self._tally.notes()) or "no Encounters"
        return InputError(
            f"there is no stay in these files ({notes}). "
            "A stay is an Encounter with a start time: add the Encounter resources, "
            "or see the values alone with `sepsis-cds readings`"
        )

    @cached_property
    def _join(self) -> Join:
        self._export.require_intact()
        join = Join(self._export, self._tally, self._treatments, self._circumstances)
        if self._treatments:
            self._tally.unrecognised += self._export.unrecognised()
        return join

    def _visits(self, patient_ids: list[str], tally: Tally) -> Iterator[JoinedEncounter]:
        for visit in self._join.visits(patient_ids, tally):
            if path := self._other_stays.get(visit.encounter.id):
                raise InputError(f"{path} has the name of an Encounter; read them separately")
            yield visit
