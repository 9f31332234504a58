"""What one step of the wiring check found."""

from dataclasses import dataclass
from enum import StrEnum

from cds_hooks.wording import sentence
from fhir_adapter.errors import EhrError


class StepResult(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "FAILED"


@dataclass(frozen=True)
class Step:
    """Names no patient, so the report can go in a ticket."""

    name: str
    result: StepResult
    finding: str
    remedy: str = ""


def failure(name: str, error: EhrError, result: StepResult = StepResult.FAILED) -> Step:
    return Step(name, result, f"{sentence(str(error))}.", error.remedy)
