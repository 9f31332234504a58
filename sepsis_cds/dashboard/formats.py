"""How pages write times, spans and card text."""

from datetime import date, datetime, timedelta, tzinfo

from markdown_it import MarkdownIt
from markupsafe import Markup

from fhir_adapter.patients import Patient

# Cards need no more than this, so no HTML, link or image can come out of one.
_MARKDOWN = MarkdownIt("zero").enable(["emphasis", "escape", "list"])


def card_text(markdown: str) -> Markup:
    return Markup(_MARKDOWN.render(markdown))


def stamp(moment: datetime, zone: tzinfo) -> str:
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M:%S}"


def span(length: timedelta) -> str:
    minutes = max(int(length.total_seconds() // 60), 0)
    if minutes < 120:
        return f"{minutes} min"
    return f"{minutes // 60} h" if minutes < 72 * 60 else f"{minutes // (24 * 60)} days"


def ago(moment: datetime, now: datetime) -> str:
    return "just now" if now - moment < timedelta(minutes=1) else f"{span(now - moment)} ago"


def age_and_sex(profile: Patient | None, today: date) -> str:
    """The age today. The model uses the age at admission."""
    born, age = profile.birth_date if profile else None, "Age unknown"
    if born:
        years = today.year - born.year - ((today.month, today.day) < (born.month, born.day))
        age = f"{years} y" if years > 0 else "Under 1 y"
    return f"{age}, {profile.sex}" if profile and profile.sex else age
