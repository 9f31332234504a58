"""The result of one step of `sepsis-cds check`."""

from dataclasses import dataclass
from enum import StrEnum

from fhir_adapter.errors import EhrError
from sepsis_engine.text import sentence


class StepResult(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "FAILED"


@dataclass(frozen=True)
class CheckStep:
    """What one check found, and the remedy.

    It names no patient, so it can be pasted into a ticket.
    """

    name: str
    result: StepResult
    finding: str
    remedy: str = ""


def failure(name: str, error: EhrError, result: StepResult = StepResult.FAILED) -> CheckStep:
    return CheckStep(name, result, f"{sentence(str(error))}.", error.remedy)
