"""The `[app]` table of a site's settings. Without it the app is off."""

from collections.abc import Collection, Mapping
from enum import StrEnum
from typing import Annotated, TypeVar

from pydantic import AfterValidator, Field

from fhir_adapter.config import Address, ConfigPath, SecureUrl, Text
from sepsis_engine.tables import Section

STAFF = ("Practitioner", "PractitionerRole")
"""Only these types of user count as staff, since an EHR also signs in patients and relatives."""

_EVERYONE = "*"
_GROUP = "group:"


class Role(StrEnum):
    WARD = "ward"
    OPERATIONS = "operations"
    AUDIT = "audit"
    REVIEW = "review"
    VALIDATION = "validation"
    """This role opens no page itself, but shows silent units' scores on the user's other pages."""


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
    """The file with the secret of a confidential client. A public client relies on PKCE alone."""
    issuer: SecureUrl
    """The only `iss` that an id_token may have."""
    jwks_url: SecureUrl | None = None
    """The URL of the issuer's public keys, needed if the EHR's SMART configuration lacks it."""
    launch_issuers: tuple[Address, ...] = ()
    """Other addresses by which launches name the EHR's FHIR base. The service never calls them."""
    auth_origins: tuple[SecureUrl, ...] = ()
    """Origins that the SMART configuration may name, besides the FHIR base's and the issuer's."""
    frame_ancestors: tuple[_Origin, ...] = ()
    """Origins that may show the app in a frame, besides that of the FHIR base."""
    roles: dict[Role, tuple[_Member, ...]] = Field(default_factory=dict)
    ward_units: dict[Text, tuple[_Member, ...]] = Field(default_factory=dict)
    """Maps a unit's name to the users and groups who have the ward role for that unit only."""
    groups_claim: Text = "groups"
    session_minutes: Annotated[float, Field(gt=0, le=720)] = 30
    refresh_seconds: Annotated[float, Field(ge=1, le=300)] = 30
    notice: Text | None = None
    """A notice that is shown on every page, such as "Test environment"."""
    links: dict[Text, SecureUrl] = Field(default_factory=dict)
    """Links to add to the header of every page, by label, such as to the sepsis protocol."""

    def roles_of(self, user: str, groups: Collection[str]) -> frozenset[Role]:
        limited = [Role.WARD] if self.units_of(user, groups) else []
        return frozenset([*_held(self.roles, user, groups), *limited])

    def units_of(self, user: str, groups: Collection[str]) -> list[str] | None:
        """Returns the units on which a user has the ward role, or None for every unit."""
        everywhere = Role.WARD in _held(self.roles, user, groups)
        return None if everywhere else _held(self.ward_units, user, groups)


def _held(grants: Mapping[_Key, Collection[str]], user: str, groups: Collection[str]) -> list[_Key]:
    names = {_EVERYONE, user, *(_GROUP + group for group in groups)}
    return [key for key, members in grants.items() if names.intersection(members)]
