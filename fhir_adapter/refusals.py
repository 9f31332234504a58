"""Why a value is not read. The words are fixed, so logs and metrics can count them."""

from typing import Literal, get_args

Reason = Literal[
    "malformed",
    "retracted",
    "pending",
    "unknown_status",
    "unknown_modifier",
    "not_the_patient",
    "unmapped_code",
    "different_test",
    "ignored_by_site",
    "conflicting_codes",
    "wrong_specimen",
    "no_value",
    "not_a_number",
    "ambiguous_number",
    "no_unit",
    "unknown_unit",
    "conflicting_units",
    "implausible",
    "conflicting_values",
    "no_time",
    "no_zone",
    "ambiguous_time",
    "long_period",
    "conflicting_versions",
]

REASONS: tuple[Reason, ...] = get_args(Reason)


class RefusedValueError(Exception):
    """Ends the reading of one value. It never leaves the reader, which returns a Refusal."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(reason)
        self.reason = reason
        self.detail = detail
