"""The `[app]` table of a site's settings. Without it the app is off."""

from collections.abc import Collection, Mapping
from enum import StrEnum
from typing import Annotated, TypeVar

from pydantic import AfterValidator, Field

from fhir_adapter.config import Address, ConfigPath, SecureUrl, Text
from sepsis_engine.tables import Section

STAFF = ("Practitioner", "PractitionerRole")
"""An EHR signs in patients and their relatives too."""

_EVERYONE = "*"
_GROUP = "group:"


class Role(StrEnum):
    WARD = "ward"
    OPERATIONS = "operations"
    AUDIT = "audit"
    REVIEW = "review"
    VALIDATION = "validation"
    """Opens no page, but shows the scores of silent units on those that its holder may open."""


def _member(text: str) -> str:
    kind, _, user = text.partition("/")
    if text == _EVERYONE or text.startswith(_GROUP) or (kind in STAFF and user not in ("", "*")):
        return text
    raise ValueError(f"must be Practitioner/ID, {_GROUP}NAME, or {_EVERYONE} for all staff")


_Member = Annotated[Text, AfterValidator(_member)]
_Key = TypeVar("_Key")
_Origin = Annotated[str, Field(pattern=r"^https?://[A-Za-z0-9.-]+(:\d+)?$")]


class AppSettings(Section, frozen=True):
    client_id: Text
    client_secret_file: ConfigPath | None = None
    """For a confidential client. A public one relies on PKCE alone."""
    issuer: SecureUrl
    """The only `iss` that an id_token may have."""
    jwks_url: SecureUrl | None = None
    """Where its keys are, if the EHR's SMART configuration does not say."""
    launch_issuers: tuple[Address, ...] = ()
    """Other names that the EHR's FHIR base has in launches. They are never called."""
    auth_origins: tuple[SecureUrl, ...] = ()
    """Where the SMART configuration may point, besides the FHIR base's and the issuer's hosts."""
    frame_ancestors: tuple[_Origin, ...] = ()
    """Who may frame the app, besides the FHIR base's host."""
    roles: dict[Role, tuple[_Member, ...]] = Field(default_factory=dict)
    ward_units: dict[Text, tuple[_Member, ...]] = Field(default_factory=dict)
    """Who has the ward role for one unit only."""
    groups_claim: Text = "groups"
    session_minutes: Annotated[float, Field(gt=0, le=720)] = 30
    refresh_seconds: Annotated[float, Field(ge=1, le=300)] = 30
    notice: Text | None = None
    """Shown on every page, as in "Test environment"."""
    links: dict[Text, SecureUrl] = Field(default_factory=dict)
    """Added to the header, such as the hospital's sepsis protocol."""

    def roles_of(self, user: str, groups: Collection[str]) -> frozenset[Role]:
        limited = [Role.WARD] if self.units_of(user, groups) else []
        return frozenset([*_held(self.roles, user, groups), *limited])

    def units_of(self, user: str, groups: Collection[str]) -> list[str] | None:
        """None for someone who has the ward role everywhere."""
        everywhere = Role.WARD in _held(self.roles, user, groups)
        return None if everywhere else _held(self.ward_units, user, groups)


def _held(grants: Mapping[_Key, Collection[str]], user: str, groups: Collection[str]) -> list[_Key]:
    names = {_EVERYONE, user, *(_GROUP + group for group in groups)}
    return [key for key, members in grants.items() if names.intersection(members)]
