"""Checks what `serve` needs besides the EHR: settings, files, database, TLS, trust and paging.

Without these checks, a mistake would show only as a lack of cards or pages.
"""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from uuid import uuid4

from pydantic import BaseModel
from sqlalchemy.exc import DBAPIError

from cds_hooks.keys import keys_of
from fhir_adapter.http import async_http_client, http_client
from sepsis_cds.config.clinical import load_site, load_unit_models
from sepsis_cds.config.secret_files import read_secret
from sepsis_cds.config.settings import Settings, parse_url
from sepsis_cds.onboarding.certificate import certificate_step
from sepsis_cds.onboarding.starter import BLANK
from sepsis_cds.onboarding.steps import CheckStep, StepResult
from sepsis_cds.paging import Pager
from sepsis_cds.store import Database
from sepsis_engine import InputError, utc_now
from sepsis_engine.model import Model

# The service creates the checkpoint file itself, and can run without its old keys.
_MAY_BE_ABSENT = ("audit.checkpoint_file", "audit.old_key_files")
_TEST_PAGE = "Test of sepsis paging. No patient is concerned."


def blanks(settings: BaseModel) -> list[str]:
    """Returns the names of the settings that still hold the placeholder that `init` wrote."""
    found = (name for name, value in _values(settings.model_dump()) if BLANK in str(value))
    return list(dict.fromkeys(found))


def require_files(settings: Settings) -> None:
    for name, value in _values(settings.model_dump()):
        if isinstance(value, Path) and name not in _MAY_BE_ABSENT and not value.exists():
            raise InputError(f"{name} names {value}, which does not exist")


def readiness(settings: Settings) -> Iterator[CheckStep]:
    """Yields the result of checking the settings, files, database, TLS and trusted callers.

    Placeholders and missing trust are only warnings, since `try` on a sandbox works despite them.
    """
    if names := blanks(settings):
        finding = f"Still {BLANK}: {', '.join(names)}."
        yield CheckStep(
            "Settings", StepResult.WARNING, finding, "Fill them in, or `serve` will not start."
        )
    yield _files(settings)
    yield _database(settings.database)
    if settings.server.tls_certificate_file or settings.server.tls_key_file:
        yield certificate_step(settings.server, settings.public_url, utc_now())
    yield from _trust(settings)


def page_step(settings: Settings) -> CheckStep:
    """Sends each paging destination a test page that names no patient, and reports the result."""
    if settings.paging is None:
        return CheckStep("Paging", StepResult.FAILED, "It is not set up.", "Add [paging].")
    now, pager = utc_now(), Pager(settings.paging.secret_file, settings.destinations.values())
    page = dict.fromkeys(
        ("note", "status", "tier", "risk", "question", "patient", "mrn", "encounter", "unit", "bed")
    )
    page |= {"assessed": now.isoformat(), "warnings": [_TEST_PAGE], "test": True}
    connect = partial(async_http_client, settings.ehr)
    for name, destination in settings.destinations.items():
        if error := pager.send(connect, destination, page | {"id": str(uuid4())}, now):
            remedy = f"Check {name}.url, and that the receiver has the same secret."
            return CheckStep(
                "Paging", StepResult.FAILED, f"The test page failed ({error}).", remedy
            )
    return CheckStep(
        "Paging",
        StepResult.OK,
        "A test page was accepted at each destination. Ask whether they arrived.",
    )


def _values(part: object, name: str = "") -> Iterator[tuple[str, object]]:
    if isinstance(part, dict):
        for key, value in part.items():
            yield from _values(value, f"{name}.{key}".lstrip("."))
    elif isinstance(part, tuple):
        for value in part:
            yield from _values(value, name)
    else:
        yield name, part


def _files(settings: Settings) -> CheckStep:
    try:
        require_files(settings)
        read_secret(settings.audit.key_file)
        if settings.paging:
            Pager(settings.paging.secret_file, settings.destinations.values())
        model = Model.load(settings.model)
        load_site(settings, model.manifest)
        load_unit_models(settings, model.manifest)
    except (InputError, OSError) as error:
        return CheckStep("Files", StepResult.FAILED, f"{error}.", "Mend the file, or the setting.")
    finding = f"Keys, tables and model {model.manifest.content_hash[:12]}."
    if model.manifest.emergency is None:
        finding += " The model has no emergency risk, so emergency patients get the 4-hour one."
        remedy = "Calibrate the shipped model again, or add one with `sepsis-cds train --from`."
        return CheckStep("Files", StepResult.WARNING, finding, remedy)
    return CheckStep("Files", StepResult.OK, finding)


def _database(text: str) -> CheckStep:
    """Checks that the database can be reached, without creating or migrating anything."""
    url = parse_url(text)
    remedy = "Check database, SEPSIS_CDS_DATABASE and SEPSIS_CDS_DATABASE_PASSWORD_FILE."
    if url.get_backend_name() == "sqlite":
        if Path(url.database or "").parent.is_dir():
            return CheckStep("Database", StepResult.OK, f"{url}")
        return CheckStep(
            "Database", StepResult.FAILED, f"The folder of {url} does not exist.", remedy
        )
    try:
        with closing(Database(text)) as database, database.reading() as db:
            db.exec_driver_sql("SELECT 1")
    except DBAPIError as error:
        return CheckStep(
            "Database", StepResult.FAILED, f"{url}: {str(error.orig).splitlines()[0]}", remedy
        )
    except InputError as error:
        return CheckStep("Database", StepResult.FAILED, f"{error}.")
    return CheckStep("Database", StepResult.OK, f"{url}")


def _trust(settings: Settings) -> Iterator[CheckStep]:
    remedy = "Every hook call would be refused. Check [[trust.issuers]]."
    if not settings.trust.issuers:
        yield CheckStep("Trust", StepResult.WARNING, "No caller is trusted.", remedy)
    with http_client(settings.ehr) as http:
        for issuer in settings.trust.issuers:
            if BLANK in (issuer.jwks_url or ""):
                continue
            if count := keys_of(issuer, http, utc_now).count():
                yield CheckStep("Trust", StepResult.OK, f"Keys of {issuer.iss}: {count}.")
            else:
                source = issuer.jwks_url or issuer.jwks_file
                yield CheckStep(
                    "Trust", StepResult.WARNING, f"No key could be read from {source}.", remedy
                )
