"""The TOML tables that say how values are read."""

from sepsis_engine.tables import shipped

CODES = shipped("fhir_adapter", "codes.toml")
UNITS = shipped("fhir_adapter", "units.toml")
TREATMENTS = shipped("fhir_adapter", "treatments.toml")
WORDING = shipped("fhir_adapter", "wording.toml")


def variable_of(test: str) -> str:
    """Returns the variable that a test measures: `bun` for urea, and otherwise the test's name."""
    return "bun" if test == "urea" else test
