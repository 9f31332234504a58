from dataclasses import replace

from sqlalchemy import func, select

from sepsis_cds.audit.retention import prune
from sepsis_cds.cli.labelled import Loader
from sepsis_cds.cli.options import StayOptions
from sepsis_cds.store.schema import visits
from sepsis_cds.trail.chain import read_keys
from sepsis_engine import HOUR, Reading
from tests.sepsis_cds.harness import START, well

ONSET = START.replace(minute=0) - HOUR


def silent_site(hospital, **settings):
    """One patient's sepsis is treated for four days, and another goes home well."""
    ill = well("ill", until=1)
    ill = replace(
        ill,
        readings=[*ill.readings, Reading("platelets", 60, ONSET, ONSET)],
        cultures=(ONSET,),
        medications=(("cefepime 2 g IV", ONSET + HOUR),),
    )
    h = hospital(ill, well(until=1), well("staying", until=1), mode="silent", **settings).run()
    h.ehr.discharge("well")
    h.run(5).skip(days=4).run()
    h.ehr.discharge("ill")
    return h.run(5).skip(hours=2).run()


def test_silent_mode_collects_what_labels_need(cli, hospital, database, tmp_path):
    silent_site(hospital, database=database, epic=True)
    assert cli("label", "--database", database, "-o", tmp_path / "onsets.csv").code == 0
    rows = [line.split(",")[1:3] for line in (tmp_path / "onsets.csv").read_text().splitlines()]
    assert rows[1:] == [["yes", ONSET.isoformat()], ["no", ""], ["unknown", ""]]
    (data,) = Loader(StayOptions(database=database)).load([]).sets
    assert (data.stays[0].sepsis.onset_hour, data.stays[0].hours_to_treatment) == (2, 2)


def test_a_list_by_csn_labels_the_databases_stays(hospital, tmp_path):
    h = silent_site(hospital)
    (tmp_path / "onsets.csv").write_text(f"CSN,Time zero\n90010,{ONSET.isoformat()}\n")
    (data,) = (
        Loader(StayOptions(None, tmp_path / "onsets.csv", database=h.table["database"]))
        .load([])
        .sets
    )
    assert {stay.patient: stay.sepsis.onset_hour for stay in data.stays} == {
        "ill": None,
        "well": 2,
        "staying": None,
    }


def test_withheld_medications_are_unknown_and_retention_takes_old_treatments(
    cli, hospital, tmp_path
):
    h = silent_site(hospital)
    h.ehr.admit(replace(well("late", until=1), admitted=h.clock()))
    h.ehr.faults.withheld |= {"MedicationRequest"}
    h.run(65).ehr.discharge("late")
    h.ehr.discharge("staying")
    h.run(5).skip(hours=2).run()
    cli("label", "--database", h.table["database"], "-o", tmp_path / "onsets.csv")
    assert (
        "the medications could not be read"
        in (tmp_path / "onsets.csv").read_text().splitlines()[-1]
    )

    keys, later = read_keys([h.folder / "audit.key"]), h.clock() + 24 * HOUR
    while prune(h.service.database, h.service.chain, keys, later, later):
        pass
    with h.service.database.reading() as db:
        assert db.scalar(select(func.count()).select_from(visits)) == 0
