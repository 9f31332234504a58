import pytest

from sepsis_cds.store import patients
from sepsis_cds.store.copying import copy_database
from sepsis_engine import InputError
from tests.sepsis_cds.audit.scenes import SETTINGS, eventful_morning, verified, ward
from tests.sepsis_cds.harness import well


def test_a_pilot_moves_to_postgresql_and_goes_on_with_its_trail_whole(
    cli, hospital, database, postgres
):
    h = hospital(*ward(), database=database, **SETTINGS)
    card = eventful_morning(h)
    with h.service.database.writing() as db:
        forgotten = patients.ensure(db, "forgotten")
        patients.forget(db, [forgotten])
    before, target = h.assessments("shocked"), postgres.new_database()
    h.close()

    assert cli("database", "copy", database, target).code == 0
    h.restart(database=target)
    assert h.assessments("shocked") == before
    h.ehr.admit(well("new"))
    assert h.run(65).state("new").key > forgotten
    assert verified(h).problems == []
    replay = ("audit", "replay", "--card", card["uuid"], "--read-only-copy", "--database")
    assert cli(*replay, target).code == 0
    assert "already holds data" in cli("database", "copy", database, target).err


def test_nothing_is_copied_from_a_service_that_still_runs(hospital, database, postgres):
    h, target = hospital(well(), database=database).run(), postgres.new_database()

    def with_a_call(tables, _label):
        h.cards("well")
        return tables

    with pytest.raises(InputError, match="stop the service"):
        copy_database(h.table["database"], target, with_a_call)
    h.close()
    assert copy_database(h.table["database"], target) > 0
