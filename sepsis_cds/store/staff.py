"""The names of those who call, sign in or answer a page."""

from collections.abc import Collection
from datetime import datetime

from sqlalchemy import Connection, bindparam, select

from sepsis_cds.store.leases import is_due
from sepsis_cds.store.schema import staff
from sepsis_cds.store.statements import Statement, upsert

_NAMED = select(staff.c.user_id, staff.c.name).where(staff.c.name.is_not(None))
_AMONG = _NAMED.where(staff.c.user_id.in_(bindparam("users", expanding=True)))
_LONGEST_DUE = select(staff.c.user_id).where(is_due(staff.c.due)).order_by(staff.c.due).limit(1)
_FREE = _LONGEST_DUE.with_for_update(skip_locked=True).correlate(None).scalar_subquery()
_CLAIM = Statement(
    staff.update()
    .where(staff.c.user_id == _FREE)
    .values(due=bindparam("until"))
    .returning(staff.c.user_id)
)
_REMEMBER = Statement.upsert(staff, lambda new: new.on_conflict_do_nothing())
_CHANGE = staff.update().where(staff.c.user_id == bindparam("which"))


def names(db: Connection, users: Collection[str]) -> dict[str, str]:
    """Returns the names of these users by their id, leaving out any whose name is not known."""
    return dict(db.execute(_AMONG, {"users": list(users)}).all()) if users else {}


def all_names(db: Connection) -> dict[str, str]:
    return dict(db.execute(_NAMED).all())


def everyone(db: Connection) -> list[str]:
    return list(db.scalars(select(staff.c.user_id)))


def remember_user(db: Connection, user_id: str, now: datetime) -> None:
    """Adds a user who has not been seen before, so that their name will be looked up in the EHR."""
    _REMEMBER.run(db, {"user_id": user_id, "due": now})


def claim(db: Connection, leased: dict[str, datetime]) -> str | None:
    user_id: str | None = _CLAIM.scalar(db, leased)
    return user_id


def give_up(db: Connection, user_id: str) -> None:
    db.execute(_CHANGE, {"which": user_id, "due": None})


def set_name(db: Connection, user_id: str, name: str) -> bool:
    """Stores a user's name, and returns whether that changed what was stored."""
    known = {"name": name, "due": None}
    new = upsert(db, staff).values(user_id=user_id, **known)
    differs = staff.c.name.is_distinct_from(name)
    changing = new.on_conflict_do_update(index_elements=["user_id"], set_=known, where=differs)
    return db.scalar(changing.returning(staff.c.user_id)) is not None
