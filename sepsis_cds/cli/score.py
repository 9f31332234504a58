"""`sepsis-cds score`: one row for each stay and hour."""

import csv
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Annotated

import typer

from fhir_adapter.spreadsheet import as_text
from sepsis_cds.cli.options import MappingCsv, OutcomeOption, Paths, Zone, option, reader_for
from sepsis_cds.cli.terminal import err, printable, progress
from sepsis_engine import InputError

_TOGETHER = 16


def score(
    paths: Paths,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE.csv", help="The CSV to write.")
    ],
    outcome: OutcomeOption = "sepsis",
    model: Annotated[
        Path | None, option("FOLDER", "A model to use in place of the shipped.")
    ] = None,
    mapping: MappingCsv = None,
    zone: Zone = None,
) -> None:
    """Score every hour of every stay in files or, for mortality, once at 48 hours."""
    from sepsis_cds.files import Tally, load_stays

    _check_output(output, [*paths, *filter(None, [mapping])])
    reader, tally = reader_for(mapping, zone), Tally()
    columns, rows_of = _scorer(outcome, model)
    stays = 0
    tiers: Counter[str] = Counter()
    with _replacing(output) as file:
        table = csv.DictWriter(file, columns, lineterminator="\n")
        table.writeheader()
        waiting = iter(progress(load_stays(paths, reader, tally), "Scoring"))
        while together := list(islice(waiting, _TOGETHER)):
            stays += len(together)
            for row in rows_of(*together):
                tiers[row.get("status") or row["tier"]] += 1
                table.writerow(row | {"stay": as_text(row["stay"])})

    for note in tally.notes():
        err.print(printable(f"note: {note}"))
    if tally.refusals:
        remedy = "give --zone" if "no_zone" in tally.refusals else "see `sepsis-cds readings`"
        err.print(f"note: values refused: {_counts(tally.refusals)}; {remedy}")
    err.print(f"Wrote {output}. Stays: {stays:,}. Hours: {tiers.total():,} ({_counts(tiers)}).")


def _scorer(
    outcome: str, folder: Path | None
) -> tuple[Sequence[str], Callable[..., Iterator[dict[str, str]]]]:
    from sepsis_engine import scoring
    from sepsis_engine.assessor import Assessor
    from sepsis_engine.model import Model
    from sepsis_engine.mortality import scoring as mortality
    from sepsis_engine.mortality.model import MortalityModel
    from sepsis_engine.rules import Rules

    if outcome == "mortality":
        return mortality.COLUMNS, partial(mortality.stay_rows, MortalityModel.load(folder))
    return scoring.COLUMNS, partial(scoring.hourly_rows, Assessor(Model.load(folder), Rules.load()))


def _counts(counts: Counter[str]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.most_common())


def _check_output(output: Path, inputs: list[Path]) -> None:
    """`--output *.psv` or a slip of the shell must not cost the user a file."""
    if output.exists() and not output.is_file():
        raise InputError(f"--output {output} is a folder or a device; name a .csv file")
    is_data = output.suffix.lower() in (".psv", ".txt", ".json", ".ndjson", ".jsonl", ".gz")
    if is_data or output.resolve() in (path.resolve() for path in inputs):
        raise InputError(f"--output {output} could overwrite an input; name another .csv file")
    if not output.parent.is_dir():
        raise InputError(f"the folder of --output {output} does not exist; create it first")


@contextmanager
def _replacing(path: Path) -> Iterator[IO[str]]:
    """A file that takes the place of `path` once it is whole. Only its owner can read it."""
    path = path.resolve()
    with NamedTemporaryFile(
        "w", encoding="utf-8", newline="", dir=path.parent, prefix=f".{path.name}.", delete=False
    ) as file:
        try:
            yield file
            file.flush()
            os.fsync(file.fileno())
            file.close()
            Path(file.name).replace(path)
        finally:
            Path(file.name).unlink(missing_ok=True)
