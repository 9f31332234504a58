"""Every model, mapping and config that was ever active, kept by hash."""

import hashlib
import io
import json
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from sqlalchemy import Connection, select

from sepsis_cds.store.columns import UNREADABLE
from sepsis_cds.store.schema import artefacts
from sepsis_cds.store.statements import upsert
from sepsis_engine.manifest import GRAPH_FILE, MANIFEST_FILE, Manifest, content_hash
from sepsis_engine.model import Model
from sepsis_engine.mortality.model import MortalityModel
from sepsis_engine.packaging import Packaged

ArtefactKind = Literal["model", "mapping", "config"]

_Model = TypeVar("_Model", bound=Packaged)


@dataclass(frozen=True)
class Artefact:
    key: int
    hash: str


@dataclass(frozen=True)
class Active:
    """The models, mapping and config that the service is running with."""

    model: Artefact
    mapping: Artefact
    config: Artefact
    unit_models: Mapping[Path, Artefact]
    """The models that some units use in place of the main one, by the folder of each."""


def keep_model(db: Connection, model: Model | MortalityModel) -> Artefact:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in model.files.items():
            archive.writestr(name, content)
    return _keep(db, "model", model.manifest.content_hash, packed.getvalue())


def load_model(db: Connection, digest: str, kind: type[_Model]) -> _Model:
    return kind.from_files(_unzipped(_content(db, digest)))


def load_manifest(db: Connection, digest: str) -> Manifest:
    """Reads a stored model's manifest without loading the model, which takes half a second."""
    return Manifest.model_validate_json(_unzipped(_content(db, digest))[MANIFEST_FILE])


def keep_json(db: Connection, kind: ArtefactKind, document: object) -> Artefact:
    content = json.dumps(document, sort_keys=True).encode()
    return _keep(db, kind, hashlib.sha256(content).hexdigest(), content)


def load_json(db: Connection, digest: str) -> Any:
    return json.loads(_content(db, digest))


def hashes(db: Connection) -> dict[int, str]:
    return dict(db.execute(select(artefacts.c.key, artefacts.c.hash)).all())


def intact(db: Connection) -> dict[int, str]:
    """Returns the hash of each artefact whose stored content still matches it, by key."""
    found = {}
    for key, digest in hashes(db).items():
        with suppress(*UNREADABLE):
            (row,) = db.execute(select(artefacts).where(artefacts.c.key == key)).all()
            actual = hashlib.sha256(row.content).hexdigest()
            if row.kind == "model":
                files = _unzipped(row.content)
                actual = content_hash(json.loads(files[MANIFEST_FILE]), files[GRAPH_FILE])
            if actual == digest:
                found[key] = digest
    return found


def _keep(db: Connection, kind: ArtefactKind, digest: str, content: bytes) -> Artefact:
    new = upsert(db, artefacts).values(kind=kind, hash=digest, content=content)
    db.execute(new.on_conflict_do_nothing())
    kept = select(artefacts.c.key).where(artefacts.c.kind == kind, artefacts.c.hash == digest)
    return Artefact(db.execute(kept).scalar_one(), digest)


def _content(db: Connection, digest: str) -> bytes:
    named = select(artefacts.c.content).where(artefacts.c.hash == digest)
    return bytes(db.execute(named).scalar_one())


def _unzipped(content: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}
