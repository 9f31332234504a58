"""What the service runs with, and a record whenever that differs from last time."""

from collections.abc import Iterator
from datetime import datetime
from importlib.metadata import version
from typing import Any

from sqlalchemy import Connection

from cds_hooks.context import Site
from sepsis_cds.config.settings import Settings
from sepsis_cds.store import artefacts, audit_records
from sepsis_cds.store.artefacts import Active
from sepsis_cds.trail.chain import Chain, Entry
from sepsis_cds.trail.events import SettingsChanged
from sepsis_engine.model import Model
from sepsis_engine.mortality.model import MortalityModel


def keep(
    db: Connection,
    settings: Settings,
    model: Model,
    mortality: MortalityModel | None,
    site: Site,
) -> Active:
    """Stores all that a replay will need."""
    kept_model = artefacts.keep_model(db, model)
    mapping = artefacts.keep_json(db, "mapping", site.codes.as_json())
    config = {
        "software": version("sepsis-cds"),
        "model": kept_model.hash,
        "mortality_model": artefacts.keep_model(db, mortality).hash if mortality else None,
        "thresholds": {"medium": model.manifest.tiers.medium, "high": model.manifest.tiers.high},
        "mapping": mapping.hash,
        "settings": settings.without_secrets(),
        "red_flags": site.red_flags.model_dump(mode="json"),
        "catalogue": site.catalogue.model_dump(mode="json"),
        # Ties in the ranking go to the earlier order, and the tables above are stored sorted.
        "orderable": [order.key for order in site.catalogue.orderable],
    }
    return Active(kept_model, mapping, artefacts.keep_json(db, "config", config))


def record_change(db: Connection, chain: Chain, active: Active, now: datetime) -> None:
    before = audit_records.swap_config(db, active.config.key)
    if before == active.config.key:
        return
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
    chain.append(db, now, [Entry(change)])


def _differences(old: Any, new: Any, path: str) -> Iterator[dict[str, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted(old.keys() | new.keys()):
            yield from _differences(old.get(key), new.get(key), f"{path}.{key}".lstrip("."))
    elif old != new:
        yield {"what": path, "from": old, "to": new}
