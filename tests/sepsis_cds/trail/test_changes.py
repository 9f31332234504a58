def test_a_change_of_mode_is_recorded_with_its_approver_and_a_plain_restart_is_not(hospital):
    h = hospital(mode="silent")
    h.restart()
    h.restart(mode="live", change={"approver": "Sepsis committee", "reason": "Validated"})
    first, second = h.audit("change")
    assert (first["mode"], second["approver"]) == ("silent", "Sepsis committee")
    assert {"what": "settings.mode", "from": "silent", "to": "live"} in second["changed"]
