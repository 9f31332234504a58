"""Classifies a medication by its kind of treatment and its route."""

import re
from typing import NamedTuple, cast

from fhir_adapter.fluids import fluid_kind
from fhir_adapter.mapping import CodeMap
from fhir_adapter.medications import Drug, DrugClasses
from fhir_adapter.tables import TREATMENTS
from fhir_adapter.vocabulary import Word
from sepsis_engine.text import mentions
from sepsis_engine.treatments import Route, TreatmentKind

_WORDS, _INFUSIONS = TREATMENTS["medications"], TREATMENTS["infusions"]
_STEMS = re.compile(_WORDS["antimicrobial_stems"], re.IGNORECASE)
_NO_ROUTE = "no route"


class Classed(NamedTuple):
    kind: TreatmentKind
    drug: str = ""
    route: Route | None = None
    unrecognised: tuple[Word, ...] = ()
    """The hospital's words that were not understood, and make this classification uncertain."""


def classify(drug: Drug, route: str, hint: str, drugs: DrugClasses, codes: CodeMap) -> Classed:
    """Returns a drug's kind of treatment, its listed name and its route.

    `hint` is any other text that may say how the drug was given, such as the dose's category.
    """
    named = " ".join(drug.names)
    how = cast(Route | None, codes.meaning_of_word(Word("route", route)))
    if not route:
        said = f"{hint} {named}"
        how = next(
            (r for r in ("parenteral", "enteral") if mentions(said, TREATMENTS["route"][r])), None
        )
        how = "enteral" if mentions(hint, ["non iv"]) else how
    found = _class_of(drug, f"{named} {route}", drugs, codes)
    if not found:
        # The first name is also tried alone, since a terminology's name for a plain fluid lists its
        # salts as if they were additives.
        fluids = (fluid_kind(name, f"{route} {hint}") for name in (*drug.names[:1], named))
        if fluid := next(filter(None, fluids), None):
            return Classed(fluid, "fluid bolus", how)
        return Classed(
            TreatmentKind.OTHER_MEDICATION if named else TreatmentKind.UNNAMED_MEDICATION
        )
    how = found.route or how or (None if route else _usual_route(found))
    if how:
        return found._replace(route=how)
    unknown = Word("route", route or f"{_NO_ROUTE} for {found.drug}")
    how = cast(Route | None, None if route else codes.own_meaning(unknown))
    return found._replace(route=how, unrecognised=found.unrecognised + (unknown,) * (not how))


def is_infusion(drug: str, wording: str) -> bool:
    """Returns whether the wording of a vasopressor without a rate or period shows an infusion."""
    said = f"{drug} {wording}"
    return not mentions(said, _INFUSIONS["single"]) and bool(mentions(said, _INFUSIONS["infused"]))


def _class_of(drug: Drug, said: str, drugs: DrugClasses, codes: CodeMap) -> Classed | None:
    named = " ".join(drug.names)
    for name in drug.names:
        if meant := codes.own_meaning(Word("medication", name)):
            return None if meant == "ignore" else Classed(TreatmentKind(meant), name.casefold())
    if listed := mentions(named, _WORDS["never_systemic"]):
        return Classed(TreatmentKind.ANTIMICROBIAL, listed, "local")
    if listed := mentions(named, _WORDS["inotropes"]):
        return Classed(TreatmentKind.VASOPRESSOR, listed)
    for kind, own in (
        (TreatmentKind.ANTIMICROBIAL, drugs.antimicrobials),
        (TreatmentKind.ANTIVIRAL, drugs.antivirals),
        (TreatmentKind.VASOPRESSOR, drugs.vasopressors),
    ):
        if listed := own.drug_in(named, drug.codes):
            return Classed(kind, listed.casefold(), "local" if mentions(said, own.unless) else None)
    stem = _STEMS.search(named)
    if stem and not mentions(said, (*_WORDS["not_antimicrobials"], *drugs.antimicrobials.unless)):
        unknown = Word("medication", drug.names[0])
        return Classed(TreatmentKind.ANTIMICROBIAL, stem[0].casefold(), None, (unknown,))
    return None


def _usual_route(found: Classed) -> Route | None:
    if found.kind is TreatmentKind.VASOPRESSOR or found.drug in _WORDS["usually_injected"]:
        return "parenteral"
    return "enteral" if found.drug in _WORDS["usually_swallowed"] else None
