"""Lists the values that an Epic analyst must type in, since Epic never reads our discovery."""

from cds_hooks import trust
from cds_hooks.cards import OVERRIDE_SYSTEM
from cds_hooks.catalogue import Catalogue
from cds_hooks.config import Answer
from cds_hooks.context import Topic
from cds_hooks.prefetch import PREFETCH
from cds_hooks.requests import Hook
from sepsis_cds.config.settings import Settings
from sepsis_engine.text import templates

_TRIGGERS = {
    Hook.PATIENT_VIEW: "Open Patient Chart",
    Hook.ORDER_SELECT: "Enter Order",
    Hook.ORDER_SIGN: "Sign Orders",
}
_EFFECTS = {
    Answer.ACKNOWLEDGED: "stops the escalation",
    Answer.SUSPECTED_SEPSIS: "starts the bundle",
    Answer.RESUME: "ends a snooze",
    Answer.WITHDRAW_CONFIRMATION: "undoes a mistaken confirmation",
}


def setup_sheet(settings: Settings) -> str:
    """Renders the analyst's sheet as plain text, so that every value can be copied exactly."""
    return (
        templates(__package__)
        .get_template("setup_sheet.txt.jinja")
        .render(
            settings=settings,
            triggers=_TRIGGERS,
            prefetch=PREFETCH,
            longest_life=trust.LONGEST_LIFE_SECONDS,
            override_system=OVERRIDE_SYSTEM,
            overrides={answer: _effect(answer, settings) for answer in Answer},
            topics=list(Topic),
            orders=Catalogue.load(settings.alerts.orders_file).orderable,
        )
    )


def _effect(answer: Answer, settings: Settings) -> str:
    if not answer.snoozes:
        return _EFFECTS[answer]
    hours = getattr(settings.alerts.snooze_hours, answer)
    return f"snoozes for {hours:g} h" if hours else "snoozes for the rest of the stay"
