"""Opens the database and keys that an audit command works on, and interprets its filters."""

import getpass
import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError, NoResultFound

from sepsis_cds.audit import checkpoints
from sepsis_cds.audit.checkpoints import Checkpoint
from sepsis_cds.audit.recommendation import records_of
from sepsis_cds.audit.selection import Selection, patients_by_mrn
from sepsis_cds.config.secret_files import demo_key_file
from sepsis_cds.config.settings import Settings, parse_url, typed_database_url
from sepsis_cds.dates import period
from sepsis_cds.store import Database, PatientState, audit_records, patients
from sepsis_cds.store.columns import UNREADABLE, storable
from sepsis_cds.store.read_only import examining, is_writable, sqlite_file
from sepsis_cds.trail import Chain, Entry
from sepsis_cds.trail.chain import read_keys
from sepsis_cds.trail.events import DataViewed
from sepsis_cds.trail.records import site_zone
from sepsis_engine import InputError, utc_now


@dataclass(frozen=True)
class AuditSource:
    url: str
    keys: dict[str, bytes]
    checkpoint_file: Path | None = None
    zone: ZoneInfo | None = None
    is_copy: bool = False
    """Whether the database is a read-only copy, in which case views of it are not recorded."""

    @property
    def name(self) -> str:
        """Returns the database's URL, without its password, for use in messages.

        Messages name the database because the environment can override the one in the settings.
        """
        return str(parse_url(self.url))

    @contextmanager
    def open(self) -> Iterator[Connection]:
        with examining(self.url) as db:
            try:
                yield db
            except InputError:
                raise
            except UNREADABLE as error:
                raise InputError(
                    f"the database holds something unreadable ({type(error).__name__}); "
                    "run `sepsis-cds audit verify` to find it"
                ) from None

    def zone_of(self, db: Connection) -> ZoneInfo:
        return self.zone or site_zone(db)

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
        """Turns the filters that a user typed into a `Selection`, or raises `InputError`."""
        if any(typed is not None and not typed.strip() for typed in (mrn, user, card)):
            raise InputError("a patient, user or card is blank; give one, or leave the option out")
        dates = period(since, until, self.zone_of(db), utc_now())
        patient = _patient_named(db, mrn, self.name).key if mrn else None
        if card:
            if not (found := records_of(db, card)):
                raise InputError(f"no card in {self.name} has that id; `audit timeline` lists them")
            patient = patient or found[0].patient
        return Selection(patient, user, card, *dates, cards_only)

    def record_view(self, view: DataViewed, patient: int | None, now: datetime) -> str | None:
        """Records in the trail that data was viewed.

        Returns None, or the reason why that failed.
        """
        with examining(self.url) as db:
            last = audit_records.last(db)
        if last is None or last.key_id not in self.keys:
            return "the key that seals the trail was not given"
        file = sqlite_file(self.url)
        if file and not is_writable(file):
            return "the database is read-only"
        entry = Entry(view, patient, f"login:{_login()}")
        try:
            database = Database(f"sqlite:///{file}" if file else self.url)
            with closing(database), database.writing() as db:
                Chain(self.keys[last.key_id]).append(db, now, [entry])
        except DBAPIError as error:
            return f"the database refused it ({str(error.orig).splitlines()[0]})"
        except (NoResultFound, TypeError):
            return "the trail's head is damaged; run `sepsis-cds audit verify`"
        return None

    def read_checkpoints(self, files: Sequence[Path]) -> list[Checkpoint]:
        """Reads the checkpoints in the given files or, if none is given, in the configured file."""
        if not files and self.checkpoint_file:
            if not self.checkpoint_file.exists():
                raise InputError(
                    f"the checkpoint file {self.checkpoint_file} is missing; name a copy with "
                    "--checkpoints, or start it with `sepsis-cds audit checkpoint`"
                )
            files = [self.checkpoint_file]
        return [checkpoint for file in files for checkpoint in checkpoints.read(file)]


def source(
    settings: Settings | None, database: str | None, key_files: Sequence[Path]
) -> AuditSource:
    """Builds an audit command's source from the settings and from the options that were given.

    A configured key that this user cannot read is left out, since not every command needs it.
    """
    keys = read_keys(key_files)
    if settings is None:
        assert database
        url = typed_database_url(database)
        return AuditSource(url, keys | _demo_key(url))
    audit = settings.audit
    keys |= read_keys(filter(_is_readable, (audit.key_file, *audit.old_key_files)))
    if database:
        # A backup is older than the live trail's checkpoints, and would fail them.
        return AuditSource(typed_database_url(database), keys, None, settings.ehr.zone)
    return AuditSource(settings.database, keys, audit.checkpoint_file, settings.ehr.zone)


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return str(os.getuid())  # A container's user often has no name.


def _is_readable(path: Path) -> bool:
    try:
        path.open().close()
    except OSError:
        return False
    return True


def _demo_key(url: str) -> dict[str, bytes]:
    """Returns the demo's key if it sealed this trail's first record, and otherwise no key.

    This condition stops the demo's key from ever vouching for a real site's records.
    """
    keys = read_keys(filter(_is_readable, [demo_key_file()]))
    with examining(url) as db:
        first = audit_records.first_key_id(db)
    return keys if first in keys else {}


def _patient_named(db: Connection, typed: str, database: str) -> PatientState:
    """Finds one patient by medical record number or else by FHIR id, or raises `InputError`."""
    typed = storable(typed).strip()
    found = patients_by_mrn(db, typed)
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
