"""Caches the EHR's Locations for some hours, since beds seldom move."""

import random
from datetime import datetime
from typing import NamedTuple

from fhir_adapter.client import EhrError, FhirClient
from fhir_adapter.pacing import Deadline
from fhir_adapter.places import Location, LocationPendingError, read_location
from sepsis_engine import HOUR, Clock

_KEPT = 12 * HOUR
_KEPT_IF_ABSENT = HOUR
_MOST = 100_000


class _Kept(NamedTuple):
    location: Location | None
    until: datetime


class Locations:
    """A cache of the EHR's Locations, which is safe to share between threads."""

    def __init__(self, client: FhirClient, clock: Clock) -> None:
        self._client, self._clock = client, clock
        self._kept: dict[str, _Kept] = {}

    def read(self, location_id: str, deadline: Deadline) -> Location | None:
        """Returns a Location, or None if the EHR has no such Location or will not show it.

        Raises `LocationPendingError` after a transient failure, unless an older copy is cached.
        """
        now, kept = self._clock(), self._kept.get(location_id)
        if kept and now < kept.until:
            return kept.location
        try:
            found = read_location(self._client.read("Location", location_id, deadline))
        except EhrError as error:
            if error.transient and not kept:
                raise LocationPendingError from None
            found = kept.location if kept else None
            until = now + _KEPT_IF_ABSENT
        else:
            # The lifetime is random so that Locations which were read together do not expire
            # together.
            until = now + _KEPT * (1 + random.random())
        if len(self._kept) >= _MOST:
            self._kept.clear()
        self._kept[location_id] = _Kept(found, until)
        return found
