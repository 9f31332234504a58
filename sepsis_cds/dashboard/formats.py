"""Formats times, durations, card text and long lists for the app's pages."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta, tzinfo
from typing import Annotated, Generic, Self, TypeVar

from fastapi import Query
from markdown_it import MarkdownIt
from markupsafe import Markup

from fhir_adapter.patients import Patient

# Only the Markdown that cards use is enabled, so a card cannot produce HTML, a link or an image.
_MARKDOWN = MarkdownIt("zero").enable(["emphasis", "escape", "list"])


def card_text(markdown: str) -> Markup:
    return Markup(_MARKDOWN.render(markdown))


def stamp(moment: datetime, zone: tzinfo) -> str:
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M:%S}"


def span(length: timedelta) -> str:
    minutes = max(int(length.total_seconds() // 60), 0)
    if minutes < 120:
        return f"{minutes} min"
    return f"{minutes // 60} h" if minutes < 72 * 60 else f"{minutes // (24 * 60)} days"


def ago(moment: datetime, now: datetime) -> str:
    return "just now" if now - moment < timedelta(minutes=1) else f"{span(now - moment)} ago"


def age_and_sex(profile: Patient | None, today: date) -> str:
    """Formats a patient's sex and their age today, although the model uses the age at admission."""
    born, age = profile.birth_date if profile else None, "Age unknown"
    if born:
        years = today.year - born.year - ((today.month, today.day) < (born.month, born.day))
        age = f"{years} y" if years > 0 else "Under 1 y"
    return f"{age}, {profile.sex}" if profile and profile.sex else age


PAGE_SIZE = 100

T = TypeVar("T")
PageNumber = Annotated[int, Query(ge=1)]


@dataclass(frozen=True)
class ListPage(Generic[T]):
    items: Sequence[T]
    number: int
    last: int
    total: int

    @classmethod
    def of(cls, everything: Sequence[T], number: int) -> Self:
        """Returns one page of a list, or the last if the list has shrunk since it was opened."""
        last = max(math.ceil(len(everything) / PAGE_SIZE), 1)
        number = min(number, last)
        items = everything[(number - 1) * PAGE_SIZE : number * PAGE_SIZE]
        return cls(items, number, last, len(everything))
