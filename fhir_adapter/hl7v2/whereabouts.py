"""Where the ADT feed says that a patient is, weighed against the EHR's Encounter.

The feed is the quicker and FHIR is the surer, since a message can be lost. So the feed's word
stands for an hour, and after that only where FHIR has none.
"""

from datetime import datetime, timedelta

from pydantic import BaseModel

from fhir_adapter.patients import Encounter
from fhir_adapter.results import FEED_PREFIX, is_from_feed
from sepsis_engine import HOUR
from sepsis_engine.units import folded

AHEAD_OF_FHIR = (FEED_PREFIX,)
"""The `where` of an Encounter that FHIR has yet to agree with."""

_STANDS = HOUR
_UNCONFIRMED_STAY = 24 * HOUR
_SAME_MOVE = timedelta(minutes=5)


class Whereabouts(BaseModel, frozen=True):
    number: str
    """The visit's."""
    sent: datetime
    """When the last message that changed this was sent."""
    present: bool = True
    closed: str | None = None
    """The Encounter that a discharge ended."""
    start: datetime | None = None
    code: str = ""
    """PV1-3's unit."""
    unit: str | None = None
    """What that code means, if the site has said."""
    bed: str = ""
    since: datetime | None = None
    """When they came to the unit, if the feed told of the move."""

    def stands(self, now: datetime) -> bool:
        return abs(now - self.sent) < _STANDS

    def lasts(self, heard: datetime | None, now: datetime) -> bool:
        """Whether a visit that FHIR has never shown is still to be watched."""
        return self.present and now - max(self.sent, heard or self.sent) < _UNCONFIRMED_STAY

    def over(
        self, found: Encounter | None, held: Encounter | None, heard: datetime | None, now: datetime
    ) -> Encounter | None:
        """`found` is FHIR's answer, and `heard` is when the feed last brought a result."""
        if not self.present:
            return None if found and found.id == self.closed and self.stands(now) else found
        if found is None:
            stays = held and (
                self.stands(now) or (self.lasts(heard, now) and is_from_feed(held.id))
            )
            return self.moving(held) if held and stays else None
        if found.unit is None:
            return self.moving(found).model_copy(update={"where": found.where})
        if self.stands(now) and (self._is_behind(found) or self._is_bed_behind(found, held)):
            where = AHEAD_OF_FHIR if self._is_behind(found) else found.where
            return self.moving(found).model_copy(update={"where": where})
        return found

    def opening(self, patient_id: str) -> Encounter:
        """Stands in until FHIR has the visit."""
        opened = Encounter(
            id=FEED_PREFIX + (self.number or patient_id),
            patient_id=patient_id,
            status="in-progress",
            class_code="IMP",
            start=self.start,
            numbers=(self.number,) if self.number else (),
        )
        return self.moving(opened)

    def moving(self, encounter: Encounter) -> Encounter:
        unit, arrivals = encounter.unit, encounter.arrivals
        if self.code and (unit is None or self._is_behind(encounter)):
            unit = self.unit or self.code
            went_back = self.since is None and len(arrivals) > 1 and arrivals[-2][0] == unit
            arrivals = arrivals[:-1] if went_back else (*arrivals, (unit, self.since))
        bed = self.bed or (encounter.bed if unit == encounter.unit else None)
        place = {"unit": unit, "bed": bed, "arrivals": arrivals, "where": AHEAD_OF_FHIR}
        return encounter.model_copy(update=place)

    def _is_behind(self, encounter: Encounter) -> bool:
        """A code that the site has not explained may be another name for the same unit."""
        if self.unit:
            # A unit that the site names by id is called as in `ICU (Location/7)`.
            own, meant = folded(encounter.unit or ""), folded(self.unit)
            return own != meant and not own.endswith(f"({meant})")
        arrived = encounter.arrivals[-1][1] if encounter.arrivals else None
        if encounter.where == AHEAD_OF_FHIR and self.since:
            return encounter.unit != self.code
        return bool(arrived and self.since and arrived < self.since - _SAME_MOVE)

    def _is_bed_behind(self, found: Encounter, held: Encounter | None) -> bool:
        return bool(self.bed and held and held.unit == found.unit and held.bed == self.bed)
