"""What the service runs with, and a record whenever that differs from last time."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from typing import Any

from sqlalchemy import Connection, select, update

from cds_hooks.red_flags import RedFlags
from cds_hooks.situation import Site
from engine.model import Model
from engine.mortality.model import MortalityModel
from sepsis_cds.audit.chain import Chain, Entry, Event
from sepsis_cds.settings import Settings
from sepsis_cds.store import artefacts
from sepsis_cds.store.artefacts import Artefact
from sepsis_cds.store.schema import audit_head


@dataclass(frozen=True)
class Active:
    model: Artefact
    mapping: Artefact
    config: Artefact


def keep(
    db: Connection,
    settings: Settings,
    model: Model,
    mortality: MortalityModel | None,
    site: Site,
    flags: RedFlags,
) -> Active:
    kept_model = artefacts.keep_model(db, model)
    mapping = artefacts.keep_json(db, "mapping", site.codes.as_json())
    config = {
        "software": version("sepsis-cds"),
        "model": kept_model.hash,
        "mortality_model": artefacts.keep_model(db, mortality).hash if mortality else None,
        "thresholds": {"medium": model.manifest.tiers.medium, "high": model.manifest.tiers.high},
        "mapping": mapping.hash,
        "settings": settings.without_secrets(),
        "red_flags": flags.model_dump(mode="json"),
        "catalogue": site.catalogue.model_dump(mode="json"),
        # Ties in the ranking go to the earlier order, and the tables above are stored sorted.
        "orderable": [order.key for order in site.catalogue.orderable],
    }
    return Active(kept_model, mapping, artefacts.keep_json(db, "config", config))


def record_change(db: Connection, chain: Chain, active: Active, now: datetime) -> None:
    before = db.scalar(select(audit_head.c.config).with_for_update())
    if before == active.config.key:
        return
    new = artefacts.load_json(db, active.config.key)
    changed = list(_differences(artefacts.load_json(db, before), new, "")) if before else []
    body = {
        "config": active.config.hash,
        "model": active.model.hash,
        "mapping": active.mapping.hash,
        "mode": new["settings"]["mode"],
        "changed": changed,
        **new["settings"]["change"],
    }
    db.execute(update(audit_head).values(config=active.config.key))
    chain.append(db, now, [Entry(Event.CHANGE, body)])


def _differences(old: Any, new: Any, path: str) -> Iterator[dict[str, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted(old.keys() | new.keys()):
            yield from _differences(old.get(key), new.get(key), f"{path}.{key}".lstrip("."))
    elif old != new:
        yield {"what": path, "from": old, "to": new}
