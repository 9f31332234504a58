"""Entries that vouch for what is kept outside the trail: readings, identities and settings."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from cds_hooks.context import Site
from fhir_adapter.history_rules import HistoryRules
from fhir_adapter.patients import Patient
from sepsis_cds.config.clinical import SiteRules
from sepsis_cds.config.settings import Settings
from sepsis_cds.store import PatientState, artefacts, audit_records, staff
from sepsis_cds.store.artefacts import Active
from sepsis_cds.store.audit_records import ABOUT_NO_PATIENT
from sepsis_cds.store.columns import storable
from sepsis_cds.store.readings import ReadingVersion
from sepsis_cds.trail import records
from sepsis_cds.trail.chain import Chain, Entry
from sepsis_cds.trail.events import PatientIdentified, ReadingsStored, SettingsChanged, StaffNamed
from sepsis_engine.model import Model
from sepsis_engine.mortality.model import MortalityModel

_LONGEST_NAME = 100


def of_readings(
    patient: PatientState, new: Sequence[ReadingVersion], mapping: str
) -> ReadingsStored:
    """Seals the versions that make the patient's next revision, and the mapping that read them."""
    times = [version.time.timestamp() for version in new]
    return ReadingsStored(
        revision=patient.revision + 1,
        span=(int(min(times)) - 1, int(max(times)) + 1),
        digest=digest((*version.sealed(), mapping) for version in new),
    )


def of_identity(patient: PatientState, profile: Patient) -> list[Entry]:
    """Returns the entry that records a patient's identity, for a profile about to be stored.

    The list is empty unless the identity has changed or a merge is being undone.
    """
    same = patient.profile is not None and identity(patient.profile) == identity(profile)
    if same and patient.merged_into is None:
        return []
    return [Entry(identity(profile), patient.key)]


def name_staff(db: Connection, user_id: str, name: str) -> list[Entry]:
    name = " ".join(storable(name).split())[:_LONGEST_NAME]
    return (
        [Entry(StaffNamed(name=name), user_id=user_id)]
        if name and staff.set_name(db, user_id, name)
        else []
    )


def identity(profile: Patient) -> PatientIdentified:
    born = profile.birth_date.isoformat() if profile.birth_date else None
    return PatientIdentified(
        id=profile.id, mrn=profile.mrn, name=profile.name, born=born, sex=profile.sex
    )


def digest(rows: Iterable[Iterable[object]]) -> str:
    """Returns a hash of the rows that is the same before and after either database stores them."""
    content = json.dumps([list(map(_as_stored, row)) for row in rows])
    return hashlib.sha256(content.encode()).hexdigest()[:32]


@lru_cache(maxsize=4096)
def _as_stored(cell: object) -> object:
    """Returns a cell as it is hashed. It is cached because most times and words repeat."""
    if isinstance(cell, datetime):
        return cell.timestamp()
    if isinstance(cell, str):
        return storable(cell)
    # Adding zero makes a float of an int, and drops the sign that SQLite drops from -0.0.
    return cell + 0.0 if isinstance(cell, int | float) else cell


def keep_active(
    db: Connection,
    settings: Settings,
    model: Model,
    unit_models: Mapping[Path, Model],
    mortality: MortalityModel | None,
    site: Site,
    rules: SiteRules,
) -> Active:
    """Stores the models, mapping and config now in use, which is all that a replay will need."""
    kept_model = artefacts.keep_model(db, model)
    of_units = {folder: artefacts.keep_model(db, own) for folder, own in unit_models.items()}
    mapping = artefacts.keep_json(db, "mapping", site.codes.as_json())
    config = {
        "software": version("sepsis-cds"),
        "model": kept_model.hash,
        "unit_models": {n: of_units[u.model].hash for n, u in settings.units.items() if u.model},
        "mortality_model": artefacts.keep_model(db, mortality).hash if mortality else None,
        "thresholds": {"medium": model.manifest.tiers.medium, "high": model.manifest.tiers.high},
        "mapping": mapping.hash,
        "settings": settings.without_secrets(),
        **rules.as_json(),
        "history": HistoryRules.load(settings.ehr.history_toml).model_dump(mode="json"),
        "catalogue": site.catalogue.model_dump(mode="json"),
        # The sequence of the orders is stored apart, because ties in the ranking go to the earlier
        # order and the tables above are stored sorted.
        "orderable": [order.key for order in site.catalogue.orderable],
    }
    return Active(kept_model, mapping, artefacts.keep_json(db, "config", config), of_units)


def record_change(db: Connection, chain: Chain, active: Active, now: datetime) -> bool:
    """Records in the trail how the config differs from the last, and returns whether it does."""
    before = audit_records.swap_config(db, active.config.key)
    if before == active.config.key:
        return False
    new = artefacts.load_json(db, active.config.hash)
    old = artefacts.load_json(db, artefacts.hashes(db)[before]) if before else new
    change = SettingsChanged(
        config=active.config.hash,
        model=active.model.hash,
        mapping=active.mapping.hash,
        mode=new["settings"]["mode"],
        changed=list(_differences(old, new, "")),
        **new["settings"]["change"],
    )
    if _is_left_over(db, change):
        change = change.model_copy(update={"approver": None, "reason": None})
    chain.append(db, now, [Entry(change)])
    return True


def _is_left_over(db: Connection, change: SettingsChanged) -> bool:
    """Returns whether this approver and reason were already recorded with an earlier change.

    An approval is for the change that it first came with, and for no later one.
    """
    approval = (change.approver, change.reason)
    earlier = (each.event for each in records.read_kind(SettingsChanged, db, ABOUT_NO_PATIENT))
    return any((each.approver, each.reason) == approval for each in earlier)


def _differences(old: Any, new: Any, path: str) -> Iterator[dict[str, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted(old.keys() | new.keys()):
            yield from _differences(old.get(key), new.get(key), f"{path}.{key}".lstrip("."))
    elif old != new:
        yield {"what": path, "from": old, "to": new}
