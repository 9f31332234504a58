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
    """Parses a database URL, and accepts only PostgreSQL or an SQLite file.

    An in-memory database would lose the records. The error never quotes the URL, which may hold a
    password.
    """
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
    """A file with the whole value of an Authorization header, which is sent to this URL only."""


LONGEST_ESCALATION = timedelta(minutes=240)
_EscalationMinutes = Annotated[float, Field(gt=0, le=LONGEST_ESCALATION.seconds // 60)]


class UnitSettings(Section, frozen=True):
    mode: Mode | None = None
    live_from: datetime | None = None
    """The unit is silent until this time, and live from then on.

    A time without an offset is local.
    """
    kind: UnitKind | None = None
    screen: Literal["info", "warn"] | None = None
    """Whether a positive screen warns or only informs.

    By default it warns if the unit's `kind` is "ward", and in an emergency department.
    """
    validated: bool = False
    """Whether this is an adult ICU, or a unit where the site has validated the model.

    On any other unit, cards carry a caveat.
    """
    model: ConfigPath | None = None
    """The folder of a model calibrated for this unit, used in place of the site's model."""
    red_flags_file: ConfigPath | None = None
    screen_file: ConfigPath | None = None
    """`red_flags_file` and `screen_file` amend the site's rules on this unit."""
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
        """Builds the rollout from settings in the audit trail, whose files may no longer exist."""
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
    """How many hours back each poll reads, since a new lab result bears its specimen's time."""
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
    """The adult intensive care units, the only kind that the mortality model is made for."""
    model: ConfigPath | None = None


class AuditSettings(Section, frozen=True):
    key_file: ConfigPath
    old_key_files: tuple[ConfigPath, ...] = ()
    """The files of the keys that sealed earlier records."""
    checkpoint_file: ConfigPath | None = None
    """A file to which each checkpoint is appended, in addition to being logged."""
    checkpoint_minutes: Annotated[float, Field(ge=1, le=60)] = 15
    retention_days: Annotated[int, Field(ge=30, le=36_500)] | None = None
    """How many days audit records are kept, or None to keep them for ever.

    The minimum of 30 catches a number of years that was entered by mistake.
    """


class ChangeSettings(Section, frozen=True):
    """The approver and reason to record with each change of model, thresholds, mapping or mode."""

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
        """Returns the name of every unit that appears anywhere in the settings."""
        wards = self.app.ward_units if self.app else ()
        mortality = self.mortality.units if self.mortality else ()
        return list(dict.fromkeys([*self.units, *mortality, *wards]))

    def unit_coded(self, code: str, facility: str) -> tuple[str | None, bool]:
        """Returns the unit that a location code in the ADT feed means, and whether that is certain.

        A code that is matched without its facility is uncertain, since it may belong to another
        hospital.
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
        """Returns how much longer than usual a well patient's poll may wait with a healthy feed."""
        longest = timedelta(minutes=self.feed.poll_minutes if self.feed else 0)
        return max(longest - self.polling.interval, timedelta())

    @cached_property
    def stale_after(self) -> timedelta:
        """Returns how long after the last read of a patient's chart their data counts as stale."""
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
        """Returns every paging and escalation destination, keyed by the name of its setting."""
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
        """Returns the settings to store in the audit trail, without `database` and `server`.

        The database's URL is the only setting that can hold a password.
        """
        return self.model_dump(mode="json", exclude={"database", "server"})


def is_among(unit: str | None, names: Iterable[str]) -> bool:
    return not set(keys_of(unit)).isdisjoint(map(folded, names))


@lru_cache(maxsize=4096)
def keys_of(unit: str | None) -> tuple[str, ...]:
    """Returns the names under which a unit's settings may be found.

    A unit that the site names by id is displayed as `ICU (Location/7)`, so the id is one of its
    names.
    """
    name = folded(unit or "")
    return (name, name[:-1].rpartition(" (")[2]) if name.endswith(")") else (name,)


class _Environment(BaseSettings):
    """The environment variables that let a site keep its database password out of its settings."""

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
    """Adds the password from SEPSIS_CDS_DATABASE_PASSWORD_FILE, if set, to a database URL."""
    url = parse_url(database)
    if (file := _Environment().database_password_file) and url.get_backend_name() != "sqlite":
        url = url.set(password=file.read_text("utf-8").strip())
    return url.render_as_string(hide_password=False)


def typed_database_url(typed: str) -> str:
    """Returns the database URL for a command's argument, where a bare path means an SQLite file."""
    if "://" not in typed:
        return f"sqlite:///{typed}"
    return typed if parse_url(typed).password else _with_password(typed)
