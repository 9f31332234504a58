"""Writes a new site's files: commented settings, secret keys, and the public keys to host."""

import json
import os
import tomllib
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from fhir_adapter.config import Vendor
from fhir_adapter.keys import Algorithm, SigningKey, key_set
from sepsis_cds.config.secret_files import new_secret
from sepsis_cds.config.settings import Settings
from sepsis_engine import InputError
from sepsis_engine.tables import describe
from sepsis_engine.text import templates

BLANK = "REPLACE-ME"
"""The placeholder for a value that only the site knows.

In a host name it is followed by .invalid, so that the name never resolves.
"""

EHR_KEY, AUDIT_KEY, PUBLIC_KEYS = "ehr-key.pem", "audit.key", "jwks.json"

_EPIC_BASE, _EPIC_TOKEN = "/api/FHIR/R4", "/oauth2/token"
_EPIC_HOOK_KEYS = "/api/epic/2019/Security/Open/PublicKeys/530013/530013"


@dataclass(frozen=True)
class NewSite:
    vendor: Vendor
    zone: str
    base_url: str | None = None
    token_url: str | None = None
    client_id: str | None = None
    public_url: str | None = None


def write_site(config: Path, site: NewSite, algorithm: Algorithm) -> None:
    """Writes the settings, both secret keys and the public keys.

    If one fails, none is left behind.
    """
    folder, settings = config.parent, settings_text(site)
    if config.name in (EHR_KEY, AUDIT_KEY, PUBLIC_KEYS):
        raise InputError(f"{config.name} is the name of a key file; choose another --config")
    key = SigningKey.generate(algorithm)
    files = {
        config: (settings.encode(), 0o644),
        folder / EHR_KEY: (key.pem(), 0o600),
        folder / AUDIT_KEY: (new_secret().encode(), 0o600),
        folder / PUBLIC_KEYS: (key_set_text([key]).encode(), 0o644),
    }
    if taken := next((path for path in files if os.path.lexists(path)), None):
        raise InputError(f"{taken} exists and is never replaced; use --config in another folder")
    folder.mkdir(parents=True, exist_ok=True)
    written = []
    try:
        for path, (content, mode) in files.items():
            path.touch(mode, exist_ok=False)
            written.append(path)
            path.write_bytes(content)
    except OSError:
        for path in written:
            path.unlink()
        raise


def key_set_text(keys: list[SigningKey]) -> str:
    return json.dumps(key_set(keys), indent=2) + "\n"


def settings_text(site: NewSite) -> str:
    base_url = (site.base_url or f"https://{BLANK}.invalid/fhir").strip().rstrip("/")
    token_url, hook_keys_url = f"https://{BLANK}.invalid/token", f"https://{BLANK}.invalid/keys"
    if site.vendor == "epic" and base_url.endswith(_EPIC_BASE):
        root = base_url.removesuffix(_EPIC_BASE)
        token_url, hook_keys_url = root + _EPIC_TOKEN, root + _EPIC_HOOK_KEYS
    # A JSON string is also a TOML string.
    texts = templates(__package__, quoted=partial(json.dumps, ensure_ascii=False))
    text = texts.get_template("settings.toml.jinja").render(
        vendor=site.vendor,
        zone=site.zone,
        base_url=base_url,
        token_url=site.token_url or token_url,
        client_id=site.client_id or BLANK,
        public_url=site.public_url or "http://127.0.0.1:8000",
        hook_keys_url=hook_keys_url,
        blank=BLANK,
        ehr_key=EHR_KEY,
        audit_key=AUDIT_KEY,
    )
    try:
        Settings.model_validate(tomllib.loads(text))
    except ValidationError as error:
        raise InputError(f"{describe(error)}; correct that option") from None
    except tomllib.TOMLDecodeError:
        raise InputError("an option holds a control character; type it again") from None
    return text
