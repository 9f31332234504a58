"""Every model, mapping and config that was ever active, kept by hash."""

import hashlib
import io
import json
import zipfile
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from sqlalchemy import Connection, select

from engine.model import Model
from engine.mortality.model import MortalityModel
from engine.packaging import Packaged
from sepsis_cds.store.database import upsert
from sepsis_cds.store.schema import artefacts

Kind = Literal["model", "mapping", "config"]

_Model = TypeVar("_Model", bound=Packaged)


@dataclass(frozen=True)
class Artefact:
    key: int
    hash: str


def keep_model(db: Connection, model: Model | MortalityModel) -> Artefact:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in model.files.items():
            archive.writestr(name, content)
    return _keep(db, "model", model.manifest.content_hash, packed.getvalue())


def load_model(db: Connection, key: int, kind: type[_Model]) -> _Model:
    with zipfile.ZipFile(io.BytesIO(_content(db, key))) as archive:
        return kind.from_files({name: archive.read(name) for name in archive.namelist()})


def key_of(db: Connection, digest: str) -> int | None:
    key: int | None = db.scalar(select(artefacts.c.key).where(artefacts.c.hash == digest))
    return key


def keep_json(db: Connection, kind: Kind, document: object) -> Artefact:
    content = json.dumps(document, sort_keys=True).encode()
    return _keep(db, kind, hashlib.sha256(content).hexdigest(), content)


def load_json(db: Connection, key: int) -> Any:
    return json.loads(_content(db, key))


def _keep(db: Connection, kind: Kind, digest: str, content: bytes) -> Artefact:
    new = upsert(db, artefacts).values(kind=kind, hash=digest, content=content)
    db.execute(new.on_conflict_do_nothing())
    kept = select(artefacts.c.key).where(artefacts.c.kind == kind, artefacts.c.hash == digest)
    return Artefact(db.execute(kept).scalar_one(), digest)


def _content(db: Connection, key: int) -> bytes:
    return bytes(db.execute(select(artefacts.c.content).where(artefacts.c.key == key)).scalar_one())
