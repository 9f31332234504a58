"""The addresses by which an EHR reaches the app."""

from collections.abc import Mapping

from sepsis_cds.settings import Settings

PREFIX = "/app"


def launch_url(settings: Settings) -> str:
    return f"{settings.public_url}{PREFIX}/launch"


def redirect_url(settings: Settings) -> str:
    return f"{settings.public_url}{PREFIX}/callback"


def card_link(settings: Settings, patient_id: str) -> Mapping[str, str] | None:
    """The EHR hands `appContext` back with the token, so a launch into another chart is seen."""
    if settings.app is None:
        return None
    return {
        "label": "Risk curve and what-if",
        "url": launch_url(settings),
        "type": "smart",
        "appContext": f"Patient/{patient_id}",
    }
