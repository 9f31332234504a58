"""What an audit command works on: a database, the keys at hand, and what was asked for."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from zoneinfo import ZoneInfo

from sqlalchemy import Connection, select
from sqlalchemy.exc import NoResultFound

from engine.clock import utc_now
from engine.errors import InputError
from sepsis_cds.audit import access, checkpoints
from sepsis_cds.audit.checkpoints import Checkpoint
from sepsis_cds.audit.cited import UNREADABLE
from sepsis_cds.audit.recommendation import records_of
from sepsis_cds.audit.selection import Selection, patients_by_mrn
from sepsis_cds.audit.trail import column
from sepsis_cds.dates import period
from sepsis_cds.demo.site import lasting_key_file
from sepsis_cds.settings import Settings
from sepsis_cds.store import patients
from sepsis_cds.store.columns import storable
from sepsis_cds.store.database import parse_url
from sepsis_cds.store.patients import PatientState


@dataclass(frozen=True)
class Source:
    url: str
    keys: dict[str, bytes]
    checkpoint_file: Path | None = None
    zone: ZoneInfo | None = None

    @property
    def name(self) -> str:
        """Without a password. The environment can name another database than the settings do."""
        return str(parse_url(self.url))

    @contextmanager
    def open(self) -> Iterator[Connection]:
        with access.examining(self.url) as db:
            try:
                yield db
            except InputError:
                raise
            except (*UNREADABLE, NoResultFound) as error:
                raise InputError(
                    f"the database holds something unreadable ({type(error).__name__}); "
                    "run `sepsis-cds audit verify` to find it"
                ) from None

    def zone_of(self, db: Connection) -> ZoneInfo:
        return self.zone or access.site_zone(db)

    def select(
        self,
        db: Connection,
        mrn: str | None = None,
        user: str | None = None,
        card: str | None = None,
        since: str | None = None,
        until: str | None = None,
        cards_only: bool = False,
    ) -> Selection:
        """From what was typed."""
        if any(typed is not None and not typed.strip() for typed in (mrn, user, card)):
            raise InputError("a patient, user or card is blank; give one, or leave the option out")
        dates = period(since, until, self.zone_of(db), utc_now())
        patient = _patient_named(db, mrn, self.name).key if mrn else None
        if card:
            if not (records := records_of(db, card)):
                raise InputError(f"no card in {self.name} has that id; `audit timeline` lists them")
            patient = patient or records[0].patient
        return Selection(patient, user, card, *dates, cards_only)

    def read_checkpoints(self, files: Sequence[Path]) -> list[Checkpoint]:
        """Those of the files named, or else of the configured one."""
        if not files and self.checkpoint_file:
            if not self.checkpoint_file.exists():
                raise InputError(
                    f"the checkpoint file {self.checkpoint_file} is missing; name a copy with "
                    "--checkpoints, or start it with `sepsis-cds audit checkpoint`"
                )
            files = [self.checkpoint_file]
        return [checkpoint for file in files for checkpoint in checkpoints.read(file)]


def source(settings: Settings | None, database: str | None, key_files: Sequence[Path]) -> Source:
    """A configured key that this user may not read is left out: only `verify` needs it."""
    keys = access.read_keys(key_files)
    if settings is None:
        assert database
        url = access.database_url(database)
        return Source(url, keys | _demo_key(url))
    audit = settings.audit
    keys |= access.read_keys(filter(_is_readable, (audit.key_file, *audit.old_key_files)))
    if database:
        # A backup is older than the live trail's checkpoints, and would fail them.
        return Source(access.database_url(database), keys, None, settings.ehr.zone)
    return Source(settings.database, keys, audit.checkpoint_file, settings.ehr.zone)


def _is_readable(path: Path) -> bool:
    try:
        path.open().close()
    except OSError:
        return False
    return True


def _demo_key(url: str) -> dict[str, bytes]:
    """Only for a trail that it began, so that it can never vouch for a site's records."""
    keys = access.read_keys(filter(_is_readable, [lasting_key_file()]))
    with access.examining(url) as db:
        first = db.scalar(select(column.key_id).order_by(column.seq).limit(1))
    return keys if first in keys else {}


def _patient_named(db: Connection, typed: str, database: str) -> PatientState:
    """By medical record number or, for a patient without one, by FHIR id."""
    typed = storable(typed).strip()
    found = patients_by_mrn(db, typed) or patients_by_mrn(db, typed.removeprefix("MRN "))
    if len(found) > 1:
        ids = " or ".join(f"Patient/{patient.id}" for patient in found)
        raise InputError(f"{len(found)} unmerged records have that number; give {ids} in its place")
    if found:
        return found[0]
    if patient := patients.find(db, typed.removeprefix("Patient/")):
        return patients.survivor(db, patient)
    raise InputError(
        f"no patient has that medical record number in {database}; check it, leading zeros "
        "included. A patient who was never on the census nor in a call has no records"
    )
