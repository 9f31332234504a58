"""A site's settings: one TOML file, with secrets in files beside it."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta, tzinfo
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    model_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from cds_hooks.config import AlertConfig, Mode, TrustConfig
from fhir_adapter.config import ConfigPath, EhrConfig, SecureUrl
from fhir_adapter.patients import Encounter
from sepsis_cds.config.app import AppSettings
from sepsis_cds.config.feed import FeedSettings
from sepsis_engine import InputError, tables
from sepsis_engine.stays import ON_A_WARD, Area, UnitContext, value_at
from sepsis_engine.tables import Section
from sepsis_engine.units import UnitKind, folded, kind_by_name

APP_PATH, ANSWER_PATH = "/app", "/pager/answer"
_EPISODE_HOURS = 6


def parse_url(text: str) -> URL:
    """Refuses any database that would not keep the records. The error never quotes a password."""
    with suppress(ArgumentError, ValueError):
        url = make_url(text)
        kind = url.get_backend_name()
        in_a_file = kind == "sqlite" and url.database not in (None, "", ":memory:")
        if in_a_file or kind in ("postgresql", "postgres"):
            return url
    raise InputError("the database must be sqlite:///FILE or postgresql://USER@HOST/NAME")


def _database_url(text: str, info: ValidationInfo) -> str:
    url = parse_url(text)
    if url.get_backend_name() == "sqlite" and url.database:
        url = url.set(database=str(Path((info.context or {}).get("folder", "")) / url.database))
    return url.render_as_string(hide_password=False)


class Destination(Section, frozen=True):
    url: SecureUrl
    authorization_file: ConfigPath | None = None
    """Holds the whole value of an Authorization header, which goes to this address alone."""


LONGEST_ESCALATION = timedelta(minutes=240)
_EscalationMinutes = Annotated[float, Field(gt=0, le=LONGEST_ESCALATION.seconds // 60)]


class UnitSettings(Section, frozen=True):
    mode: Mode | None = None
    live_from: datetime | None = None
    """The unit is silent until this time, and live from then. Without an offset it is local."""
    kind: UnitKind | None = None
    screen: Literal["info", "warn"] | None = None
    """What a positive screen does. It warns by default on a ward or in an emergency department."""
    validated: bool = False
    """An adult ICU, or a unit where the site has validated the model. Elsewhere cards say so."""
    model: ConfigPath | None = None
    """Its own calibration, in place of the site's model."""
    red_flags_file: ConfigPath | None = None
    screen_file: ConfigPath | None = None
    """These two amend the site's rules on this unit."""
    paging: Destination | None = None
    escalation: Destination | None = None
    escalate_minutes: _EscalationMinutes | None = None

    @model_validator(mode="after")
    def _has_one_mode(self) -> Self:
        if self.live_from and self.mode:
            raise ValueError(
                "give either mode or live_from, which says both when it is silent and live"
            )
        return self

    def screen_warns(self, area: Area) -> bool:
        by_default = self.kind == "ward" or area is Area.EMERGENCY
        return self.screen == "warn" if self.screen else by_default or self.kind == "emergency"


_ANY_UNIT = UnitSettings()


class Rollout:
    """Which units are off, silent and live, and since when."""

    def __init__(self, mode: Mode, units: Mapping[str, UnitSettings], zone: tzinfo) -> None:
        self._mode, self._zone, self.units = mode, zone, units
        self._units = {folded(name): unit for name, unit in units.items()}

    @classmethod
    def recorded(cls, settings: Mapping[str, Any]) -> Self:
        """From the settings that the audit trail keeps, whose files may no longer exist."""
        units = {
            name: UnitSettings(
                **{key: own.get(key) for key in ("mode", "live_from", "kind", "screen")}
            )
            for name, own in settings["units"].items()
        }
        return cls(Mode(settings["mode"]), units, ZoneInfo(settings["ehr"]["zone"]))

    def unit(self, name: str | None) -> UnitSettings:
        return next(filter(None, map(self._units.get, keys_of(name))), _ANY_UNIT)

    def live_from(self, unit: str | None) -> datetime | None:
        since = self.unit(unit).live_from
        return since and (since if since.tzinfo else since.replace(tzinfo=self._zone))

    def mode_of(self, unit: str | None, at: datetime) -> Mode:
        if since := self.live_from(unit):
            return Mode.LIVE if at >= since else Mode.SILENT
        return self.unit(unit).mode or self._mode

    def is_off(self, unit: str | None) -> bool:
        own = self.unit(unit)
        return own.live_from is None and (own.mode or self._mode) is Mode.OFF


class PollingSettings(Section, frozen=True):
    interval_minutes: Annotated[float, Field(gt=0, le=30)] = 5
    overlap_hours: PositiveFloat = 3
    """A lab result is dated by its specimen, so it appears in the past."""
    sweep_minutes: PositiveFloat = 60
    """How often each patient's whole window is read again."""
    history_hours: NonNegativeInt = 24
    """How many past hours are filled in for a patient who is new to the service."""
    threads: Annotated[int, Field(ge=1, le=64)] = 8
    hook_deadline_seconds: PositiveFloat = 2

    @property
    def interval(self) -> timedelta:
        return timedelta(minutes=self.interval_minutes)

    @property
    def sweep(self) -> timedelta:
        return timedelta(minutes=self.sweep_minutes)

    @property
    def stale_after(self) -> timedelta:
        return max(3 * self.interval, timedelta(minutes=5))


class PagingSettings(Destination, frozen=True):
    secret_file: ConfigPath
    episode_hours: PositiveFloat = _EPISODE_HOURS
    """A warning must have been absent this long before its return pages again."""
    escalation: Destination | None = None
    escalate_minutes: _EscalationMinutes = 15


class MortalitySettings(Section, frozen=True):
    units: Annotated[tuple[str, ...], Field(min_length=1)]
    """The adult intensive care units. The model knows no other kind."""
    model: ConfigPath | None = None


class AuditSettings(Section, frozen=True):
    key_file: ConfigPath
    old_key_files: tuple[ConfigPath, ...] = ()
    """Keys that signed earlier records."""
    checkpoint_file: ConfigPath | None = None
    """Checkpoints are appended to it, as well as logged."""
    checkpoint_minutes: Annotated[float, Field(ge=1, le=60)] = 15
    retention_days: Annotated[int, Field(ge=30, le=36_500)] | None = None
    """None keeps everything. The minimum stops a number of years being taken for days."""


class ChangeSettings(Section, frozen=True):
    """Recorded with every change of model, thresholds, mapping or mode."""

    approver: str | None = None
    reason: str | None = None


class ServerSettings(Section, frozen=True):
    host: str = "127.0.0.1"
    port: Annotated[PositiveInt, Field(le=65535)] = 8000
    tls_certificate_file: ConfigPath | None = None
    tls_key_file: ConfigPath | None = None


class Settings(Section, frozen=True):
    mode: Mode
    public_url: Annotated[SecureUrl, AfterValidator(lambda url: url.rstrip("/"))]
    """Where the EHR reaches this service. Tokens must name it as their audience."""
    database: Annotated[str, AfterValidator(_database_url)] = Field(
        "sqlite:///sepsis-cds.db", validate_default=True, repr=False
    )
    model: ConfigPath | None = None
    ehr: EhrConfig
    audit: AuditSettings
    units: dict[str, UnitSettings] = Field(default_factory=dict)
    polling: PollingSettings = PollingSettings()
    feed: FeedSettings | None = None
    trust: TrustConfig = TrustConfig()
    alerts: AlertConfig = AlertConfig()
    app: AppSettings | None = None
    paging: PagingSettings | None = None
    mortality: MortalitySettings | None = None
    change: ChangeSettings = ChangeSettings()
    server: ServerSettings = ServerSettings()

    @model_validator(mode="after")
    def _units_differ(self) -> Self:
        if len({folded(name) for name in self.units}) < len(self.units):
            raise ValueError("two units differ only in letter case or spacing")
        if self.destinations and not self.paging:
            raise ValueError("a unit's paging or escalation needs [paging] too, for its secret")
        return self

    @property
    def app_url(self) -> str:
        return self.public_url + APP_PATH

    @cached_property
    def rollout(self) -> Rollout:
        return Rollout(self.mode, self.units, self.ehr.zone)

    def unit(self, name: str | None) -> UnitSettings:
        return self.rollout.unit(name)

    @property
    def named_units(self) -> list[str]:
        """Every unit that a setting names."""
        wards = self.app.ward_units if self.app else ()
        mortality = self.mortality.units if self.mortality else ()
        return list(dict.fromkeys([*self.units, *mortality, *wards]))

    def unit_coded(self, code: str, facility: str) -> tuple[str | None, bool]:
        """The unit that a code in the ADT feed means, and whether that is certain.

        A code that is matched without its facility may belong to another hospital.
        """
        mapped = {folded(own): unit for own, unit in (self.feed.units if self.feed else {}).items()}
        if unit := mapped.get(folded(f"{code}^{facility}")):
            return unit, True
        if facility and any("^" in own for own in mapped):
            return None, False
        unit = ({folded(name): name for name in self.named_units} | mapped).get(folded(code))
        return unit, bool(unit and not facility)

    @cached_property
    def poll_slack(self) -> timedelta:
        """How much longer than usual a well patient's poll may wait beside a healthy feed."""
        longest = timedelta(minutes=self.feed.poll_minutes if self.feed else 0)
        return max(longest - self.polling.interval, timedelta())

    @cached_property
    def stale_after(self) -> timedelta:
        """How long a read of a patient's chart vouches for them."""
        return self.polling.stale_after + self.poll_slack

    def mode_of(self, unit: str | None, at: datetime) -> Mode:
        return self.rollout.mode_of(unit, at)

    def is_off(self, unit: str | None) -> bool:
        return self.rollout.is_off(unit)

    @property
    def episode_lapse(self) -> timedelta:
        return timedelta(hours=self.paging.episode_hours if self.paging else _EPISODE_HOURS)

    def destination(self, unit: str | None, escalation: bool = False) -> Destination | None:
        if escalation:
            return self.unit(unit).escalation or (self.paging.escalation if self.paging else None)
        return self.unit(unit).paging or self.paging

    @property
    def destinations(self) -> dict[str, Destination]:
        """By the name of their setting."""
        named = {"paging": self.paging, "paging.escalation": self.paging and self.paging.escalation}
        for name, unit in self.units.items():
            named |= {
                f"units.{name}.paging": unit.paging,
                f"units.{name}.escalation": unit.escalation,
            }
        return {name: destination for name, destination in named.items() if destination}

    def escalate_after(self, unit: str | None) -> timedelta:
        assert self.paging
        return timedelta(minutes=self.unit(unit).escalate_minutes or self.paging.escalate_minutes)

    def kind_of(self, unit: str) -> UnitKind | None:
        return self.unit(unit).kind or kind_by_name(unit)

    def unit_context(self, encounter: Encounter | None, at: datetime) -> UnitContext:
        contexts = encounter.unit_contexts(encounter.start, self.kind_of) if encounter else ()
        return value_at(contexts, at, ON_A_WARD)

    def has_mortality(self, unit: str | None) -> bool:
        if self.mortality is None or unit is None or self.is_off(unit):
            return False
        return is_among(unit, self.mortality.units)

    def without_secrets(self) -> dict[str, Any]:
        """What is kept for audit. Of the addresses, only the database's can hold a password."""
        return self.model_dump(mode="json", exclude={"database", "server"})


def is_among(unit: str | None, names: Iterable[str]) -> bool:
    return not set(keys_of(unit)).isdisjoint(map(folded, names))


@lru_cache(maxsize=4096)
def keys_of(unit: str | None) -> tuple[str, ...]:
    """The names that a unit's settings may be under. One that the site names by id
    is called as in `ICU (Location/7)`.
    """
    name = folded(unit or "")
    return (name, name[:-1].rpartition(" (")[2]) if name.endswith(")") else (name,)


class _Environment(BaseSettings):
    """Keeps a database password out of the settings file."""

    model_config = SettingsConfigDict(env_prefix="SEPSIS_CDS_")

    database: str | None = None
    database_password_file: Path | None = None


def load_settings(path: Path) -> Settings:
    if not path.is_file():
        raise InputError(f"there is no {path}; write one with `sepsis-cds init`, or use --config")
    settings = tables.load(Settings, {}, path)
    database = _with_password(_Environment().database or settings.database)
    return settings.model_copy(update={"database": database})


def _with_password(database: str) -> str:
    """From the environment's file, if there is one."""
    url = parse_url(database)
    if (file := _Environment().database_password_file) and url.get_backend_name() != "sqlite":
        url = url.set(password=file.read_text("utf-8").strip())
    return url.render_as_string(hide_password=False)


def typed_database_url(typed: str) -> str:
    """A path alone means an SQLite file."""
    if "://" not in typed:
        return f"sqlite:///{typed}"
    return typed if parse_url(typed).password else _with_password(typed)
