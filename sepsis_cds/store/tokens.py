"""The ids of client tokens already used, shared by all replicas."""

import hashlib
from datetime import datetime

from sqlalchemy import Connection, delete

from sepsis_cds.store.database import prebuilt
from sepsis_cds.store.schema import used_tokens

_USE = prebuilt(
    used_tokens, lambda new: new.on_conflict_do_nothing().returning(used_tokens.c.expires)
)


def first_use(db: Connection, issuer: str, token_id: str, expires: datetime) -> bool:
    digest = hashlib.sha256(ascii((issuer, token_id)).encode()).digest()
    return db.scalar(_USE(db), {"digest": digest, "expires": expires}) is not None


def forget_expired(db: Connection, now: datetime) -> None:
    db.execute(delete(used_tokens).where(used_tokens.c.expires < now))
