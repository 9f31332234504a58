"""The `sepsis-cds` command."""

import atexit
import gc
import sys
from importlib.metadata import version as installed_version
from typing import Annotated

import typer

from sepsis_cds.cli.audit import audit
from sepsis_cds.cli.calibrate import calibrate
from sepsis_cds.cli.check import check
from sepsis_cds.cli.database import database
from sepsis_cds.cli.demo import demo
from sepsis_cds.cli.evaluate import evaluate
from sepsis_cds.cli.fetch import fetch
from sepsis_cds.cli.init import init, setup_sheet
from sepsis_cds.cli.label import label
from sepsis_cds.cli.readings import readings
from sepsis_cds.cli.review import review
from sepsis_cds.cli.score import score
from sepsis_cds.cli.serve import serve
from sepsis_cds.cli.terminal import err
from sepsis_cds.cli.train import train
from sepsis_cds.cli.trial import try_
from sepsis_engine import InputError

# Tracebacks must not print local variables: they hold patient data.
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (demo, init, check, try_, setup_sheet, serve):
    app.command(command.__name__.strip("_").replace("_", "-"))(command)
for on_files in (readings, score, fetch, label, train, evaluate, calibrate, review):
    app.command()(on_files)
app.add_typer(audit, name="audit")
app.add_typer(database, name="database")


@app.callback(invoke_without_command=True)
def _root(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Hourly sepsis risk, with its uncertainty and the lab orders that would settle it."""
    if version:
        typer.echo(installed_version("sepsis-cds"))
        raise typer.Exit


def main() -> None:
    # By default the collector would walk all that was imported again and again, and once at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        app()
    except (InputError, OSError) as error:
        err.print(f"error: {error}")
        sys.exit(1)
