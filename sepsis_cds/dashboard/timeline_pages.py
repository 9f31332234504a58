"""Splits a timeline into pages, although it grows while it is read, if only by the reader's views.

A page is identified by the entry next to it and not by a number, so no entry is skipped or
repeated.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import Annotated, Self

from fastapi import Query

from sepsis_cds.audit.entries import TimelineEntry
from sepsis_cds.dashboard.formats import PAGE_SIZE

Place = Annotated[str | None, Query(pattern=r"^-?[0-9]{1,20}(\.[0-9]{1,20}){3}$")]
_PLACE = attrgetter("place")


@dataclass(frozen=True)
class TimelinePage:
    items: list[TimelineEntry]
    """The entries on this page, newest first."""
    total: int
    skipped: int
    """How many entries are newer than those on this page."""

    @classmethod
    def of(cls, entries: Iterable[TimelineEntry], before: str | None, after: str | None) -> Self:
        ordered = sorted(entries, key=_PLACE)
        end = bisect_left(ordered, _parsed(before), key=_PLACE) if before else len(ordered)
        start = max(end - PAGE_SIZE, 0)
        if after:
            start = bisect_right(ordered, _parsed(after), key=_PLACE)
            end = min(start + PAGE_SIZE, len(ordered))
        return cls(ordered[start:end][::-1], len(ordered), len(ordered) - end)

    @property
    def newer(self) -> str | None:
        return _written(self.items[0]) if self.items and self.skipped else None

    @property
    def older(self) -> str | None:
        has_more = self.skipped + len(self.items) < self.total
        return _written(self.items[-1]) if self.items and has_more else None


def _written(entry: TimelineEntry) -> str:
    return ".".join(map(str, entry.place))


def _parsed(place: str) -> tuple[int, ...]:
    return tuple(map(int, place.split(".")))
