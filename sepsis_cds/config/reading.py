"""Chooses how the file commands read and score files, with a site's settings or without any."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cds_hooks.config import AlertConfig
from cds_hooks.replay import ReplayedPolicy
from fhir_adapter.history_rules import HistoryRules
from fhir_adapter.mapping import CodeMap
from fhir_adapter.observations import ObservationReader
from sepsis_cds.config.clinical import SiteRules
from sepsis_cds.config.settings import Settings, UnitSettings, load_settings
from sepsis_engine import InputError
from sepsis_engine.assessor import Assessor
from sepsis_engine.model import Model
from sepsis_engine.rules import Rules
from sepsis_engine.stays import Area
from sepsis_engine.units import KindOf, kind_by_name


def reader_for(mapping: Path | None, zone: str | None) -> ObservationReader:
    try:
        site_zone = None if zone is None else ZoneInfo(zone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"{zone!r} is not a time zone; give one like America/Chicago") from None
    return ObservationReader(CodeMap.load(mapping), site_zone)


@dataclass(frozen=True)
class Practice:
    """The mapping, models, rules and policy that the service would use at a site.

    The file commands use this to act as the service would. Without settings, it gives the defaults.
    """

    settings: Settings | None = None

    @classmethod
    def load(cls, config: Path | None) -> Self:
        return cls(load_settings(config) if config else None)

    def reader(self, mapping: Path | None, zone: str | None) -> ObservationReader:
        """Returns a reader of Observations.

        A given mapping or zone overrides the one in the settings.
        """
        if ehr := self.settings and self.settings.ehr:
            return reader_for(mapping or ehr.mapping_csv, zone or ehr.zone.key)
        return reader_for(mapping, zone)

    @property
    def kind_of(self) -> KindOf:
        return self.settings.kind_of if self.settings else kind_by_name

    @property
    def history(self) -> HistoryRules:
        return HistoryRules.load(self.settings.ehr.history_toml if self.settings else None)

    @property
    def medications(self) -> Path | None:
        return self.settings.ehr.medications_toml if self.settings else None

    @cached_property
    def rules(self) -> SiteRules:
        return SiteRules.load(self.settings) if self.settings else SiteRules(Rules.load())

    def unit(self, name: str | None) -> UnitSettings:
        return self.settings.unit(name) if self.settings else UnitSettings()

    def model_folder(self, named: Path | None, unit: str | None = None) -> Path | None:
        """Returns the folder of the model to use: the one named, else the unit's, else the site's.

        None stands for the shipped model.
        """
        return named or self.unit(unit).model or (self.settings.model if self.settings else None)

    def assessors(self, named: Path | None) -> Callable[[str | None], Assessor]:
        """Returns a function that gives each unit's assessor, with its own model and rules."""
        models, assessors = cache(Model.load), cache(Assessor)
        models(self.model_folder(named))
        return lambda unit: assessors(models(self.model_folder(named, unit)), self.rules.of(unit))

    @property
    def policy(self) -> ReplayedPolicy:
        snooze = (self.settings.alerts if self.settings else AlertConfig()).snooze_hours.not_sepsis
        return ReplayedPolicy(
            self.rules.of, snooze, lambda u, area: self.unit(u).screen_warns(area)
        )

    def in_words(self, by_one_model: bool = False) -> str:
        """Says which warnings a report has counted."""
        units = self.settings.units.items() if self.settings else ()
        warning = [name for name, unit in units if unit.screen_warns(Area.WARD)]
        source = (
            "The site's settings" if self.settings else "The defaults, since no settings were given"
        )
        where = "in the emergency department" + (
            f" and on {', '.join(warning)}" if warning else " only"
        )
        own = [name for name, unit in units if unit.model and by_one_model]
        apart = (
            f" The units {', '.join(own)} are judged by the site's model, not their own."
            * bool(own)
        )
        return (
            f"{source}. The high tier and red flags warn everywhere, and the screen {where}.{apart}"
        )
