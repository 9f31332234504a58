"""`sepsis-cds audit`."""

import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from sepsis_cds.cli import options
from sepsis_cds.cli.options import Filters, TrailOptions, grouped, option
from sepsis_cds.cli.terminal import err, progress
from sepsis_engine import InputError, utc_now
from sepsis_engine.text import printable

if TYPE_CHECKING:
    from sepsis_cds.audit.selection import Selection
    from sepsis_cds.audit.source import AuditSource

_Values = Annotated[bool, typer.Option(help="Include when each value arrived.")]
_Show = Annotated[
    Literal["all", "decisions", "views"],
    typer.Option(help="Everything; cards, pages, answers and gaps; or who looked."),
]

audit = typer.Typer(no_args_is_help=True, help="Check, read and export the audit trail.")


@audit.command()
@grouped
def verify(checkpoints: options.Checkpoints = None, *, trail: TrailOptions) -> None:
    """Check that no record, and nothing that a record cites, was edited, removed or reordered."""
    from sepsis_cds.audit import printing
    from sepsis_cds.audit.verify import verify as verified

    source = trail.source()
    kept = source.read_checkpoints(checkpoints or ())
    with source.open() as db:
        if not source.keys:
            raise InputError("no audit key could be read; name it with --key-file, or in --config")
        outcome = verified(db, source.keys, kept, progress)
        if outcome.problems:
            _say(printing.broken(outcome))
        else:
            _say(printing.intact(outcome, source.zone_of(db)))
    _say([f"The database was {source.name}"])
    raise typer.Exit(bool(outcome.problems))


@audit.command()
@grouped
def timeline(
    number: Annotated[str | None, typer.Argument(metavar="MRN", help="The record number.")] = None,
    mrn: options.Mrn = None,
    since: options.Since = None,
    until: options.Until = None,
    user: options.User = None,
    values: _Values = True,
    show: _Show = "all",
    *,
    trail: TrailOptions,
) -> None:
    """List one patient's scores, gaps and cards, with the reason each card was or was not shown."""
    from sepsis_cds.audit import printing

    if not (number or mrn):
        raise InputError("name the patient, as in `sepsis-cds audit timeline 0012345`")
    source = trail.source()
    with source.open() as db:
        chosen = source.select(db, number or mrn, user, since=since, until=until)
        chosen = replace(chosen, values=values, show=show)
        story = list(printing.patient_timeline(db, chosen, source.zone_of(db)))
    _record(source, "timeline", chosen)
    _say(story)


@audit.command()
@grouped
def card(
    uuid: Annotated[str, typer.Argument(help="As the timeline and the exports give it.")],
    *,
    trail: TrailOptions,
) -> None:
    """Show one card exactly as it was sent, with the values, model and settings behind it."""
    from sepsis_cds.audit import printing
    from sepsis_cds.audit.recommendation import recommendation

    source = trail.source()
    with source.open() as db:
        chosen, found = source.select(db, card=uuid), recommendation(db, uuid)
        assert found
        told = list(printing.card(found, source.zone_of(db)))
    _record(source, "card", chosen)
    _say(told)


@audit.command()
@grouped
def replay(filters: Filters, trail: TrailOptions) -> None:
    """Recompute past assessments from the values known then, and check that they match."""
    from sepsis_cds.audit import printing
    from sepsis_cds.audit.replay import Replayer, chosen

    source = trail.source()
    with source.open() as db:
        selection = source.select(db, **vars(filters))
        if selection.patient:
            _record(source, "replay", selection)
        zone, replayer, count, differing = source.zone_of(db), Replayer(db), 0, 0
        for replayed in progress(map(replayer.replay, chosen(db, selection)), "Replaying"):
            count, differing = count + 1, differing + bool(replayed.differences)
            if selection.patient or replayed.differences:
                _say([printing.replayed(replayed, zone, with_scores=bool(selection.patient))])
    if not count:
        raise InputError("no assessment was made for that selection; widen it")
    _say([f"Replayed {count:,}: {count - differing:,} the same, {differing:,} different."])
    raise typer.Exit(bool(differing))


@audit.command()
@grouped
def export(
    output: Annotated[Path | None, option("FILE", "A new .csv or .ndjson file.")] = None,
    format: Annotated[
        Literal["csv", "ndjson"] | None, typer.Option(help="Default: from the file's name, or CSV.")
    ] = None,
    values: _Values = True,
    show: _Show = "all",
    *,
    filters: Filters,
    trail: TrailOptions,
) -> None:
    """Write the timeline as CSV for Excel, or as FHIR AuditEvent and Provenance NDJSON."""
    from sepsis_cds.audit.export import csv_lines, ndjson_lines

    suffix = output.suffix[1:].lower() if output else "csv"
    if format is None and suffix not in ("csv", "ndjson"):
        raise InputError(f"end the name of {output} in .csv or .ndjson, or give --format")
    lines = csv_lines if (format or suffix) == "csv" else ndjson_lines
    _require_new(output)
    source = trail.source()
    with source.open() as db:
        chosen = replace(source.select(db, **vars(filters)), values=values, show=show)
        _record(source, "export", chosen)
        count = _write(output, lines(db, chosen, source.zone_of(db))) - (lines is csv_lines)
    err.print(
        f"Exported {count:,} {'row' if lines is csv_lines else 'resource'}{'s' * (count != 1)}."
    )


@audit.command()
@grouped
def report(
    output: Annotated[Path, option("FILE.html", "Where to write it.")] = Path("audit-report.html"),
    since: options.Since = None,
    until: options.Until = None,
    checkpoints: options.Checkpoints = None,
    *,
    trail: TrailOptions,
) -> None:
    """Write the committee's report: alerts, responses, time unmonitored, drift and fairness."""
    from sepsis_cds.audit.report.figures import figures
    from sepsis_cds.audit.report.page import as_html
    from sepsis_cds.audit.verify import verify as verified

    if output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"end the name of {output} in .html")
    source = trail.source()
    kept = source.read_checkpoints(checkpoints or ())
    with source.open() as db:
        period = source.select(db, since=since, until=until)
        now = None if source.is_copy else utc_now()
        found = figures(db, period.since, period.until, source.zone_of(db), now)
        integrity = verified(db, source.keys, kept, progress) if source.keys else None
    output.write_text(as_html(found, integrity, utc_now()), "utf-8")
    _say([f"Wrote {output}."])
    if integrity and integrity.problems:
        raise InputError("the trail failed its check, as the report says; run `audit verify`")


@audit.command()
def checkpoint(
    output: Annotated[
        Path | None, option("FILE", "Also append it here. Default: audit.checkpoint_file.")
    ] = None,
    config: options.OptionalConfig = None,
    database: options.Database = None,
) -> None:
    """Print a checkpoint. Stored elsewhere, it later proves that no record up to now was cut."""
    from sepsis_cds.audit import checkpoints

    source = TrailOptions(config, database).source()
    with source.open() as db:
        taken = checkpoints.take(db, utc_now())
    if taken is None:
        raise InputError("the trail is empty; start the service first")
    if file := output or source.checkpoint_file:
        checkpoints.append(file, taken)
    _say([str(taken)])


@audit.command()
def new_key(file: Annotated[Path, typer.Argument(help="It must not exist yet.")]) -> None:
    """Make a key to take over from the present one, and say how to start using it."""
    from sepsis_cds.config.secret_files import write_secret

    _require_new(file)
    write_secret(file)
    _say(
        [
            f"Wrote {file}. Under [audit] in the settings, add the present key_file to",
            "old_key_files, name this one as key_file, and restart the service.",
            "Never delete an old key: the records that it sealed cannot be checked without it.",
        ]
    )


def _record(source: "AuditSource", command: str, selection: "Selection") -> None:
    from sepsis_cds.audit.timeline import patients_in
    from sepsis_cds.trail.events import DataViewed

    with source.open() as db:
        listed = tuple(patients_in(db, selection))
    view = DataViewed(
        page="export" if command == "export" else "audit",
        command=command,
        selection=vars(selection),
        outcome="shown",
        patients=listed,
    )
    if source.is_copy:
        err.print("warning: this view of patient data is NOT recorded in the trail.")
    elif why := source.record_view(view, selection.patient, utc_now()):
        raise InputError(
            f"this view of patient data cannot be recorded in the trail: {why}. Give --config or "
            "--key-file or, if the database is a backup, --read-only-copy"
        )


def _require_new(file: Path | None) -> None:
    if file and file.exists():
        raise InputError(f"{file} exists already; choose another name")


def _write(output: Path | None, lines: Iterable[str]) -> int:
    """Writes an export to a file or to standard output, and returns the number of lines.

    The file holds patient data, so only its owner may read it. It is deleted if the export fails.
    """
    encoded = (line.encode() for line in progress(lines, "Exporting"))
    if output is None:
        return sum(bool(sys.stdout.buffer.write(line)) for line in encoded)
    output.touch(mode=0o600, exist_ok=False)
    try:
        with output.open("wb") as file:
            return sum(bool(file.write(line)) for line in encoded)
    except BaseException:
        output.unlink()
        raise


def _say(lines: Iterable[str]) -> None:
    for line in lines:
        typer.echo(printable(line))
