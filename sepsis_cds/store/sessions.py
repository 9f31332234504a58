"""The app's sessions and the ids of used tokens, shared by all replicas. Only digests are kept."""

import hashlib
import secrets
from datetime import datetime

from pydantic import BaseModel
from sqlalchemy import Connection, select

from sepsis_cds.store.schema import sessions, used_tokens
from sepsis_cds.store.statements import Statement

_USE = Statement.upsert(
    used_tokens, lambda new: new.on_conflict_do_nothing().returning(used_tokens.c.expires)
)


class Session(BaseModel, frozen=True):
    user_id: str
    name: str | None = None
    groups: tuple[str, ...] = ()
    patient: int | None = None
    """The key of the one patient that a launch from a chart may see."""
    audited: frozenset[str] = frozenset()
    """Marks of the views that are already in the trail for this sign-in, so none is added twice."""


def begin(db: Connection, session: Session, now: datetime, expires: datetime) -> str:
    """Stores a new sign-in to the app, and returns the secret by which it is found again."""
    db.execute(sessions.delete().where(sessions.c.expires <= now))
    secret = secrets.token_urlsafe(32)
    state = session.model_dump(mode="json")
    db.execute(sessions.insert().values(digest=_digest(secret), state=state, expires=expires))
    return secret


def find(db: Connection, secret: str, now: datetime) -> Session | None:
    live = (sessions.c.digest == _digest(secret)) & (sessions.c.expires > now)
    state = db.scalar(select(sessions.c.state).where(live))
    return Session.model_validate(state) if state else None


def save(db: Connection, secret: str, session: Session) -> None:
    own = sessions.update().where(sessions.c.digest == _digest(secret))
    db.execute(own.values(state=session.model_dump(mode="json")))


def end(db: Connection, secret: str) -> None:
    db.execute(sessions.delete().where(sessions.c.digest == _digest(secret)))


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()


def first_use(db: Connection, issuer: str, token_id: str, expires: datetime) -> bool:
    digest = hashlib.sha256(ascii((issuer, token_id)).encode()).digest()
    return _USE.scalar(db, {"digest": digest, "expires": expires}) is not None


def forget_expired_tokens(db: Connection, now: datetime) -> None:
    db.execute(used_tokens.delete().where(used_tokens.c.expires < now))
