"""Each patient's present state, and the leases by which replicas share the work."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, get_args

from pydantic import BaseModel
from sqlalchemy import Column, Connection, Row, Text, Update, bindparam, func, select

from cds_hooks.episode import Episode
from fhir_adapter.care import Care
from fhir_adapter.hl7v2.whereabouts import AHEAD_OF_FHIR, Whereabouts
from fhir_adapter.patients import Encounter, Patient
from sepsis_cds.store.columns import Condition
from sepsis_cds.store.database import upsert
from sepsis_cds.store.leases import is_due
from sepsis_cds.store.schema import patients
from sepsis_engine import HOUR, from_seconds
from sepsis_engine.finding import RaisedWarning
from sepsis_engine.stays import age_on

UNREADABLE_FOR = 12 * HOUR
"""How long a result that could not be read is pointed out."""
URGENT = timedelta(days=3650)
"""Whoever is due to be scored this long ago waits for nobody else."""


class PatientState(NamedTuple):
    key: int
    id: str
    profile: Patient | None
    encounter: Encounter | None
    """The current admission."""
    care: Care
    merged_into: int | None
    census_has_encounter: bool
    """If not, only their own Encounter says where they are."""
    revision: int
    """Rises with each batch of new reading versions."""
    refused: frozenset[str]
    """Marks of the refusals already counted, since each poll meets them again."""
    poll_due: datetime | None
    """None once the patient has left."""
    poll_tried: datetime | None
    polled: datetime | None
    """When the last complete read of their Observations began."""
    poll_error: str | None
    sweep_due: datetime | None
    scored_through: datetime | None
    latest_assessment: int | None
    paged: Mapping[str, float]
    """When each warning that was paged was last seen, in seconds since the epoch."""
    last_warning: RaisedWarning | None
    unreadable: Mapping[str, float]
    """The time of each variable's newest result, in seconds, where that could not be read."""
    filed: bool | None
    """Whether the chart holds a score of ours that has not been closed."""
    swept: datetime | None
    """When the last complete read of their whole window began."""
    sweep_error: str | None
    context_until: datetime | None
    """Until then, each poll also reads their Encounter, orders and medications."""
    future_until: datetime | None
    """Until then, a value that is held is dated in the future."""
    missed_since: datetime | None
    """Hours after this one, up to `scored_through`, may still have to be filled in."""
    listed_on: str | None
    """Their unit when the census last named them. Empty if it was not known."""
    unlisted_since: datetime | None
    episode: Episode | None
    signed: Mapping[str, float]
    """When each order's code was seen being signed, in seconds, until the EHR confirms it."""
    reasons: Sequence[str]
    """Why the latest assessment needs attention, if it does."""
    whereabouts: Whereabouts | None
    heard: datetime | None
    """When the feed last brought a result of theirs."""
    vitals_heard: datetime | None
    """When it last brought a vital sign from the unit that they are on."""
    fed: datetime | None
    """When it last stood in for a poll."""
    poll_until: datetime | None
    """Until then it cannot, since it has failed to bring a result of theirs."""
    care_read: datetime | None

    def placed(self, found: Encounter | None, now: datetime) -> Encounter | None:
        """Their admission, now that FHIR has given this one."""
        found = found and found.placed_as(self.encounter)
        said = self.whereabouts
        return said.over(found, self.encounter, self.heard, now) if said else found

    @property
    def is_ahead_of_fhir(self) -> bool:
        return self.encounter is not None and self.encounter.where == AHEAD_OF_FHIR

    @property
    def last_read(self) -> datetime | None:
        """When all their results were last known to be held."""
        return max(self.polled, self.fed) if self.polled and self.fed else self.polled

    @property
    def is_omitted(self) -> bool:
        """The census has dropped them, though their own Encounter has since said that they stay."""
        since = self.unlisted_since
        return bool(since and self.encounter and self.polled and self.polled >= since)

    def needs_context(self, now: datetime) -> bool:
        return bool(self.unlisted_since or (self.context_until and self.context_until > now))

    def unreadable_at(self, now: datetime) -> dict[str, datetime]:
        times = {name: from_seconds(seconds) for name, seconds in self.unreadable.items()}
        return {name: time for name, time in times.items() if now - time < UNREADABLE_FOR}

    @property
    def unit(self) -> str | None:
        return self.encounter.unit if self.encounter else None

    @property
    def encounter_id(self) -> str | None:
        return self.encounter.id if self.encounter else None

    def age(self, now: datetime) -> float | None:
        if self.profile is None or self.profile.birth_date is None:
            return None
        admitted = self.encounter.start if self.encounter else None
        return age_on((admitted or now).date(), self.profile.birth_date)


def _parser(parse: Callable[[str], object], empty: object) -> Callable[[str | None], object]:
    """These columns seldom change, and a page reads them for every patient."""
    return lru_cache(maxsize=2**14)(lambda text: parse(text) if text else empty)


_SECONDS = _parser(lambda text: MappingProxyType(json.loads(text)), MappingProxyType({}))
_PARSERS = {
    "profile": _parser(Patient.model_validate_json, None),
    "encounter": _parser(Encounter.model_validate_json, None),
    "care": _parser(Care.model_validate_json, Care()),
    "refused": lambda text: frozenset(json.loads(text) if text else ()),
    "last_warning": _parser(RaisedWarning.model_validate_json, None),
    "unreadable": _SECONDS,
    "paged": _SECONDS,
    "signed": _SECONDS,
    "episode": _parser(Episode.model_validate_json, None),
    "whereabouts": _parser(Whereabouts.model_validate_json, None),
    "reasons": _parser(lambda text: tuple(json.loads(text)), ()),
}
_PARSED = [(PatientState._fields.index(name), parse) for name, parse in _PARSERS.items()]
_COLUMNS = [
    patients.c[name].cast(Text).label(f"{name}_text") if name in _PARSERS else patients.c[name]
    for name in PatientState._fields
]
_STATE = select(*_COLUMNS)
_BY_KEY = _STATE.where(patients.c.key == bindparam("key"))
_LOCKED = _BY_KEY.with_for_update(key_share=True)
_AMONG = patients.c.key.in_(bindparam("keys", expanding=True))
_BY_KEYS = _STATE.where(_AMONG).order_by(patients.c.key)
_ALL_LOCKED = _BY_KEYS.with_for_update(key_share=True)
_MERGED_INTO = select(patients.c.merged_into, patients.c.id).where(
    patients.c.merged_into.in_(bindparam("keys", expanding=True))
)
_BY_ID = _STATE.where(patients.c.id == bindparam("id"))
_CHANGE = patients.update().where(patients.c.key == bindparam("which"))

Changes = dict[int, dict[str, Any]]
"""New values of columns, by patient."""


def _put_off(due: Column[datetime], *which: Condition) -> Update:
    """Those due longest, but for any whom another transaction has locked."""
    longest_due = select(patients.c.key).where(*which).order_by(due).limit(bindparam("most"))
    # As a table of its own, or PostgreSQL might run it for each row and take more than asked.
    free = longest_due.with_for_update(skip_locked=True, key_share=True).cte("free")
    taken = patients.c.key.in_(select(free.prefix_with("MATERIALIZED", dialect="postgresql")))
    return patients.update().where(taken).values({due: bindparam("until")})


Work = Literal["poll", "sweep", "score", "backfill", "escalation", "bundle"]
_CLAIMS = {
    work: _put_off(due, is_due(due)).returning(*_COLUMNS)
    for work in get_args(Work)
    for due in [patients.c[f"{work}_due"]]
}
_score_due = patients.c.score_due
_SCORE_SOONER = _CHANGE.where(_score_due > bindparam("by")).values(score_due=bindparam("by"))
_RELEASE_SCORES = _put_off(_score_due, _AMONG, _score_due == bindparam("leased"))


def get(db: Connection, key: int) -> PatientState:
    return _state(db.execute(_BY_KEY, {"key": key}).one())


def get_all(db: Connection, keys: Collection[int]) -> list[PatientState]:
    return [_state(row) for row in db.execute(_BY_KEYS, {"keys": list(keys)})] if keys else []


def lock(db: Connection, key: int) -> PatientState:
    """Comes first in a transaction, before the audit chain's lock."""
    return _state(db.execute(_LOCKED, {"key": key}).one())


def lock_all(db: Connection, keys: Collection[int]) -> dict[int, PatientState]:
    """In order of key, so that two transactions cannot wait for each other."""
    return {row.key: _state(row) for row in db.execute(_ALL_LOCKED, {"keys": list(keys)})}


def find(db: Connection, patient_id: str) -> PatientState | None:
    row = db.execute(_BY_ID, {"id": patient_id}).one_or_none()
    return _state(row) if row else None


def survivor(db: Connection, patient: PatientState) -> PatientState:
    """The record that lives on after any merges."""
    while patient.merged_into is not None:
        patient = get(db, patient.merged_into)
    return patient


def former_ids(db: Connection, among: Collection[PatientState]) -> dict[int, set[str]]:
    """For each, the ids of records that were merged into it."""
    former = {p.key: set(p.profile.replaces if p.profile else ()) for p in among}
    for key, merged in db.execute(_MERGED_INTO, {"keys": list(former)}):
        former[key].add(merged)
    return former


def family(db: Connection, key: int) -> list[int]:
    """The keys of all the records that merges have made one patient, the survivor's first."""
    keys = [survivor(db, get(db, key)).key]
    for known in keys:
        keys += db.scalars(select(patients.c.key).where(patients.c.merged_into == known))
    return keys


def ids_of(db: Connection, keys: Collection[int]) -> list[str]:
    return list(db.scalars(select(patients.c.id).where(patients.c.key.in_(keys))))


def with_mrn(db: Connection, mrn: str) -> list[int]:
    same = func.lower(patients.c.mrn) == func.lower(mrn)
    return list(db.scalars(select(patients.c.key).where(same)))


def identities(db: Connection) -> Iterator[Row[int, str, str | None, str | None, str | None]]:
    """Each patient's key, id, record number, profile as JSON text, and survivor's id."""
    into, own = patients.alias(), patients.c
    named = select(own.key, own.id, own.mrn, own.profile.cast(Text), into.c.id)
    yield from db.execute(named.outerjoin_from(patients, into, into.c.key == own.merged_into))


def forget(db: Connection, keys: Collection[int]) -> None:
    db.execute(patients.delete().where(patients.c.key.in_(keys)))


def ensure(db: Connection, patient_id: str) -> int:
    key = select(patients.c.key).where(patients.c.id == patient_id)
    # Asked first, because PostgreSQL uses up a key even on an insert that does nothing.
    if db.scalar(key) is None:
        db.execute(upsert(db, patients).values(id=patient_id).on_conflict_do_nothing())
    return int(db.execute(key).scalar_one())


def tracked(db: Connection) -> list[PatientState]:
    rows = db.execute(_STATE.where(patients.c.poll_due.is_not(None)).order_by(patients.c.key))
    return [_state(row) for row in rows.all()]


def change(db: Connection, key: int, **values: Any) -> None:
    db.execute(_CHANGE, _plain(values) | {"which": key})


def change_all(db: Connection, changes: Changes) -> None:
    """The patients must be locked."""
    alike = defaultdict(list)
    for key, values in changes.items():
        if values:
            alike[frozenset(values)].append(_plain(values) | {"which": key})
    for rows in alike.values():
        db.execute(_CHANGE, rows)


def score_all_by(db: Connection, moment: datetime) -> None:
    db.execute(patients.update().where(_score_due > moment), {"score_due": moment})


def score_by(db: Connection, moments: Mapping[int, datetime]) -> None:
    """Whoever is due sooner keeps their place."""
    if moments:
        db.execute(_SCORE_SOONER, [{"which": key, "by": at} for key, at in moments.items()])


def read_context_by(db: Connection, key: int, moment: datetime) -> None:
    """Brings their poll forward, and has it read their Encounter, orders and medications."""
    db.execute(_CHANGE.where(patients.c.poll_due > moment), {"which": key, "poll_due": moment})
    change(db, key, context_until=moment + HOUR)


def claim(db: Connection, work: Work, leased: dict[str, datetime], most: int) -> list[PatientState]:
    """Putting off the due time is the lease: what a dead replica held simply falls due again."""
    return [_state(row) for row in db.execute(_CLAIMS[work], leased | {"most": most})]


def release_scores(db: Connection, keys: list[int], leased: datetime, until: datetime) -> None:
    """Whoever a poll has made due meanwhile stays due, and whoever is locked keeps the lease."""
    db.execute(_RELEASE_SCORES, {"keys": keys, "leased": leased, "until": until, "most": len(keys)})


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value.model_dump(mode="json") if isinstance(value, BaseModel) else value
        for name, value in values.items()
    }


def _state(row: Row[Any]) -> PatientState:
    values = list(row)
    for place, parse in _PARSED:
        values[place] = parse(values[place])
    return PatientState._make(values)
