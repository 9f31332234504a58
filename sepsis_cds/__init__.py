"""The service that joins the engine, the EHR and CDS Hooks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sepsis_cds.api import label, readings, score
    from sepsis_engine import InputError

__all__ = ["InputError", "label", "readings", "score"]


def __getattr__(name: str) -> Any:
    """Imports the Python API on first use, so that the service and the commands start faster."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("sepsis_cds.api"), name)
