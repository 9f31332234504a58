"""The database. Functions here take a connection; their caller owns the transaction."""

from sepsis_cds.store.database import Database
from sepsis_cds.store.facts import PatientState

__all__ = ["Database", "PatientState"]
