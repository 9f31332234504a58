from sepsis_cds.audit.wording import what_changed
from sepsis_cds.trail import records
from sepsis_cds.trail.events import SettingsChanged


def test_a_change_of_mode_is_recorded_with_its_approver_and_a_plain_restart_is_not(hospital):
    h = hospital(mode="silent")
    h.restart()
    h.restart(mode="live", change={"approver": "Sepsis committee", "reason": "Validated"})
    first, second = h.audit("change")
    assert (first["mode"], second["approver"]) == ("silent", "Sepsis committee")
    assert {"what": "settings.mode", "from": "silent", "to": "live"} in second["changed"]


def test_a_change_inside_a_new_table_or_a_list_of_tables_is_named(hospital):
    h = hospital()
    trust = h.table["trust"] | {"issuers": [h.table["trust"]["issuers"][0] | {"sub": "client"}]}
    h.restart(units={"Medical ICU": {"mode": "silent"}}, trust=trust)
    with h.service.database.reading() as db:
        said = what_changed(records.newest(SettingsChanged, db).event)
    assert "trust.issuers.1.sub from nothing to client" in said
    assert "units.Medical ICU.mode from nothing to silent" in said
