"""The `[audit]` table of a site's settings."""

from cds_hooks.config import Section
from fhir_adapter.config import ConfigPath


class AuditSettings(Section, frozen=True):
    key_file: ConfigPath
    old_key_files: tuple[ConfigPath, ...] = ()
    """Keys that signed earlier records."""
