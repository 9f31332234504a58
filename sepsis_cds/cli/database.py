"""`sepsis-cds database`."""

from typing import Annotated

import typer

from sepsis_cds.cli.terminal import progress

database = typer.Typer(no_args_is_help=True, help="Move the service's database.")


@database.command()
def copy(
    source: Annotated[str, typer.Argument(metavar="FROM", help="As in sqlite:///sepsis-cds.db.")],
    target: Annotated[str, typer.Argument(metavar="TO", help="An empty PostgreSQL database.")],
) -> None:
    """Copy a stopped service's database, with its audit trail. The source is left as it is."""
    from sepsis_cds.config.settings import typed_database_url
    from sepsis_cds.store.copying import copy_database

    rows = copy_database(typed_database_url(source), typed_database_url(target), progress)
    typer.echo(f"Copied and compared {rows:,} rows.")
    typer.echo("Name the new database in the settings, then run `sepsis-cds audit verify`.")
