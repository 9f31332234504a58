"""What the red flags and the sepsis screen have found in one patient."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

from pydantic import BaseModel

from sepsis_engine.conditions import Condition, Excuse
from sepsis_engine.readings import Reading


@dataclass(frozen=True)
class Met:
    """A red flag or a criterion of the screen, with the values that meet it."""

    key: str
    label: str
    evidence: tuple[Reading, ...]
    conditions: tuple[Condition, ...]
    """The condition that each of those values meets, as the patient's history has set it."""

    @classmethod
    def of(cls, key: str, label: str, found: Iterable[tuple[Reading, Condition]]) -> Self:
        """Builds a Met from pairs of a reading and a condition that it meets.

        A reading that meets several conditions is given once, with the first.
        """
        first: dict[Reading, Condition] = {}
        for reading, condition in found:
            first.setdefault(reading, condition)
        return cls(key, label, tuple(first), tuple(first.values()))

    @property
    def found(self) -> list[tuple[Reading, Condition]]:
        return list(zip(self.evidence, self.conditions, strict=True))


def distinct(flags: tuple[Met, ...]) -> list[Met]:
    """Returns the flags, without any whose evidence is only a part of another's."""
    return [f for f in flags if not any(set(f.evidence) < set(other.evidence) for other in flags)]


class Excused(NamedTuple):
    """A criterion that this value would have met, but for the patient's history."""

    key: str
    label: str
    reading: Reading
    excuse: Excuse


class OrganValue(BaseModel, frozen=True, extra="forbid"):
    """A value behind an organ criterion. It is kept with an answer, to see any later change."""

    key: str
    variable: str
    value: float
    worse_at: float
    """From this value on, the organ is clearly worse."""
    is_met: bool = True
    """Whether this value meets the criterion.

    A criterion can read two variables, and the one that is still within its limit is kept too.
    """

    def is_covered_by(self, seen: Iterable["OrganValue"]) -> bool:
        """Whether a clinician who has seen those values would learn nothing from this one.

        Under the same criterion it must be clearly worse. Under another, any worsening counts, so
        a collapse after hypotension is news, and hypotension after a collapse is not.
        """
        same = (s for s in seen if s.variable == self.variable and (s.is_met or s.key == self.key))
        return not self.is_met or any(not self._outdoes(each) for each in same)

    def _outdoes(self, seen: "OrganValue") -> bool:
        side = 1 if seen.worse_at > seen.value else -1
        is_worse = side * self.value > side * seen.value
        return is_worse and (self.key != seen.key or side * self.value >= side * seen.worse_at)


class ScreenResult(NamedTuple):
    """The signs of infection and the organ dysfunction behind a positive screen.

    Every field is empty unless the screen is positive. Some organs need no sign, so `signs` can be
    empty even then.
    """

    signs: tuple[Met, ...] = ()
    organs: tuple[Met, ...] = ()
    values: tuple[OrganValue, ...] = ()

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(met.key for met in (*self.signs, *self.organs))
