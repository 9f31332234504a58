"""Long lists, a page at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Generic, Self, TypeVar

from fastapi import Query

PAGE_SIZE = 100

T = TypeVar("T")
PageNumber = Annotated[int, Query(ge=1)]


@dataclass(frozen=True)
class Page(Generic[T]):
    items: Sequence[T]
    number: int
    last: int
    total: int

    @classmethod
    def of(cls, everything: Sequence[T], number: int) -> Self:
        """A list that has shrunk since it was opened gives its last page."""
        last = max(math.ceil(len(everything) / PAGE_SIZE), 1)
        number = min(number, last)
        items = everything[(number - 1) * PAGE_SIZE : number * PAGE_SIZE]
        return cls(items, number, last, len(everything))
