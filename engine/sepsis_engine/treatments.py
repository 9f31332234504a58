"""What was done for a patient. It labels stays and tracks care, and never reaches a model."""

from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum
from typing import Literal, NamedTuple

Route = Literal["parenteral", "enteral", "local"]
Ending = Literal["discharged", "died", "hospice", "transferred", "unstated"]


class TreatmentKind(StrEnum):
    ANTIMICROBIAL = "antimicrobial"
    ANTIVIRAL = "antiviral"
    VASOPRESSOR = "vasopressor"
    """An infusion of a vasopressor. A single dose counts as another medication."""
    FLUID_BOLUS = "fluid_bolus"
    """An isotonic crystalloid, given fast and by itself."""
    UNCLEAR_FLUID = "unclear_fluid"
    """A bolus of crystalloid whose name has a word that is not recognised, and may be a drug's."""
    OTHER_MEDICATION = "other_medication"
    """Any other medication. It shows only that medications were on record at the time."""
    UNNAMED_MEDICATION = "unnamed_medication"
    BLOOD_CULTURE = "blood_culture"
    OTHER_CULTURE = "other_culture"
    VENTILATION = "ventilation"
    KIDNEY_FAILURE = "kidney_failure"
    """A diagnosis of end-stage renal disease."""
    MISSING = "missing"
    """Something that the record is known to lack. Its `wording` says what."""


MEDICATIONS = frozenset(tuple(TreatmentKind)[:7])
CULTURES = frozenset({TreatmentKind.BLOOD_CULTURE, TreatmentKind.OTHER_CULTURE})

UNDATED = frozenset({TreatmentKind.KIDNEY_FAILURE, TreatmentKind.MISSING})


class Treatment(NamedTuple):
    kind: TreatmentKind
    start: datetime
    end: datetime | None
    """When the treatment ended, if that is on record. A culture with only a date lasts that day."""
    done: bool = True
    """Whether the treatment was given or collected, and not only ordered."""
    drug: str = ""
    route: Route | None = None
    rate: float | None = None
    """The rate of an infusion, in µg/kg/min."""
    wording: str = ""
    """The medication's name and route, as the record has them."""
    scheduled: bool = True
    """Whether `start` is a scheduled time, and not only the time when the order was written."""
    active: bool = False
    """The order was still running when the record was made."""
    stopped: bool = False
    """The order was ended before it had run its course."""
    millilitres: float | None = None
    ml_per_kg: float | None = None
    """A fluid's volume is given in one of these two ways, if it is known."""
    doubt: str = ""
    """The unrecognised word on which it depends whether this is the treatment named, if any."""


def of_kind(treatments: Iterable[Treatment], *kinds: TreatmentKind) -> list[Treatment]:
    """Returns the treatments of these kinds, in order of their start."""
    return sorted((each for each in treatments if each.kind in kinds), key=lambda t: t.start)
