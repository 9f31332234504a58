"""`sepsis-cds check`"""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich import box
from rich.table import Column, Table
from rich.text import Text

from fhir_adapter.results import Result
from sepsis_cds.cli.options import DEFAULT_CONFIG, Config, option
from sepsis_cds.cli.terminal import out, progress
from sepsis_cds.onboarding import arrivals
from sepsis_cds.onboarding.steps import CheckStep, StepResult
from sepsis_engine import HOUR, READABLE, InputError, utc_now
from sepsis_engine.text import printable

if TYPE_CHECKING:
    from sepsis_cds.onboarding.feed import Carried

_MOST_FREQUENT = 10
_COLOURS = {StepResult.OK: "green", StepResult.WARNING: "yellow", StepResult.FAILED: "bold red"}


def check(
    config: Config = DEFAULT_CONFIG,
    patient: Annotated[
        list[str] | None, option("ID", "A FHIR id to test with, in place of a sample. Repeatable.")
    ] = None,
    sample: Annotated[int, typer.Option(min=1, help="How many patients to test with.")] = 10,
    hours: Annotated[
        int, typer.Option(min=0, max=100_000, help="Hours of results to read; 0 reads all.")
    ] = 48,
    starter_csv: Annotated[
        Path | None, option("FILE", "Write the unmapped codes as a mapping to fill in.")
    ] = None,
    test_page: Annotated[bool, option(None, "Also send a test page.", "--test-page")] = False,
) -> None:
    """Test the EHR, feed, files, database and trusted keys, and show which variables arrive."""
    from fhir_adapter.ehr import Ehr
    from fhir_adapter.mapping import CodeMap
    from fhir_adapter.observations import ObservationReader
    from fhir_adapter.starter import Starter
    from sepsis_cds import logs
    from sepsis_cds.config.settings import load_settings
    from sepsis_cds.onboarding.feed import feed_steps, read_carried
    from sepsis_cds.onboarding.readiness import page_step, readiness
    from sepsis_cds.onboarding.wiring import Wiring, unit_modes

    site = load_settings(config)
    settings = site.ehr
    reader = ObservationReader(CodeMap.load(settings.mapping_csv), settings.zone)
    # The report says what failed; a log line for each retry would only bury it.
    logs.configure(logging.ERROR)
    with Ehr(settings, units=site.named_units) as ehr:
        wiring = Wiring(ehr, reader, ehr.clock() - hours * HOUR if hours else None)
        steps = list(progress(wiring.walk(patient or [], sample), "Checking"))
    if wiring.units:
        steps += unit_modes(site, wiring.units)
    steps += readiness(site)
    if test_page:
        steps.append(page_step(site))
    carried = read_carried(site.database, site.feed, utc_now()) if site.feed else None
    if site.feed:
        steps += feed_steps(site.feed, site.server.host, carried)

    if wiring.results:
        _print_arrivals(wiring.results)
    if carried and carried.messages:
        _print_carried(carried)
    _print_steps(steps)
    refused = Counter(arrivals.refusals(wiring.results)) | Counter(
        dict(carried.refusals) if carried else {}
    )
    if starter_csv and (wiring.results or refused):
        starter = Starter()
        for refusal, count in refused.items():
            starter.add(refusal, count)
        out.print(starter.write(starter_csv, settings.mapping_csv, {}))
    elif starter_csv:
        out.print(f"No Observations were read, so {starter_csv} was not written.")
    if failed := [step.name for step in steps if step.result is StepResult.FAILED]:
        raise InputError(f"failed: {', '.join(failed)}; the table gives the remedy for each")


def _print_steps(steps: Iterable[CheckStep]) -> None:
    table = _table("Wiring", "Step", "Result", "Finding")
    for step in steps:
        finding = Text(_lines(step.finding))
        if step.remedy:
            finding.append(f"\nRemedy: {_lines(step.remedy)}", "bold")
        table.add_row(step.name, Text(step.result, _COLOURS[step.result]), finding)
    out.print(table)


def _lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def _print_arrivals(results: Sequence[Result]) -> None:
    table = _table("Variables", "Variable", "Readings", "Patients", "Latest (UTC)")
    for row in arrivals.arrivals(results):
        latest = f"{row.latest:%Y-%m-%d %H:%M}" if row.latest else "none"
        cells = (row.variable, str(row.readings), str(row.patients), latest)
        table.add_row(*cells, style=None if row.readings else "dim")
    out.print(table)
    _print_counts("Unmapped codes", ("Code", "Name"), arrivals.unmapped_codes(results))
    _print_counts("Refused units", ("Variable", "Unit", "Code"), arrivals.refused_units(results))
    _print_counts("Other refusals", ("Variable", "Reason"), arrivals.other_refusals(results))


def _print_carried(carried: "Carried") -> None:
    table = _table(
        "HL7 v2 messages in seven days", "Sender", "Type", "Outcome", "Count", "Latest (UTC)"
    )
    for each in carried.messages:
        outcome = " ".join(filter(None, (each.state, each.reason and f"({each.reason})")))
        cells = (
            each.sender,
            each.kind,
            outcome,
            f"{each.messages:,}",
            f"{each.last:%Y-%m-%d %H:%M}",
        )
        table.add_row(*(Text(printable(cell)) for cell in cells))
    out.print(table)
    health = carried.health
    table = _table(
        "HL7 v2 values today and yesterday",
        "Variable",
        "Brought",
        "Found first by polls",
        "Too old",
    )
    for name in READABLE:
        counts = [
            each[name]
            for each in (
                health.counted("carried"),
                health.counted("missed"),
                health.counted("too_old"),
            )
        ]
        if any(counts):
            table.add_row(name, *(f"{count:,}" for count in counts))
    out.print(table)
    unmapped = {(r.code, r.display): n for r, n in carried.refusals if r.reason == "unmapped_code"}
    _print_counts("Codes that the service could not map", ("Code", "Name"), Counter(unmapped))


def _print_counts(title: str, headings: tuple[str, ...], counts: Counter[tuple[str, ...]]) -> None:
    if len(counts) > _MOST_FREQUENT:
        title += f" (the {_MOST_FREQUENT} most frequent of {len(counts)})"
    table = _table(title, *headings, "Count")
    for cells, count in counts.most_common(_MOST_FREQUENT):
        table.add_row(*(Text(printable(cell) or "-") for cell in cells), str(count))
    if counts:
        out.print(table)


def _table(title: str, *headings: str) -> Table:
    # A code that is cut short cannot be copied into a mapping.
    columns = (Column(heading, overflow="fold") for heading in headings)
    return Table(*columns, title=title, title_justify="left", box=box.SIMPLE_HEAD)
