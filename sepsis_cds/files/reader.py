"""Defines the interface through which every format is read, so that no caller knows the format."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

from fhir_adapter.results import Refusal, Value
from sepsis_cds.files.paths import Tally
from sepsis_engine import Reading
from sepsis_engine.labels.history import History
from sepsis_engine.stays import Stay
from sepsis_engine.units import KindOf

BATCH_SIZE = 32
"""A batch holds this many patients whatever the number of cores, so that no digit depends on it."""


class EncounterFacts(NamedTuple):
    """These are the facts by which a hospital's lists and settings refer to one of its stays."""

    patient: str
    numbers: frozenset[str] = frozenset()
    """These are the Encounter's identifiers, such as Epic's CSN."""
    class_code: str = ""
    patient_numbers: frozenset[str] = frozenset()
    units: frozenset[str] = frozenset()


class StayRecord(Protocol):
    """A record is one stay in the files. Each view of it is worked out only when asked for."""

    def stay(self, kind_of: KindOf) -> Stay:
        """Returns the stay that a model scores."""

    def history(self) -> History | None:
        """Returns what the stay is labelled from, or None if the format holds no treatments."""

    def facts(self) -> EncounterFacts | None:
        """Returns the stay's identifiers and units, or None if it is not a hospital's own."""


Batch = Callable[[Tally], Iterable[StayRecord]]
"""A batch gives a few patients' records when called, and notes in the tally what it leaves out."""


class Read(NamedTuple):
    reading: Reading
    patient_id: str | None = None
    sent: Value | None = None


class Refused(NamedTuple):
    observation: str
    patient_id: str | None
    refusal: Refusal


class Reader(Protocol):
    """A reader gives the files of its formats as stays, or value by value. Ask it only once."""

    def batches(self) -> Sequence[Batch]:
        """Returns all the stays in a fixed order, as batches that can be read independently."""

    def listing(self) -> Iterator[Read | Refused]:
        """Yields every value, whether or not it belongs to a stay, and every refusal."""
