"""The demo's settings."""

from pathlib import Path
from typing import Any

from cds_hooks.config import SANDBOX
from fhir_adapter.config import EhrConfig
from sepsis_cds.config.app import Role
from sepsis_cds.config.secret_files import write_secret
from sepsis_cds.config.settings import Settings
from sepsis_cds.demo.ehr.dialect import MRN_SYSTEM
from sepsis_cds.demo.ehr.sign_in import NURSE, USER
from sepsis_cds.demo.ward import EMERGENCY, ICU, WARD

_HISTORY_HOURS = 48
_APP = {
    "roles": dict.fromkeys(Role, (USER,)) | {Role.WARD: (USER, NURSE)},
    "session_minutes": 720,
    "refresh_seconds": 3,
    "notice": "Demonstration: not for patient care",
}
FEED = {
    "allow": ["127.0.0.1"],
    "authorities": dict.fromkeys(("HOSP", "MRN", "MR"), MRN_SYSTEM),
    "units": {"MICU": ICU, "4W": WARD, "ED": EMERGENCY},
}


def ensure_key(path: Path) -> Path:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_secret(path)
    return path


def demo_settings(
    url: str,
    ehr: EhrConfig,
    app: dict[str, Any],
    database_url: str,
    key_file: Path,
    units: set[str],
    paging: dict[str, Any],
    feed: dict[str, Any] | None,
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
            "paging": paging,
            "feed": feed,
            "trust": {"origins": [SANDBOX]},
            "app": _APP | app,
            "change": {"approver": "nobody", "reason": "demonstration"},
        }
    )
