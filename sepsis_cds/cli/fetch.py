"""`sepsis-cds fetch`: a cohort from the EHR, as files for `label` and `evaluate`."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from sepsis_cds.cli import options
from sepsis_cds.cli.options import option
from sepsis_cds.cli.terminal import err, print_notes
from sepsis_engine import InputError, utc_now

if TYPE_CHECKING:
    from fhir_adapter.ehr import Ehr
    from sepsis_cds.fetching.cohort import FetchRequest
    from sepsis_cds.fetching.folder import Folder
    from sepsis_cds.fetching.searching import Searched

_FEW_PATIENTS = 100
Method = Literal["auto", "bulk", "search"]


def fetch(
    output: Annotated[
        Path, option("FOLDER", "A new folder, or one to go on with.", "--output", "-o")
    ],
    config: options.Config = options.DEFAULT_CONFIG,
    group: Annotated[str | None, option("ID", "The EHR's Group that holds the cohort.")] = None,
    patients: Annotated[Path | None, option("FILE.csv", "Or a list of FHIR ids or MRNs.")] = None,
    since: Annotated[str | None, option("DATE", "First day of admission.", "--from")] = None,
    until: Annotated[str | None, option("DATE", "Last day of admission.", "--to")] = None,
    method: Annotated[
        Method, option(None, "A Bulk Data export, or a search for each patient.")
    ] = "auto",
) -> None:
    """Bring a cohort's records from the EHR. After a stop, run it again to go on."""
    from fhir_adapter.ehr import Ehr, EhrError
    from sepsis_cds import logs
    from sepsis_cds.config.settings import load_settings
    from sepsis_cds.dates import period
    from sepsis_cds.fetching.cohort import FetchRequest, read_patients
    from sepsis_cds.fetching.folder import Folder

    logs.configure(logging.ERROR)
    site = load_settings(config).ehr
    if site.vendor == "oracle":
        # Its cultures are DiagnosticReports. This setting asks for them, and for their scope.
        site = site.model_copy(update={"contained_results": True})
    if (group and patients) or (method == "bulk" and not group):
        raise InputError("give either --group or --patients; a bulk export needs --group")
    if not (group or patients or (since and site.vendor == "generic")):
        by_date = ", or the first day of admission with --from" if site.vendor == "generic" else ""
        raise InputError(f"name the cohort with --group ID or --patients FILE.csv{by_date}")
    listed = read_patients(patients) if patients else ()
    group = group and group.removeprefix("Group/")
    cohort = FetchRequest(group, listed, *period(since, until, site.zone, utc_now()))
    folder = Folder(output, (site.base_url, cohort))
    try:
        with Ehr(site) as ehr:
            searched = _fetch(ehr, cohort, folder, method)
    except EhrError as error:
        raise InputError(f"{error}. {error.remedy} Then run this again to go on.") from None
    _report(searched, folder)


def _fetch(ehr: "Ehr", cohort: "FetchRequest", folder: "Folder", method: Method) -> "Searched":
    from fhir_adapter.bulk import BulkExport
    from fhir_adapter.ehr import EhrError
    from sepsis_cds.cli.labelled import steps
    from sepsis_cds.fetching.exporting import export
    from sepsis_cds.fetching.searching import search

    state = folder.state
    members: list[str] = []
    if state.patients is None and (method == "search" or not cohort.group):
        state.patients = cohort.patients(ehr)
    elif state.patients is None and method == "auto" and not state.job:
        # Oracle Health does not let a Group be read, and Epic's exports can take weeks.
        with suppress(EhrError):
            members = cohort.patients(ehr)
            if ehr.config.vendor == "epic" or len(members) <= _FEW_PATIENTS:
                state.patients = members
    if state.patients is None:
        try:
            export(BulkExport(ehr), cohort, folder, steps, err.print)
        except EhrError as error:
            if not (members and error.kind == "export_refused"):
                raise
            print_notes([f"{error}, so each patient is searched"])
            state.patients = members
    folder.save()
    return search(ehr, cohort, folder, state.patients or (), steps)


def _report(searched: "Searched", folder: "Folder") -> None:
    from fhir_adapter.records import REFERRED_TYPES

    exported = folder.exported()
    # What an export gave of these patients would pass for all that there is.
    failed = searched.failed | (searched.refused if exported or not searched.fetched else {})
    print_notes(
        f"the EHR would not give {count:,} {kind}s that the records name"
        if kind in REFERRED_TYPES
        else f"the EHR would not search {kind} for {count:,} patients"
        for kind, count in folder.withheld().items()
    )
    if failed:
        name, error = next(iter(failed.items()))
        raise InputError(
            f"{len(failed):,} patients could not be fetched, such as {name}: {error}. "
            f"{error.remedy} Then run this again to go on."
        )
    if not (exported or searched.fetched):
        raise InputError("the EHR has no patient in this cohort; check its Group or its dates")
    if searched.refused:
        name, error = next(iter(searched.refused.items()))
        print_notes([f"patients left out: {len(searched.refused):,} ({name}: {error})"])
    folder.finish()
    counts = {"Exported files": len(exported), "Patients searched": searched.fetched}
    err.print(f"Wrote {folder.path}.", *(f"{name}: {n:,}." for name, n in counts.items() if n))
