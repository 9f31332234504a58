"""How many values were refused each day, and why. No patient is named here."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from sqlalchemy import Connection, func, select

from fhir_adapter.results import Refusal
from sepsis_cds.store.schema import refusal_counts
from sepsis_cds.store.statements import Statement, Upsert

_LONGEST_KEY = 200


def _adding(new: Upsert) -> Upsert:
    more = {"count": refusal_counts.c["count"] + new.excluded["count"]}
    return new.on_conflict_do_update(index_elements=refusal_counts.primary_key, set_=more)


_ADD = Statement.upsert(refusal_counts, _adding)


def count(db: Connection, refusals: Iterable[Refusal], now: datetime) -> None:
    day = now.replace(hour=0, minute=0, second=0, microsecond=0)
    keyed = [((r.reason, r.code[:_LONGEST_KEY], r.unit[:_LONGEST_KEY]), r) for r in refusals]
    example = dict(keyed)
    # The rows are sorted, so that two transactions cannot wait for each other's rows.
    rows = [
        dict(zip(("reason", "code", "unit"), key, strict=True), day=day, count=times)
        | {"variable": example[key].variable, "display": example[key].display}
        for key, times in sorted(Counter(key for key, _ in keyed).items())
    ]
    _ADD.run(db, *rows)


def since(db: Connection, day: datetime) -> list[tuple[Refusal, int]]:
    """Returns each kind of refusal with its count from that day on, the most frequent first."""
    c = refusal_counts.c
    total = func.sum(c["count"])
    rows = db.execute(
        select(c.reason, func.max(c.variable), c.code, func.max(c.display), c.unit, total)
        .where(c.day >= day)
        .group_by(c.reason, c.code, c.unit)
        .order_by(total.desc(), c.code)
    )
    return [(Refusal(reason, "", *rest), times) for reason, *rest, times in rows]
