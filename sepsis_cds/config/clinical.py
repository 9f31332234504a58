"""The models and clinical tables that a site's settings name."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from cds_hooks.catalogue import Catalogue
from cds_hooks.context import Site
from fhir_adapter.history_rules import HistoryRules
from fhir_adapter.mapping import CodeMap
from sepsis_cds.config.settings import Settings, keys_of
from sepsis_engine import InputError
from sepsis_engine.manifest import Manifest
from sepsis_engine.model import Model
from sepsis_engine.rule_tables import RedFlags, Screen
from sepsis_engine.rules import Rules
from sepsis_engine.units import folded


@dataclass(frozen=True)
class SiteRules:
    """The site's red flags and screen, and those of each unit that has files of its own."""

    usual: Rules
    of_units: Mapping[str, Rules] = field(default_factory=dict)

    @classmethod
    def load(cls, settings: Settings) -> Self:
        usual = Rules.load(settings.alerts.red_flags_file, settings.alerts.screen_file)
        of_units = {
            folded(name): usual.amended(unit.red_flags_file, unit.screen_file)
            for name, unit in settings.units.items()
            if unit.red_flags_file or unit.screen_file
        }
        known = HistoryRules.load(settings.ehr.history_toml).circumstances.keys()
        for rules in (usual, *of_units.values()):
            if unknown := rules.circumstances - known:
                raise InputError(
                    f"a rule names the circumstance {min(unknown)!r}; use one of "
                    f"{', '.join(known)}, or define it in the file that ehr.history_toml names"
                )
        return cls(usual, of_units)

    @classmethod
    def from_json(cls, kept: Mapping[str, Any]) -> Self:
        def rules(own: Mapping[str, Any]) -> Rules:
            screen = Screen.model_validate(own.get("screen", {}))
            return Rules(RedFlags.model_validate(own["red_flags"]), screen)

        return cls(rules(kept), {n: rules(own) for n, own in kept.get("unit_rules", {}).items()})

    def as_json(self) -> dict[str, Any]:
        def tables(rules: Rules) -> dict[str, Any]:
            own = {"red_flags": rules.red_flags, "screen": rules.screen}
            return {name: table.model_dump(mode="json") for name, table in own.items()}

        of_units = {name: tables(rules) for name, rules in self.of_units.items()}
        return tables(self.usual) | {"unit_rules": of_units}

    def of(self, unit: str | None) -> Rules:
        return next(filter(None, map(self.of_units.get, keys_of(unit))), self.usual)


def load_unit_models(settings: Settings, usual: Manifest) -> dict[Path, Model]:
    models = {unit.model: Model.load(unit.model) for unit in settings.units.values() if unit.model}
    for folder, model in models.items():
        if model.manifest.window_hours != usual.window_hours:
            raise InputError(f"{folder} looks back over other hours than the site's model does")
    return models


def load_site(settings: Settings, manifest: Manifest) -> Site:
    """Loads the shipped clinical tables, amended by the site's own files."""
    alerts, ehr, rules = settings.alerts, settings.ehr, SiteRules.load(settings).usual
    catalogue, codes = Catalogue.load(alerts.orders_file), CodeMap.load(ehr.mapping_csv)
    return Site(alerts, catalogue, codes, manifest, ehr.zone, rules)
