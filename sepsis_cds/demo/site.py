"""The demo's settings, and its care not to touch a real site's database."""

from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from cds_hooks.config import SANDBOX
from fhir_adapter.config import EhrConfig
from sepsis_cds.config.app import Role
from sepsis_cds.config.secret_files import read_secret, write_secret
from sepsis_cds.config.settings import Settings
from sepsis_cds.demo.ehr.sign_in import USER
from sepsis_cds.store import Database, audit_records
from sepsis_cds.trail.chain import key_id
from sepsis_engine import InputError

_HISTORY_HOURS = 48
_WARD_LASTS = timedelta(days=2)
_APP = {
    "roles": dict.fromkeys(Role, (USER,)),
    "session_minutes": 720,
    "refresh_seconds": 3,
    "notice": "Demonstration: not for patient care",
}


def ensure_key(path: Path) -> Path:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_secret(path)
    return path


def ward_start(database_url: str, key_file: Path, now: datetime) -> datetime:
    """A restarted demo goes on with the ward that it had, while that ward has values left."""
    database = Database.open(database_url)
    with database.reading() as db:
        key, began = audit_records.first_key_id(db), audit_records.start(db)
    database.close()
    if began is None:
        return now
    if key != key_id(read_secret(key_file)):
        raise InputError(
            "that database was not made by this demo, which would put invented "
            "patients into it; name a new one"
        )
    return began if now - began < _WARD_LASTS else now


def demo_settings(
    url: str,
    ehr: EhrConfig,
    app: dict[str, Any],
    database_url: str,
    key_file: Path,
    units: set[str],
) -> Settings:
    return Settings.model_validate(
        {
            "mode": "live",
            "public_url": url,
            "database": database_url,
            "ehr": ehr,
            "audit": {"key_file": key_file},
            "units": {unit: {"validated": "ICU" in unit} for unit in units},
            "polling": {"interval_minutes": 0.5, "history_hours": _HISTORY_HOURS, "threads": 2},
            "trust": {"origins": [SANDBOX]},
            "app": _APP | app,
            "change": {"approver": "nobody", "reason": "demonstration"},
        }
    )
