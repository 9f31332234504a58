"""Links cards to the orders that a clinician then went to sign.

Signing orders within an hour after a card counts as a response to it, just as its buttons do.
"""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from functools import cache

from sqlalchemy import Connection

from cds_hooks.catalogue import Catalogue
from cds_hooks.requests import Hook
from fhir_adapter.codes import code_key
from sepsis_cds.store.audit_records import about, between, containing
from sepsis_cds.trail import Event, Sealed, records
from sepsis_cds.trail.events import HookAnswered
from sepsis_engine import HOUR

WITHIN = HOUR
Signing = Sealed[HookAnswered]

_shipped = cache(Catalogue.load)


def read(db: Connection, keys: Collection[int], since: datetime, until: datetime) -> list[Signing]:
    """Returns these patients' order-sign calls that could follow a card shown in this period."""
    signing = containing(f'"hook":"{Hook.ORDER_SIGN}"')
    return among(
        records.read_kind(HookAnswered, db, about(keys), signing, *between(since, until + WITHIN))
    )


def among(sealed: Iterable[Sealed[Event]]) -> list[Signing]:
    return [call for call in records.only(HookAnswered, sealed) if names(call.event)]


def following(signings: Sequence[Signing], user_id: str | None, shown: datetime) -> list[Signing]:
    return [s for s in signings if s.user_id == user_id and shown <= s.at <= shown + WITHIN]


def names_following(signings: Sequence[Signing], user_id: str | None, shown: datetime) -> list[str]:
    return list(
        dict.fromkeys(n for s in following(signings, user_id, shown) for n in names(s.event))
    )


def names(call: HookAnswered) -> list[str]:
    """Returns the names of the orders in an order-sign call.

    An order that came with only a code gets its name from the shipped catalogue, if it is listed
    there.
    """
    named: list[str] = []
    for name in (call.signing or call.drafted) if call.hook == Hook.ORDER_SIGN else ():
        keys = sorted(order_keys([name], _shipped()))
        named += [_shipped().orders[key].label for key in keys] or [name]
    return list(dict.fromkeys(named))


def order_keys(codes: Iterable[str], catalogue: Catalogue) -> set[str]:
    return catalogue.members([code_key(*code.split("|", 1)) for code in codes if "|" in code])[0]
