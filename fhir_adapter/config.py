"""The `[ehr]` table of a site's settings. Secrets appear only as paths to files."""

from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    StringConstraints,
    ValidationInfo,
    model_validator,
)

Vendor = Literal["epic", "oracle", "generic"]

EPIC_FLOWSHEET = "http://open.epic.com/FHIR/StructureDefinition/observation-flowsheet-id"


def _beside_settings(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", "")) / path.expanduser()


def _address(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be a whole address that starts with https://")
    if "@" in parts.netloc or not url.isprintable() or set(url) & set(" ?#"):
        raise ValueError("must hold no password, space, ? or #")
    return url


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _in_the_clear(url: str) -> bool:
    return urlsplit(url).scheme == "http" and not is_loopback(urlsplit(url).hostname or "")


def _secure(url: str) -> str:
    if _in_the_clear(url):
        raise ValueError("must start with https://, unless it is on this host")
    return url


def _code(written: str) -> str:
    system, _, code = written.partition("|")
    if not system or not code:
        raise ValueError("must be written as system|code")
    return written


ConfigPath = Annotated[Path, AfterValidator(_beside_settings)]
"""A path in the settings. A relative one is resolved from the folder of the settings file."""

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Code = Annotated[Text, AfterValidator(_code)]
Address = Annotated[Text, AfterValidator(_address)]
SecureUrl = Annotated[Address, AfterValidator(_secure)]


class _Table(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    """The base of the `[ehr]` tables, which accept numbers as text as Epic's codes are numbers."""


class SmartAuth(_Table, frozen=True):
    """The settings for signing in to the EHR by SMART Backend Services."""

    kind: Literal["smart"] = "smart"
    client_id: Text
    token_url: Address
    key_file: ConfigPath
    """The PEM file of the private key that signs assertions: RSA for RS384, or P-384 for ES384."""
    other_key_files: tuple[ConfigPath, ...] = ()
    """Keys whose public halves are also published during a rotation.

    They are never used to sign.
    """
    scopes: tuple[Text, ...] | None = None
    """The scopes to ask for. By default they are those that the other settings need."""


class BearerAuth(_Table, frozen=True):
    kind: Literal["bearer"] = "bearer"
    token_file: ConfigPath


class NoAuth(_Table, frozen=True):
    kind: Literal["none"] = "none"


class EncounterCensus(_Table, frozen=True):
    kind: Literal["encounters"] = "encounters"


class ListCensus(_Table, frozen=True):
    kind: Literal["list"] = "list"
    lists: Annotated[tuple[Text, ...], Field(min_length=1)]
    """The patient Lists, each given by its identifier as `system|value` or by its id."""


class GroupCensus(_Table, frozen=True):
    kind: Literal["group"] = "group"
    groups: Annotated[tuple[Text, ...], Field(min_length=1)]


class HookCensus(_Table, frozen=True):
    """The census for an EHR with no patient list: each patient is watched from a hook call."""

    kind: Literal["hooks"] = "hooks"


class RiskAssessmentWriteBack(_Table, frozen=True):
    kind: Literal["risk-assessment"] = "risk-assessment"
    resource_type: ClassVar[str] = "RiskAssessment"


class FlowsheetWriteBack(_Table, frozen=True):
    kind: Literal["flowsheet"] = "flowsheet"
    row: Text
    system: Text = EPIC_FLOWSHEET
    performer: Annotated[str, Field(pattern=r"^Practitioner/[A-Za-z0-9.-]+$")] | None = None
    """The Practitioner in whose name the score is filed, which Oracle Health requires."""
    resource_type: ClassVar[str] = "Observation"


Auth = Annotated[SmartAuth | BearerAuth | NoAuth, Field(discriminator="kind")]
Census = Annotated[
    EncounterCensus | ListCensus | GroupCensus | HookCensus, Field(discriminator="kind")
]
WriteBackTarget = Annotated[
    RiskAssessmentWriteBack | FlowsheetWriteBack, Field(discriminator="kind")
]


class EhrConfig(_Table, frozen=True):
    base_url: Annotated[Address, AfterValidator(lambda url: url.rstrip("/"))]
    vendor: Vendor = "generic"
    zone: ZoneInfo
    auth: Auth
    census: Census = EncounterCensus()
    write_back: WriteBackTarget | None = None

    encounter_classes: Annotated[tuple[Text, ...], Field(min_length=1)] = (
        "IMP",
        "ACUTE",
        "NONAC",
        "EMER",
        "OBSENC",
        "SS",
    )
    mrn_system: Text | None = None
    mapping_csv: ConfigPath | None = None
    medications_toml: ConfigPath | None = None
    history_toml: ConfigPath | None = None
    extra_categories: tuple[Text, ...] = ("survey",)
    """The Observation categories to search on Epic, besides vital-signs and laboratory."""
    extra_codes: tuple[Code, ...] = ()
    """The codes to search for on Epic as it files them under none of the searched categories."""
    contained_results: bool = False
    """Whether to search DiagnosticReports too, for an EHR whose results exist only inside them."""

    requests_per_second: Annotated[float, Field(ge=0.1)] = 20
    timeout_seconds: Annotated[float, Field(gt=0, le=600)] = 30
    export_urls: tuple[SecureUrl, ...] = ()
    """The hosts, besides that of `base_url`, where the EHR may keep the files of a bulk export."""
    ca_file: ConfigPath | None = None
    proxy: Address | None = None
    allow_http: bool = False

    @model_validator(mode="after")
    def _travels_encrypted(self) -> Self:
        urls = [self.base_url, *([self.auth.token_url] if self.auth.kind == "smart" else [])]
        if any(map(_in_the_clear, urls)) and not self.allow_http:
            raise ValueError(
                "http:// would send patient data unencrypted: use https://, or set"
                " allow_http = true if the network encrypts it"
            )
        return self

    @model_validator(mode="after")
    def _vendor_can_do_it(self) -> Self:
        if self.vendor != "generic" and self.write_back == RiskAssessmentWriteBack():
            raise ValueError(
                f'{self.vendor} takes no RiskAssessment: set write_back.kind = "flowsheet"'
            )
        return self
