"""`sepsis-cds try`."""

import logging
from datetime import UTC, datetime, tzinfo
from typing import TYPE_CHECKING, Annotated

import typer
from rich.markdown import Markdown
from rich.panel import Panel
from rich.text import Text

from sepsis_cds.cli.options import DEFAULT_CONFIG, Config
from sepsis_cds.cli.terminal import err, out
from sepsis_engine import InputError

if TYPE_CHECKING:
    from sepsis_cds.onboarding.trial import AsOf


def try_(
    patient: Annotated[str | None, typer.Option(help="The patient's FHIR id.")] = None,
    mrn: Annotated[str | None, typer.Option(help="Or their medical record number.")] = None,
    as_of: Annotated[
        str | None, typer.Option(help="`latest` for the last vital signs, or an ISO 8601 time.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print the hook's reply.")] = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Show one patient's card, or why there is none. Nothing is stored or sent."""
    from cds_hooks import wording
    from fhir_adapter.ehr import Ehr, EhrError
    from sepsis_cds import logs
    from sepsis_cds.config.clinical import load_site
    from sepsis_cds.config.settings import load_settings
    from sepsis_cds.onboarding.trial import try_patient
    from sepsis_engine.model import Model

    if bool(patient) == bool(mrn):
        raise InputError("name the patient with either --patient ID or --mrn NUMBER")
    # The error says what failed; a log line for each retry would only bury it.
    logs.configure(logging.ERROR)
    settings = load_settings(config)
    moment = _moment(as_of, settings.ehr.zone)
    model = Model.load(settings.model)
    site = load_site(settings, model.manifest)
    try:
        with Ehr(settings.ehr, units=settings.named_units) as ehr:
            patient = patient or ehr.patient_known_as(ehr.config.mrn_system, (mrn or "").strip())
            context, site, decision = try_patient(settings, ehr, model, site, patient, moment)
    except EhrError as error:
        raise InputError(f"{error}. {error.remedy}") from None

    card = decision.card
    if json:
        out.print_json(data={"cards": [card.json] if card else []})
    elif card:
        out.print(Text(card.json["summary"], style="bold"))
        out.print(Panel(Markdown(card.json["detail"]), title=card.json["indicator"]))
    else:
        out.print(Panel(Markdown(wording.detail(None, context, site))))
    if card is None:
        (err if json else out).print(f"No card: {decision.rule.explanation}.")
    if context.finding.risk is None and as_of is None:
        err.print("For a sandbox patient, whose data is old, add --as-of latest.")


def _moment(text: str | None, zone: tzinfo) -> "AsOf":
    from fhir_adapter.datatypes import instant

    if text is None:
        return None
    if text.lower() == "latest":
        return "latest"
    moment = instant(text, zone)
    if moment is None or moment > datetime.now(UTC):
        raise InputError("--as-of must be `latest`, or a past time such as 2024-05-01T14:30")
    return moment
