"""Stays from files: FHIR resources, Bundles and NDJSON, and the PhysioNet challenges' formats."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from fhir_adapter.mapping import CodeMap
from fhir_adapter.observations import ObservationReader
from sepsis_cds.files.challenge import challenge_stays
from sepsis_cds.files.export import Export
from sepsis_cds.files.join import join_stays
from sepsis_cds.files.paths import Tally, find_files
from sepsis_engine import InputError
from sepsis_engine.stays import Stay

__all__ = ["Tally", "load_stays"]


def load_stays(
    paths: Sequence[Path], reader: ObservationReader | None = None, tally: Tally | None = None
) -> Iterator[Stay]:
    """Every stay under the paths, FHIR's first. `tally` learns of whatever is left out."""
    tally = Tally() if tally is None else tally
    files = find_files(paths, tally)
    export = Export(files.fhir, reader or ObservationReader(CodeMap.load()), tally)
    export.require_intact()
    names = {path.stem: path for path in files.challenge}
    found = False
    for stay in join_stays(export, tally):
        if stay.id in names:
            raise InputError(f"{names[stay.id]} has the name of an Encounter; read them separately")
        found = True
        yield stay
    if not found and not files.challenge:
        raise InputError(
            f"there is no stay in these files ({'; '.join(tally.notes()) or 'no Encounters'}). "
            "A stay is an Encounter with a start time: add the Encounter resources, "
            "or see the values alone with `sepsis-cds readings`"
        )
    yield from challenge_stays(files.challenge, tally)
