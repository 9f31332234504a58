"""The demo's settings, and its care not to touch a real site's database."""

from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import typer
from sqlalchemy import select

from cds_hooks.config import SANDBOX
from engine.errors import InputError
from fhir_adapter.config import EhrConfig
from sepsis_cds.audit.chain import key_id
from sepsis_cds.dashboard.config import Role
from sepsis_cds.demo.ehr.sign_in import USER
from sepsis_cds.secret_files import read_secret, write_secret
from sepsis_cds.settings import Settings
from sepsis_cds.store.database import Database
from sepsis_cds.store.schema import audit_records

_HISTORY_HOURS = 48
_WARD_LASTS = timedelta(days=2)
_APP = {
    "roles": dict.fromkeys(Role, (USER,)),
    "session_minutes": 720,
    "refresh_seconds": 3,
    "notice": "Demonstration: not for patient care",
}


def lasting_key_file() -> Path:
    """Signs every demo database that outlives its run, so that `audit` commands can find it."""
    return Path(typer.get_app_dir("sepsis-cds")) / "demo-audit.key"


def ensure_key(path: Path) -> Path:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_secret(path)
    return path


def ward_start(database_url: str, key_file: Path, now: datetime) -> datetime:
    """A restarted demo goes on with the ward that it had, while that ward has values left."""
    database = Database.open(database_url)
    with database.reading() as db:
        oldest = select(audit_records.c.at, audit_records.c.key_id).order_by(audit_records.c.seq)
        first = db.execute(oldest.limit(1)).one_or_none()
    database.close()
    if first is None:
        return now
    if first.key_id != key_id(read_secret(key_file)):
        raise InputError(
            "that database was not made by this demo, which would put invented "
            "patients into it; name a new one"
        )
    began: datetime = first.at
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
