"""`sepsis-cds review` lists each stay that was septic or warned of, and how that turned out."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack

from sepsis_cds.cli import options
from sepsis_cds.cli.options import grouped
from sepsis_cds.cli.tables import check_output, write_table
from sepsis_cds.cli.terminal import counted, err, progress
from sepsis_engine import InputError


@grouped
def review(
    sources: options.StayOptions, output: options.CsvOutput, model: options.ModelFolder = None
) -> None:
    """List the cases that were caught, late, missed or false alarms, with the reason for a miss."""
    from sepsis_cds.cli.labelled import Loader
    from sepsis_cds.cohorts.cohort import labelled
    from sepsis_cds.review.cases import CaseRow
    from sepsis_cds.review.recorded import Records
    from sepsis_cds.review.replayed import replayed
    from sepsis_cds.store.read_only import examining

    check_output(output, [*(sources.paths or ()), sources.mapping, sources.onsets, sources.config])
    loader, counts = Loader(sources), Counter[str]()
    if loader.url and (model or loader.paths):
        raise InputError("a database is judged by what was really sent, so give no --model or PATH")
    assessors = None if loader.url else loader.practice.assessors(model)
    cohort = loader.load([loader.paths], whole=True)
    stays = labelled(cohort.sets).stays

    def rows() -> Iterator[CaseRow]:
        with ExitStack() as stack:
            if assessors:
                cases = replayed(stays, assessors, loader.practice.policy)
            else:
                cases = map(Records(stack.enter_context(examining(loader.url or ""))).case, stays)
            for case in progress(cases, "Reviewing", len(stays)):
                if case.outcome:
                    counts[case.outcome] += 1
                    yield CaseRow.of(case, case.stay.id in cohort.reviewed)

    write_table(output, CaseRow._fields, rows(), loader.zone)
    found = f"{counts.total():,} are cases ({counted(counts)})"
    err.print(f"Wrote {output}. Of {len(stays):,} stays, {found}.")
