"""Stays from files: FHIR, HL7 v2, warehouse extracts and the PhysioNet challenges' formats."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from fhir_adapter.circumstances import CircumstanceReader, Circumstances
from fhir_adapter.history_rules import HistoryRules
from fhir_adapter.mapping import CodeMap
from fhir_adapter.medications import DrugClasses
from fhir_adapter.observations import ObservationReader
from fhir_adapter.treatments import Treatments
from sepsis_cds.dates import DateOrder
from sepsis_cds.files.challenge import challenge_stays
from sepsis_cds.files.export import Export
from sepsis_cds.files.join import Join
from sepsis_cds.files.paths import Tally, find_files
from sepsis_cds.files.visits import Visit
from sepsis_engine import InputError
from sepsis_engine.stays import Stay
from sepsis_engine.units import KindOf, kind_by_name

__all__ = ["DataSet", "Tally", "load_stays"]


class DataSet:
    """Everything under some paths. Its visits can be gone through once."""

    def __init__(
        self,
        paths: Sequence[Path],
        reader: ObservationReader,
        tally: Tally,
        date_order: DateOrder | None = None,
        drugs: DrugClasses | None = None,
        history: HistoryRules | None = None,
    ) -> None:
        """Treatments are read only if `drugs` is given. `tally` learns of what is left out."""
        self._tally, self._files = tally, find_files(paths, tally)
        treatments = Treatments(reader.codes, drugs, reader.zone) if drugs else None
        shown = CircumstanceReader(history or HistoryRules.load(), reader.zone)
        circumstances = Circumstances(shown, reader.zone)
        self.export = Export(self._files, reader, tally, date_order, treatments, circumstances)
        self.export.require_intact()
        self._join = Join(self.export, tally, treatments, circumstances)
        self.records = self._join.records
        tally.unrecognised += self.export.unrecognised() if treatments else Counter()

    def visits(self) -> Iterator[Visit]:
        names, found = {path.stem: path for path in self._files.challenge}, False
        for visit in self._join.visits():
            if path := names.get(visit.encounter.id):
                raise InputError(f"{path} has the name of an Encounter; read them separately")
            found = True
            yield visit
        if not (found or names):
            if self._files.extracts and not self.export.extracts.tables.readable:
                raise self.export.extracts.tables.nothing_read()
            notes = "; ".join(self._tally.notes()) or "no Encounters"
            if "no_zone" in self._tally.refusals:
                raise InputError(
                    "the times have no offset; give the site's, as in --zone America/Chicago"
                )
            raise InputError(
                f"there is no stay in these files ({notes}). "
                "A stay is an Encounter with a start time: add the Encounter resources, "
                "or see the values alone with `sepsis-cds readings`"
            )

    def challenge_stays(self) -> Iterator[Stay]:
        return challenge_stays(self._files.challenge, self._tally)


def load_stays(
    paths: Sequence[Path],
    reader: ObservationReader | None = None,
    tally: Tally | None = None,
    date_order: DateOrder | None = None,
    history: HistoryRules | None = None,
    kind_of: KindOf = kind_by_name,
) -> Iterator[Stay]:
    """Every stay under the paths, a challenge's last."""
    data = DataSet(
        paths,
        reader or ObservationReader(CodeMap.load()),
        tally or Tally(),
        date_order,
        history=history,
    )
    yield from (visit.stay(kind_of) for visit in data.visits())
    yield from data.challenge_stays()
