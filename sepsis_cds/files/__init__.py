"""Reads stays from FHIR, HL7 v2, warehouse extracts and the PhysioNet challenges' files."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TypeVar

from fhir_adapter.history_rules import HistoryRules
from fhir_adapter.mapping import CodeMap
from fhir_adapter.medications import DrugClasses
from fhir_adapter.observations import ObservationReader
from sepsis_cds.dates import DateOrder
from sepsis_cds.files.challenge import ChallengeReader
from sepsis_cds.files.hospital import HospitalReader
from sepsis_cds.files.paths import Tally, find_files
from sepsis_cds.files.reader import Read, Reader, Refused, StayRecord
from sepsis_engine.parallel import in_parallel
from sepsis_engine.stays import Stay
from sepsis_engine.treatments import TreatmentKind
from sepsis_engine.units import KindOf, kind_by_name

__all__ = ["StayFiles", "Tally", "load_stays"]

_Result = TypeVar("_Result")


class StayFiles:
    """This is everything under some paths, whatever its format. It can be gone through once."""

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
        self._tally, files = tally, find_files(paths, tally)
        history = history or HistoryRules.load()
        self._hospital = HospitalReader(files, reader, tally, date_order, drugs, history)
        self._readers: list[Reader] = [self._hospital, ChallengeReader(files.challenge)]

    def treatment_counts(self) -> Counter[TreatmentKind]:
        """Returns how many patients have each kind of treatment."""
        return self._hospital.treatment_counts()

    def map(self, work: Callable[[Sequence[StayRecord]], _Result]) -> Iterator[_Result]:
        """Applies `work` to each batch of stays on every core, and yields the results in order."""
        batches = [batch for reader in self._readers for batch in reader.batches()]

        def apply(number: int) -> tuple[list[_Result], Tally]:
            records = list(batches[number](tally := Tally()))
            return [work(records)] if records else [], tally

        has_stays = False
        for results, tally in in_parallel(apply, range(len(batches))):
            self._tally.add(tally)
            has_stays |= bool(results)
            yield from results
        if not has_stays:
            raise self._hospital.no_stay()

    def listing(self) -> Iterator[Read | Refused]:
        """Yields every value, derived ones too, and every refusal."""
        return chain.from_iterable(reader.listing() for reader in self._readers)


def load_stays(
    paths: Sequence[Path],
    reader: ObservationReader | None = None,
    tally: Tally | None = None,
    date_order: DateOrder | None = None,
    history: HistoryRules | None = None,
    kind_of: KindOf = kind_by_name,
) -> Iterator[Stay]:
    """Yields every stay under the paths. Those of a challenge come last."""
    reader = reader or ObservationReader(CodeMap.load())
    files = StayFiles(paths, reader, tally or Tally(), date_order, history=history)
    for stays in files.map(lambda records: [record.stay(kind_of) for record in records]):
        yield from stays
