"""The tables of red_flags.toml and screen.toml."""

from typing import Annotated, Self

from pydantic import Field, NonNegativeInt, PositiveInt, RootModel, model_validator

from sepsis_engine.conditions import Condition
from sepsis_engine.tables import Section


class Criterion(Section, frozen=True):
    label: str = Field(min_length=1, max_length=80)
    any: tuple[Condition, ...] = Field(min_length=1)
    enabled: bool = True


class Organ(Criterion, frozen=True):
    signs_needed: NonNegativeInt | None = None
    """How many signs of infection this organ needs, in place of the screen's own number."""


class Screen(Section, frozen=True):
    """The sepsis screen's criteria: signs of infection, and organ dysfunction.

    A screen without criteria is never positive.
    """

    signs_needed: PositiveInt = 2
    signs: dict[str, Criterion] = Field(default_factory=dict)
    organs: dict[str, Organ] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _keys_differ(self) -> Self:
        if shared := self.signs.keys() & self.organs.keys():
            raise ValueError(f"{min(shared)} is both a sign and an organ; rename one")
        return self


class FlagRule(Section, frozen=True):
    label: str = Field(min_length=1, max_length=80)
    when: tuple[Condition, ...] = ()
    one_of_each: tuple[Annotated[tuple[Condition, ...], Field(min_length=1)], ...] = ()
    signs_twice: NonNegativeInt = 0
    organs: tuple[str, ...] = ()
    antibiotics_at_once: bool = False
    enabled: bool = True

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if not (self.when or self.one_of_each or self.signs_twice or self.organs):
            raise ValueError(
                "give at least 1 item in when, or else one_of_each, signs_twice or organs"
            )
        return self

    @property
    def groups(self) -> list[tuple[Condition, ...]]:
        """The flag's own conditions, in groups of which each needs one to be met."""
        return [*((condition,) for condition in self.when), *self.one_of_each]


class RedFlags(RootModel[dict[str, FlagRule]], frozen=True):
    pass
