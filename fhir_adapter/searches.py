"""The searches that together find all of a patient's Observations."""

from dataclasses import dataclass
from datetime import datetime

from fhir_adapter.client import EhrError, FhirClient, Found, Query, search_time
from fhir_adapter.config import EhrConfig
from fhir_adapter.datatypes import LOINC
from fhir_adapter.pacing import Deadline

# The coma score, its panel and parts, urine output and FiO2 have no settled category, so they are
# searched for by code.
_UNSETTLED = ("9269-2", "35088-4", "9267-6", "9270-0", "9268-4", "9187-6", "9188-4", "3150-0")


@dataclass(frozen=True)
class Search:
    label: str
    query: Query
    needed: bool = True
    """Whether a poll fails if this search is refused. A site may not have licensed the others."""
    resource_type: str = "Observation"
    extra: bool = False
    """Whether this is a category that the site did not ask for, and that is only tried in case.

    At most sites it finds nothing that the other searches do not.
    """


def observation_searches(config: EhrConfig) -> list[Search]:
    """Returns the searches that together find all of a patient's Observations in this EHR.

    Epic insists on a category or a code. Elsewhere, one search that names neither misses nothing.
    """
    reports = [Search("reports", [], True, "DiagnosticReport")] if config.contained_results else []
    if config.vendor != "epic":
        return [Search("all categories", []), *reports]
    needed = ("vital-signs", "laboratory")
    guessed = "extra_categories" not in config.model_fields_set
    codes = [*(f"{LOINC}|{code}" for code in _UNSETTLED), *config.extra_codes]
    return [
        *(
            Search(
                category,
                [("category", category)],
                category in needed,
                extra=guessed and category not in needed,
            )
            for category in dict.fromkeys(needed + config.extra_categories)
        ),
        Search("by code", [("code", ",".join(codes))], needed=False),
        *reports,
    ]


def run_search(
    client: FhirClient,
    search: Search,
    since: datetime | None,
    patient_id: str,
    deadline: Deadline,
    until: datetime | None = None,
) -> Found:
    edges = (("ge", since), ("lt", until))
    window = [("date", f"{prefix}{search_time(edge)}") for prefix, edge in edges if edge]
    try:
        query = [*search.query, *window]
        return client.search_chart(search.resource_type, patient_id, query, deadline)
    except EhrError as error:
        if search.needed or error.kind not in ("forbidden", "rejected"):
            raise
        notice = f"The Observation search ({search.label}) is refused. Scoring goes on without it."
        return Found([], notices=(notice,))
