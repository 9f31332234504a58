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
            overrides={
                reason: getattr(settings.alerts.snooze_hours, reason, None) for reason in Answer
            },
            topics=list(Topic),
            orders=Catalogue.load(settings.alerts.orders_file).orderable,
        )
    )
