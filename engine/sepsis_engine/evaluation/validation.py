"""This module holds the report of a local validation, which `evaluate` writes for sepsis."""

from dataclasses import dataclass, field

from sepsis_engine.evaluation.calibration import LEAST_STAYS
from sepsis_engine.evaluation.emergency import EmergencyFigures
from sepsis_engine.evaluation.figures import StayFigures
from sepsis_engine.evaluation.naming import INLINE, OPTIONAL, named
from sepsis_engine.evaluation.provenance import Provenance
from sepsis_engine.evaluation.report import page
from sepsis_engine.evaluation.rivals import STANDS_HOURS
from sepsis_engine.evaluation.validation_plots import plots


@dataclass(frozen=True)
class CohortFacts:
    """A committee must know these facts about the stays before it signs. Dates are ISO 8601."""

    site: str
    stays: int
    septic: int
    hospitals: list[str]
    first: str | None
    last: str | None
    """`first` and `last` are days of admission. They are None if the stays have no dates."""
    reported: str
    policy: str
    left_out: list[str]
    definition: str | None
    """This says how sepsis was defined. It is None if the files came with their own labels."""
    reviewed: int
    """This counts the stays whose label is a reviewer's verdict."""


@dataclass(frozen=True)
class Validation:
    """This is the whole report. It has figures for stays, for emergency visits or for both."""

    name: str
    model: Provenance
    stays: StayFigures | None = field(metadata=INLINE)
    emergency: EmergencyFigures | None = field(metadata=OPTIONAL)
    notes: list[str]
    labelled_by: str | None
    cohort: CohortFacts

    def as_html(self) -> str:
        if self.stays is None:
            return page("emergency_only.html", named(self))
        more = {"plots": plots(self.stays), "stands": STANDS_HOURS, "least_septic": LEAST_STAYS}
        return page("report.html", named(self), **more)
