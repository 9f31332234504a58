"""The `[audit]` table of a site's settings."""

from typing import Annotated

from pydantic import Field

from cds_hooks.config import Section
from fhir_adapter.config import ConfigPath


class AuditSettings(Section, frozen=True):
    key_file: ConfigPath
    old_key_files: tuple[ConfigPath, ...] = ()
    """Keys that signed earlier records."""
    checkpoint_file: ConfigPath | None = None
    """Checkpoints are appended to it, as well as logged."""
    checkpoint_minutes: Annotated[float, Field(ge=1, le=60)] = 15
    retention_days: Annotated[int, Field(ge=30, le=36_500)] | None = None
    """None keeps everything. The minimum stops a number of years being taken for days."""
