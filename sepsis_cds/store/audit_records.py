"""The rows of the audit trail, and conditions that pick among them."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    Row,
    bindparam,
    exists,
    func,
    or_,
    select,
    type_coerce,
)

from sepsis_cds.store.columns import Condition
from sepsis_cds.store.schema import audit_head, audit_records
from sepsis_cds.store.statements import Statement

PAGE = 1000
STUB = "stub"
"""The kind of a pruned record whose seal is kept, because the next record's seal covers it."""

_column = audit_records.c
_AT: Column[datetime] = _column.at
_KEY_ID: Column[str] = _column.key_id
_OF_HEAD = select(audit_head.c.seq, audit_head.c.mac)
_HEAD, _LOCK_HEAD = Statement(_OF_HEAD), Statement(_OF_HEAD.with_for_update())
_CHANGE_HEAD = Statement(audit_head.update())
_ADD = Statement(audit_records.insert())
_NEW = {c.name: bindparam(f"new_{c.name}", type_=c.type) for c in _column}
_MOVED = (
    audit_head.update()
    .where(audit_head.c.seq == _NEW["seq"] - 1, audit_head.c.mac == bindparam("last_mac"))
    .values(seq=_NEW["seq"], mac=bindparam("head_mac"))
    .returning(audit_head.c.seq)
    .cte("moved")
)
_ADD_IF_NEXT = Statement(
    audit_records.insert()
    .from_select(list(_NEW), select(*_NEW.values()).select_from(_MOVED))
    .returning(_column.seq)
)

ABOUT_NO_PATIENT = _column.patient.is_(None)
WITH_A_CARD: Condition = _column.card.is_not(None)


class Head(NamedTuple):
    """The last record's number and seal."""

    seq: int
    mac: bytes


def of_kind(*kinds: str) -> Condition:
    return _column.kind.in_(kinds)


def about(patients: Collection[int | None]) -> Condition:
    return _column.patient.in_(patients)


def by_user(*user_ids: str) -> Condition:
    return _column.user_id.in_(user_ids)


def of_card(uuid: str) -> Condition:
    return _column.card == uuid


def containing(text: str) -> Condition:
    return _column.body.contains(text, autoescape=True)


def listing_any(patients: Collection[int]) -> Condition:
    """Returns a condition that picks records whose body may list one of these patients' keys.

    It is a first filter for views of lists. It matches on text, so it also lets through some
    records that name none of the patients.
    """
    around = [(before, behind) for before in "[," for behind in ",]"]
    return or_(*(containing(f"{a}{key}{b}") for key in patients for a, b in around))


def after(seq: int) -> Condition:
    return _column.seq > seq


def between(since: datetime | None, until: datetime | None) -> list[Condition]:
    """Returns the conditions that pick the records of a period.

    `since` is included and `until` is not, here and throughout this module.
    """
    return [*([_column.at >= since] if since else []), *([_column.at < until] if until else [])]


def head(db: Connection, *, lock: bool = False) -> Head | None:
    """Reads the head. With `lock`, every other writer waits from here until the commit."""
    return next(map(Head._make, (_LOCK_HEAD if lock else _HEAD).rows(db, {})), None)


def add(db: Connection, rows: Sequence[dict[str, Any]], head_mac: bytes) -> None:
    _ADD.run(db, *rows)
    _CHANGE_HEAD.run(db, {"seq": rows[-1]["seq"], "mac": head_mac})


def add_if_next(db: Connection, last: Head, row: dict[str, Any], head_mac: bytes) -> bool:
    """Appends a record if the head is still `last`, and returns whether it was appended.

    It takes a single statement, which only PostgreSQL can run.
    """
    values = {f"new_{name}": value for name, value in row.items()}
    return bool(_ADD_IF_NEXT.scalar(db, values | {"last_mac": last.mac, "head_mac": head_mac}))


def swap_config(db: Connection, key: int) -> int | None:
    """Notes the config now in use, and returns the one before."""
    before: int | None = db.scalar(select(audit_head.c.config).with_for_update())
    _CHANGE_HEAD.run(db, {"config": key})
    return before


def rows(
    db: Connection, *conditions: Condition, raw_times: bool = False
) -> Iterator[Row[*tuple[Any, ...]]]:
    """Yields the records that meet the conditions, in order, fetching a page at a time.

    With `raw_times` the times stay integers, so that one spoilt row cannot hide its whole page.
    """
    columns = (type_coerce(c, BigInteger) if raw_times and c is _column.at else c for c in _column)
    query = first = select(*columns).where(*conditions).order_by(_column.seq).limit(PAGE)
    while page := db.execute(query).all():
        yield from page
        query = first.where(after(page[-1].seq))


def last(db: Connection, *conditions: Condition) -> Row[*tuple[Any, ...]] | None:
    newest_first = select(audit_records).where(*conditions).order_by(_column.seq.desc())
    return db.execute(newest_first.limit(1)).one_or_none()


def first_key_id(db: Connection) -> str | None:
    return db.scalar(select(_KEY_ID).order_by(_column.seq).limit(1))


def seal_before(db: Connection, seq: int) -> bytes:
    return db.scalar(select(_column.mac).where(_column.seq == seq - 1)) or b""


def count(db: Connection) -> int:
    return db.execute(select(func.count()).select_from(audit_records)).scalar_one()


def start(db: Connection, *conditions: Condition) -> datetime | None:
    return db.scalar(select(func.min(_AT)).where(*conditions))


def patients_between(
    db: Connection, since: datetime | None, until: datetime | None, *conditions: Condition
) -> set[int]:
    """Returns the patients whose matching records, from first to last, overlap the period."""
    each = select(_column.patient).where(_column.patient.is_not(None), *conditions)
    bounds = [
        *([func.max(_AT) >= since] if since else []),
        *([func.min(_AT) < until] if until else []),
    ]
    return set(db.scalars(each.group_by(_column.patient).having(*bounds)))


def users(db: Connection, *conditions: Condition) -> list[str]:
    named = select(_column.user_id).distinct().where(_column.user_id.is_not(None), *conditions)
    return sorted(db.scalars(named))


def end(db: Connection) -> datetime:
    """Returns the time of the trail's last record, leaving out views by users.

    Examining a backup adds such a view, which must not make its patients seem unwatched until then.
    """
    own = select(_AT).where(_column.user_id.is_(None) | ~of_kind("view"))
    return db.execute(own.order_by(_column.at.desc()).limit(1)).scalar_one()


def last_by_the_service(db: Connection) -> datetime:
    """Returns the time of the last record that was not made by a command-line user.

    Unlike in `end`, a view in the app counts, since only a running service can record one.
    """
    own = select(_AT).where(_column.user_id.is_(None) | ~_column.user_id.startswith("login:"))
    return db.execute(own.order_by(_column.at.desc()).limit(1)).scalar_one()


def blank(db: Connection, seqs: Collection[int], through: int) -> None:
    """Makes stubs of these records, and deletes each older stub that no record follows."""
    stub = {"kind": STUB, "patient": None, "user_id": None, "card": None, "body": ""}
    for seq in seqs:
        db.execute(audit_records.update().where(_column.seq == seq), stub)
    following = audit_records.alias()
    needed = exists().where(following.c.seq == _column.seq + 1, following.c.kind != STUB)
    stubs = ABOUT_NO_PATIENT & of_kind(STUB) & (_column.seq < through)
    db.execute(audit_records.delete().where(stubs, ~needed))
