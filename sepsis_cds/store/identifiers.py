"""Which patient each of the feed's identifiers, written `system|value`, belongs to."""

from collections import Counter
from collections.abc import Collection
from datetime import datetime

from sqlalchemy import Connection, bindparam, select

from sepsis_cds.store import patients
from sepsis_cds.store.facts import PatientState
from sepsis_cds.store.schema import identifiers
from sepsis_cds.store.schema import patients as records
from sepsis_cds.store.statements import upsert

_c = identifiers.c
_FOUND = (
    select(_c.identifier, records.c.key)
    .join_from(identifiers, records, records.c.id == _c.patient_id)
    .where(_c.identifier.in_(bindparam("wanted", expanding=True)))
)
_NUMBERED = select(records.c.mrn, records.c.key).where(
    records.c.mrn.in_(bindparam("wanted", expanding=True))
)


def owners(
    db: Connection, wanted: Collection[str], mrn_system: str | None
) -> dict[str, PatientState]:
    """Returns the patient that each of the wanted identifiers belongs to, where that is known.

    A record number that the EHR has given for just one patient is matched directly. Any other
    identifier is known only if an earlier search of the EHR found it.
    """
    prefix = f"{mrn_system}|"
    numbers = [each.removeprefix(prefix) for each in wanted if each.startswith(prefix)]
    numbered = db.execute(_NUMBERED, {"wanted": numbers}).all() if numbers else []
    holders = Counter(mrn for mrn, _ in numbered)
    keys = {prefix + mrn: key for mrn, key in numbered if holders[mrn] == 1}
    if others := [each for each in wanted if each not in keys]:
        keys |= dict(db.execute(_FOUND, {"wanted": others}).all())
    found = {patient.key: patient for patient in patients.get_all(db, set(keys.values()))}
    return {identifier: found[key] for identifier, key in keys.items() if key in found}


def remember(db: Connection, identifier: str, patient_id: str, now: datetime) -> None:
    said = {"patient_id": patient_id, "found": now}
    new = upsert(db, identifiers).values(identifier=identifier, **said)
    db.execute(new.on_conflict_do_update(index_elements=["identifier"], set_=said))


def forget(db: Connection, identifier: str) -> None:
    db.execute(identifiers.delete().where(_c.identifier == identifier))


def expire(db: Connection, before: datetime) -> None:
    watched = select(records.c.id).where(patients.IS_WATCHED)
    db.execute(identifiers.delete().where(_c.found < before, _c.patient_id.not_in(watched)))
