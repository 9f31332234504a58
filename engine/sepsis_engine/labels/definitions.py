"""Definitions of sepsis, as `definitions.toml` explains them."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from sepsis_engine import tables
from sepsis_engine.errors import InputError
from sepsis_engine.tables import Section
from sepsis_engine.treatments import Route

DEFAULT = "sepsis3"
_SHIPPED = tables.shipped(__package__, "definitions.toml")


class InfectionRule(Section, frozen=True):
    cultures: Literal["blood", "any"]
    routes: tuple[Route, ...]
    without: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()
    antivirals: dict[Route, tuple[str, ...]] = Field(default_factory=dict)
    orders_only: bool = False


class Sepsis3Rule(Section, frozen=True):
    culture_hours: tuple[NonNegativeFloat, NonNegativeFloat]
    course_hours: NonNegativeFloat
    sofa_hours: tuple[NonNegativeFloat, NonNegativeFloat]
    points: PositiveInt
    rise: bool
    this_stay_only: bool = False
    urine_entries: PositiveInt = 1
    urine_pause_hours: PositiveFloat | None = None


class EventRule(Section, frozen=True):
    window_days: NonNegativeInt
    antimicrobial_days: PositiveInt
    lactate: PositiveFloat
    new_by_injection: tuple[str, ...] = ()
    bilirubin: PositiveFloat
    platelets: PositiveFloat


class Definition(Section, frozen=True):
    name: str
    infection: InfectionRule
    sepsis3: Sepsis3Rule | None = None
    event: EventRule | None = None

    @model_validator(mode="before")
    @classmethod
    def _on_its_base(cls, table: dict[str, Any]) -> dict[str, Any]:
        changes = dict(table)
        if (base := str(changes.pop("based_on", DEFAULT))) not in _SHIPPED:
            raise ValueError(f"based_on must be one of {', '.join(_SHIPPED)}")
        return tables.amended(_SHIPPED[base], changes)

    @model_validator(mode="after")
    def _has_one_rule(self) -> Self:
        if self.sepsis3 and self.event:
            raise ValueError("give either [sepsis3] or [event], as the definition it is based on")
        return self

    def in_words(self) -> str:
        """The rule in two sentences, for a report. They follow any change that a site has made."""
        culture = "a blood culture" if self.infection.cultures == "blood" else "any culture"
        if event := self.event:
            return (
                f"Sepsis is {culture} with {event.antimicrobial_days} days of a new antimicrobial. "
                f"An organ must fail within {event.window_days} days of the culture."
            )
        assert self.sepsis3
        rule, drug = (
            self.sepsis3,
            "an injected" if self.infection.routes == ("parenteral",) else "an",
        )
        course = f", which goes on for {rule.course_hours:g} hours" if rule.course_hours else ""
        return (
            "Sepsis is {} from {:g} hours before to {:g} after the start of {} antimicrobial{}. "
            "SOFA must {} {} from {:g} hours before that infection to {:g} after it."
        ).format(
            *(culture, *rule.culture_hours, drug, course),
            *("rise by" if rule.rise else "reach", rule.points, *rule.sofa_hours),
        )

    @classmethod
    def load(cls, name: str | Path | None = None) -> Self:
        """One that ships, or a site's file."""
        shipped = str(name or DEFAULT).strip().lower().replace("_", "-").replace("s-3", "s3")
        if shipped in _SHIPPED:
            return cls.model_validate({"name": shipped, "based_on": shipped})
        if (path := Path(name or "")).suffix.lower() != ".toml":
            raise InputError(
                f"{str(name)!r} is not a definition; use {', '.join(_SHIPPED)} or a .toml file"
            )
        return tables.load(cls, {"name": path.name}, path)
