"""One line of the audit's story. The timeline, the CSV and the FHIR export all show these."""

from dataclasses import dataclass
from datetime import UTC, datetime

from sepsis_cds.store.readings import ReadingVersion
from sepsis_cds.trail import Event, Sealed

GAP, VALUES, REFUSED, INPUT = "gap", "values", "refused", "input"
OPEN = datetime.max.replace(tzinfo=UTC)
"""The end of what had not ended by the last record."""
_AFTER_RECORDS = 2**63


@dataclass(frozen=True)
class TimelineEntry:
    at: datetime
    kind: str
    """A kind of record, or GAP, VALUES, REFUSED or INPUT."""
    text: str
    patient: int | None
    record: Sealed[Event] | None = None
    """A gap may rest on the absence of any."""
    part: int = 0
    """Tells apart the entries of one record, or the gaps that begin together."""
    until: datetime | None = None
    """If it lasted."""
    action: str = ""
    """What became of a card, or what a clinician did."""
    value: ReadingVersion | None = None

    @property
    def id(self) -> str:
        """The seal tells apart records of the same number from different databases."""
        own = (
            f"{self.record.seq}-{self.record.mac.hex()[:16]}"
            if self.record
            else f"gap-{self.patient}-{self.at.timestamp():.6f}"
        )
        return f"{own}-{self.part}" if self.part else own

    @property
    def place(self) -> tuple[int, int, int, int]:
        """Sorts the entries oldest first. It stays the same however many are added."""
        seq = self.record.seq if self.record else _AFTER_RECORDS
        return round(self.at.timestamp() * 1e6), seq, self.part, self.patient or 0

    @property
    def user_id(self) -> str | None:
        return self.record.user_id if self.record and self.kind != INPUT else None

    @property
    def card(self) -> str | None:
        return self.record.card if self.record else None

    def falls_in(self, since: datetime | None, until: datetime | None) -> bool:
        """What began earlier counts if it lasted into the period."""
        lasted = (
            since is None or since <= self.at or (self.until is not None and since < self.until)
        )
        return lasted and (until is None or self.at < until)
