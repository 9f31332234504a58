"""The entries of an audit timeline, which its page, its CSV and its FHIR export all show."""

from dataclasses import dataclass
from datetime import UTC, datetime

from sepsis_cds.store.readings import ReadingVersion
from sepsis_cds.trail import Event, Sealed

GAP, VALUES, REFUSED, INPUT = "gap", "values", "refused", "input"
OPEN = datetime.max.replace(tzinfo=UTC)
"""The end time of something that was still going on at the trail's last record."""
_AFTER_RECORDS = 2**63


@dataclass(frozen=True)
class TimelineEntry:
    at: datetime
    kind: str
    """This is the kind of the audit record, or else GAP, VALUES, REFUSED or INPUT."""
    text: str
    patient: int | None
    record: Sealed[Event] | None = None
    """The audit record behind the entry.

    A gap may have none, since it is inferred from their absence.
    """
    part: int = 0
    """A number that tells apart entries from the same record, or gaps that begin together."""
    until: datetime | None = None
    """The end time, for an entry that covers a period, such as a gap or a snooze."""
    action: str = ""
    """What became of a card, or what a clinician did."""
    value: ReadingVersion | None = None

    @property
    def id(self) -> str:
        """Returns a stable id for the entry.

        It includes part of the seal, so that records of the same number in two databases get two
        ids.
        """
        own = (
            f"{self.record.seq}-{self.record.mac.hex()[:16]}"
            if self.record
            else f"gap-{self.patient}-{self.at.timestamp():.6f}"
        )
        return f"{own}-{self.part}" if self.part else own

    @property
    def place(self) -> tuple[int, int, int, int]:
        """Returns the key that sorts entries oldest first, and stays valid as entries are added."""
        seq = self.record.seq if self.record else _AFTER_RECORDS
        return round(self.at.timestamp() * 1e6), seq, self.part, self.patient or 0

    @property
    def user_id(self) -> str | None:
        return self.record.user_id if self.record and self.kind != INPUT else None

    @property
    def card(self) -> str | None:
        return self.record.card if self.record else None

    def falls_in(self, since: datetime | None, until: datetime | None) -> bool:
        """Returns whether the entry lies in the period, or began earlier and lasted into it."""
        lasted = (
            since is None or since <= self.at or (self.until is not None and since < self.until)
        )
        return lasted and (until is None or self.at < until)
