"""The orders that this site can place, and how its EHR names them."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, PositiveFloat, field_validator, model_validator

from fhir_adapter.codes import code_key
from fhir_adapter.datatypes import LOINC
from sepsis_engine import tables
from sepsis_engine.orders import ORDERS, Order
from sepsis_engine.tables import Section
from sepsis_engine.variables import VariableName

EPIC_PREFERENCE_LIST = "urn:com.epic.cdshooks.action.code.system.preference-list-item"

_Code = Annotated[
    str, Field(pattern=r"^[^|]+\|.+$"), AfterValidator(lambda code: code_key(*code.split("|", 1)))
]
_Loinc = Annotated[str, Field(pattern=r"^\d+-\d$")]


class SiteOrder(Order, frozen=True):
    loinc: _Loinc
    yields: tuple[VariableName, ...]
    marks: tuple[VariableName, ...] = ()
    repeat_above: float | None = None
    repeat_hours: PositiveFloat = 2
    epic_key: str | None = Field(None, pattern=r"^\S+( \S+)*$")
    codes: tuple[_Code, ...] = ()
    enabled: bool = True

    @property
    def markers(self) -> frozenset[str]:
        return frozenset(self.marks or self.yields)

    def is_named_by(self, codes: Collection[str]) -> bool:
        own = [f"{LOINC}|{self.loinc}", *self.codes]
        if self.epic_key:
            own.append(f"{EPIC_PREFERENCE_LIST}|{self.epic_key}")
        return any(code in codes for code in own)


class Panel(Section, frozen=True):
    loinc: tuple[_Loinc, ...] = ()
    codes: tuple[_Code, ...] = ()
    includes: tuple[str, ...] = ()
    yields: tuple[VariableName, ...] = ()

    def is_named_by(self, codes: Collection[str]) -> bool:
        own = [*(f"{LOINC}|{code}" for code in self.loinc), *self.codes]
        return any(code in codes for code in own)


class Catalogue(Section, frozen=True):
    orders: dict[str, SiteOrder]
    panels: dict[str, Panel]

    @classmethod
    def load(cls, site_file: Path | None = None) -> Self:
        engines = {"orders": {key: order.model_dump() for key, order in ORDERS.items()}}
        return tables.load(
            cls, tables.amended(engines, tables.shipped("cds_hooks", "catalogue.toml")), site_file
        )

    @field_validator("orders", mode="before")
    @classmethod
    def _keyed_by_table_name(cls, orders: Any) -> Any:
        if not isinstance(orders, dict):
            return orders
        return {k: {**v, "key": k} if isinstance(v, dict) else v for k, v in orders.items()}

    @model_validator(mode="after")
    def _panels_include_known_orders(self) -> Self:
        for name, panel in self.panels.items():
            if unknown := set(panel.includes) - set(self.orders):
                raise ValueError(f"panels.{name} includes {min(unknown)!r}, which is not an order")
        return self

    @property
    def orderable(self) -> list[SiteOrder]:
        return [order for order in self.orders.values() if order.enabled]

    def members(self, codes: Collection[str]) -> tuple[set[str], set[str]]:
        """Returns the keys of the orders that these codes name, and the variables they measure.

        The code of a panel names every order that the panel includes.
        """
        panels = [panel for panel in self.panels.values() if panel.is_named_by(codes)]
        keys = {key for key, order in self.orders.items() if order.is_named_by(codes)}
        keys.update(key for panel in panels for key in panel.includes)
        variables = {name for key in keys for name in self.orders[key].yields}
        variables.update(name for panel in panels for name in panel.yields)
        return keys, variables
