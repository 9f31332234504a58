"""`sepsis-cds score`: one row for each stay and hour."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from sepsis_cds.cli.options import MappingCsv, OutcomeOption, Paths, Zone, option, reader_for
from sepsis_cds.cli.tables import check_output, write_table
from sepsis_cds.cli.terminal import err, printable, progress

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

    check_output(output, [*paths, mapping])
    reader, tally = reader_for(mapping, zone), Tally()
    columns, rows_of = _scorer(outcome, model)
    # Having freed a block this large, glibc stops returning each batch's arrays to the system.
    bytes(2**24)
    stays = 0
    tiers: Counter[str] = Counter()

    def rows() -> Iterator[Any]:
        nonlocal stays
        waiting = iter(progress(load_stays(paths, reader, tally), "Scoring"))
        while together := list(islice(waiting, _TOGETHER)):
            stays += len(together)
            for row in rows_of(*together):
                tiers[row.status if outcome == "sepsis" else row.tier] += 1
                yield row

    write_table(output, columns, rows(), reader.zone)

    for note in tally.notes():
        err.print(printable(f"note: {note}"))
    if tally.refusals:
        remedy = "give --zone" if "no_zone" in tally.refusals else "see `sepsis-cds readings`"
        err.print(f"note: values refused: {_counts(tally.refusals)}; {remedy}")
    err.print(f"Wrote {output}. Stays: {stays:,}. Hours: {tiers.total():,} ({_counts(tiers)}).")


def _scorer(
    outcome: str, folder: Path | None
) -> tuple[Sequence[str], Callable[..., Iterator[Any]]]:
    from sepsis_engine import scoring
    from sepsis_engine.assessor import Assessor
    from sepsis_engine.model import Model
    from sepsis_engine.mortality import scoring as mortality
    from sepsis_engine.mortality.model import MortalityModel
    from sepsis_engine.rules import Rules

    if outcome == "mortality":
        return mortality.MortalityScore._fields, partial(
            mortality.stay_rows, MortalityModel.load(folder)
        )
    return scoring.Score._fields, partial(
        scoring.hourly_rows, Assessor(Model.load(folder), Rules.load())
    )


def _counts(counts: Counter[str]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.most_common())
