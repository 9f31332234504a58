"""`sepsis-cds readings` shows what was read from files and what was refused."""

import json
import sys
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Column, Table

from sepsis_cds.cli.options import DateOrderOption, MappingCsv, Paths, Zone, option
from sepsis_cds.cli.terminal import err, out, print_notes, progress
from sepsis_engine import READABLE, VARIABLES
from sepsis_engine.text import printable

if TYPE_CHECKING:
    from fhir_adapter.results import Refusal
    from sepsis_cds.files.tables import Use

_CODES_PER_REASON = 8


def readings(
    paths: Paths,
    as_json: Annotated[
        bool, typer.Option("--json", help="One JSON line for each value and each refusal.")
    ] = False,
    mapping: MappingCsv = None,
    zone: Zone = None,
    date_order: DateOrderOption = None,
    starter: Annotated[
        Path | None,
        option("FILE.csv", "Write the unmapped codes, with suggestions, as a mapping to fill in."),
    ] = None,
) -> None:
    """Show what is read from files, and what is refused and why."""
    from fhir_adapter.medications import DrugClasses
    from fhir_adapter.starter import Starter
    from sepsis_cds.api import ReadingRow
    from sepsis_cds.config.reading import reader_for
    from sepsis_cds.files import StayFiles, Tally
    from sepsis_cds.files.reader import Refused

    tally, unmapped = Tally(), Starter()
    values: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
    derived: Counter[str] = Counter()
    refusals: Counter[Refusal] = Counter()
    items = StayFiles(
        paths, reader_for(mapping, zone), tally, date_order, DrugClasses.load()
    ).listing()
    # A live progress bar would capture the lines meant for standard output.
    for item in items if as_json else progress(items, "Reading"):
        if isinstance(item, Refused):
            unmapped.add(item.refusal)
            refusals[item.refusal._replace(sent="", specimen="")] += 1
        else:
            values[item.reading.variable].append(item.reading.value)
            derived[item.reading.variable] += item.reading.derived
        if as_json:
            cells = ReadingRow.of(item)._asdict().items()
            line = {name: cell for name, cell in cells if cell is not None and cell is not False}
            sys.stdout.write(json.dumps(line, default=_in_iso) + "\n")

    if not as_json:
        _print_tables(tally.tables)
        _print_values(values, derived)
        _print_refusals(refusals)
    print_notes(tally.notes())
    if starter:
        err.print(unmapped.write(starter, mapping, tally.unrecognised))


def _print_tables(tables: "Iterable[Use]") -> None:
    for file, holds, used, ignored in tables:
        lines = [f"{file.name}: {holds or 'nothing that is read'}"]
        lines += [
            f"  {how}: {', '.join(own)}"
            for how, own in (("used", used), ("ignored", ignored))
            if own
        ]
        out.print("\n".join(map(printable, lines)), "", sep="\n")


def _in_iso(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")


def _print_values(values: "dict[str, array[float]]", derived: Counter[str]) -> None:
    numbers = ("read", "derived", "lowest", "median", "highest")
    table = Table("variable", *(Column(n, justify="right") for n in numbers), "unit", box=None)
    for name, variable in READABLE.items():
        if found := values.get(name):
            spread = (f"{v:.{variable.decimals}f}" for v in (min(found), median(found), max(found)))
            counts = (f"{n:,}" if n else "" for n in (len(found) - derived[name], derived[name]))
            table.add_row(name, *counts, *spread, variable.unit)
    out.print(table if values else "No values were read.")
    if values and (absent := [name for name in VARIABLES if name not in values]):
        out.print(f"\nNot found: {', '.join(absent)}")


def _print_refusals(refusals: "Counter[Refusal]") -> None:
    reasons: Counter[str] = Counter()
    for refusal, count in refusals.items():
        reasons[refusal.reason] += count
    out.print(f"\nRefused: {reasons.total():,}")
    for reason, count in reasons.most_common():
        out.print(f"\n{reason}: {count:,}", style="bold")
        for line in _by_code((r, n) for r, n in refusals.items() if r.reason == reason):
            out.print(printable(line), soft_wrap=True)


def _by_code(refusals: "Iterable[tuple[Refusal, int]]") -> Iterator[str]:
    """Yields a line for each of the most frequent codes and units, with one example."""
    counts: Counter[tuple[str, str]] = Counter()
    examples: dict[tuple[str, str], Refusal] = {}
    for refusal, count in refusals:
        key = (refusal.code, refusal.unit if "unit" in refusal.reason else "")
        counts[key] += count
        examples.setdefault(key, refusal)
    for key, count in counts.most_common(_CODES_PER_REASON):
        example = examples[key]
        name = (
            " ".join(filter(None, (example.code, example.variable or example.display[:60])))
            or "(no code)"
        )
        detail = "" if example.reason == "unmapped_code" else example.detail
        yield f"{count:>9,}  {': '.join(filter(None, (name, detail)))}"
    if len(counts) > _CODES_PER_REASON:
        yield f"{'':>9}  and {len(counts) - _CODES_PER_REASON:,} more codes; --json lists all"
