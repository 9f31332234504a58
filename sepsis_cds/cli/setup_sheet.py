"""`sepsis-cds setup-sheet`."""

import typer

from sepsis_cds.cli.options import DEFAULT_CONFIG, Config


def setup_sheet(config: Config = DEFAULT_CONFIG) -> None:
    """Print what an Epic analyst must type in."""
    from sepsis_cds.config.settings import load_settings
    from sepsis_cds.onboarding import setup_sheet as sheet

    typer.echo(sheet.setup_sheet(load_settings(config)), nl=False)
