"""This module writes a model card, with the source attributes of 45 CFR 170.315(b)(11)."""

from collections.abc import Iterable

from pydantic import BaseModel

from sepsis_engine.evaluation.comparison import StayChange
from sepsis_engine.evaluation.report import number, percent
from sepsis_engine.hours import EARLY_HOURS
from sepsis_engine.manifest import YOUNG_AGE, DataRole, DataSet, Manifest, VariableRole
from sepsis_engine.model import Model
from sepsis_engine.sufficiency import ADULT_AGE, FRESH_HOURS, LEAST_VITALS
from sepsis_engine.text import templates
from sepsis_engine.variables import VARIABLES

CARD_FILE = "model-card.md"
_MEASURED = "5a91a5f176b64abf"
"""The card quotes held-out emergency figures for this model alone, since they were made with it."""


def render(template: str, manifest: BaseModel, **more: object) -> str:
    """Render a card from its template, whose path is relative to `sepsis_engine/`.

    The template must extend `evaluation/cards/attributes.md.jinja`.
    """
    cards = templates(
        "sepsis_engine", ".", number=number, percent=percent, plain=_plain, line=_line
    )
    return cards.get_template(template).render(manifest=manifest, **more)


def sepsis_card(manifest: Manifest, local: StayChange | None = None) -> str:
    """Return a sepsis model's card. `local` fills in the rows on local validity and fairness."""
    ours = Model.load().manifest
    facts, shipped = manifest.variables, ours.data
    visits = [
        [d for d in (m.emergency.data if m.emergency else ()) if d.role == "risk"][:1]
        for m in (manifest, ours)
    ]
    return render(
        "evaluation/cards/sepsis.md.jinja",
        manifest,
        local=local,
        labels={name: variable.label for name, variable in VARIABLES.items()},
        inputs={
            reach.value: [VARIABLES[name].label for name in facts if facts[name].reach is reach]
            for reach in VariableRole
        },
        on_physionet=same_stays(manifest.data, shipped, "risk"),
        chose_the_design=same_stays(manifest.data, shipped, "calibration"),
        on_nhamcs=same_stays(visits[0], visits[1], "risk"),
        is_measured=manifest.content_hash.startswith(_MEASURED),
        young_age=YOUNG_AGE,
        early=EARLY_HOURS,
        adult=ADULT_AGE,
        least_vitals=LEAST_VITALS,
        fresh=FRESH_HOURS,
    )


def same_stays(data: Iterable[DataSet], others: Iterable[DataSet], role: DataRole) -> bool:
    """Say whether two lists of data sets hold the same stays in this role.

    It compares their counts, because a folder's name says nothing of what is in it.
    """

    def counts(sets: Iterable[DataSet]) -> list[int]:
        own = [(each.stays, each.hours, each.septic or 0) for each in sets if each.role == role]
        return [sum(column) for column in zip(*own, strict=True)]

    return counts(data) == counts(others)


def _line(text: str) -> str:
    return " ".join(text.split())


def _plain(text: str) -> str:
    """Escape a name or a credit, so that Markdown shows it as it was typed."""
    return "".join(f"\\{c}" if c in "\\`*_[]<>|&!~" else c for c in _line(text))


if __name__ == "__main__":
    print(sepsis_card(Model.load().manifest), end="")
