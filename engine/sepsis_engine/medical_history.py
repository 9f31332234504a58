"""What is known of a patient beside their recent values. Rules read it, and no model does."""

from datetime import datetime

from pydantic import BaseModel

COMFORT_MEASURES, SEPSIS_DIAGNOSED, ON_ANTIMICROBIALS = (
    "comfort_measures",
    "sepsis",
    "antimicrobials",
)
"""The alert policy reads these circumstances. The rule files name any others that they use."""


class Circumstance(BaseModel, frozen=True, extra="forbid"):
    """Something that holds for the patient, such as dialysis or an order for warfarin."""

    key: str
    label: str
    source: str
    """The diagnosis, order or dose that shows the circumstance, in the EHR's own words."""


class EarlierResult(BaseModel, frozen=True, extra="forbid"):
    """The patient's best result of one test from before this illness, which is their baseline."""

    variable: str
    value: float
    time: datetime


class MedicalHistory(BaseModel, frozen=True, extra="forbid"):
    """A patient's history at one moment. Whatever is unknown is absent, and so excuses nothing."""

    circumstances: tuple[Circumstance, ...] = ()
    baselines: tuple[EarlierResult, ...] = ()

    def find(self, *keys: str) -> Circumstance | None:
        for each in self.circumstances:
            if each.key in keys:
                return each
        return None

    def baseline(self, variable: str) -> EarlierResult | None:
        return next((each for each in self.baselines if each.variable == variable), None)


NO_HISTORY = MedicalHistory()
