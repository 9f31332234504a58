"""The audit trail: typed events, sealed into a keyed hash chain."""

from sepsis_cds.trail.chain import Chain, Entry
from sepsis_cds.trail.events import Event
from sepsis_cds.trail.records import Sealed

__all__ = ["Chain", "Entry", "Event", "Sealed"]
