from dataclasses import replace
from datetime import UTC

import pytest

from cds_hooks.policy import Rule
from sepsis_cds.audit.selection import Selection, patients_by_mrn
from sepsis_cds.audit.timeline import timeline
from sepsis_cds.store import schema
from sepsis_cds.trail import Entry
from sepsis_cds.trail.events import DataViewed
from tests.sepsis_cds.audit.scenes import shocked
from tests.sepsis_cds.harness import well


def story(cli, morning, *arguments):
    ran = cli("audit", "timeline", *arguments, *morning.options)
    assert (ran.code, ran.err) == (0, "")
    return ran.out


def lines(h, name):
    with h.service.database.reading() as db:
        return list(timeline(db, Selection(h.state(name).key), UTC))


def test_it_says_in_order_what_arrived_what_was_shown_and_who_responded(cli, morning):
    rest = story(cli, morning, "mrn-shocked ")
    assert "\x1b" not in rest
    for told in (
        "Name of shocked, MRN MRN-shocked",
        "Sunday 01 March 2026, CST",
        "Filled in afterwards",
        "06:02  values    Values taken 2026-03-01 03:30 CST reached us: Heart rate 130/min",
        "A page was delivered",
        "Practitioner/a opened the chart. A card was shown, because",
        Rule.RED_FLAG.explanation,
        "Practitioner/b accepted the card",
        "Reason: Not sepsis",
        f"No card was shown, because {Rule.SNOOZED.explanation}. Held back:",
        "Temperature, taken 2026-03-01 06:03 CST, was refused: the value was outside",
        "Lactate 3.5 mmol/L (corrected from 3)",
        "The service was down",
        "mode from live to silent. Approver: The committee",
        "transfer to Theatre",
        "No card was shown, because the unit was in silent mode",
    ):
        assert told in rest
        rest = rest.partition(told)[2]


@pytest.mark.parametrize("number", ["MRN-twin", "MRN-well"])
def test_either_number_of_a_merged_patient_gives_both_records(cli, morning, number):
    text = story(cli, morning, "--mrn", number)
    assert text.startswith("Name of well")
    assert text.count("merged the record twin into well") == 1
    for told in (
        "Heart rate 132/min",
        "had left ICU. (Under the former record twin.)",
        f"No card was shown, because {Rule.BELOW_HIGH.explanation}",
        "was retracted in the EHR",
        "could not be read in full from the EHR (forbidden)",
        "Monitoring ended",
    ):
        assert told in text


def test_a_period_includes_the_downtime_and_snooze_that_began_before_it(cli, morning):
    period = ("--from", "1 March 2026 8:10am", "--to", "2026-03-01 08:20")
    text = story(cli, morning, "MRN-shocked", *period)
    assert [line.split()[1] for line in text.splitlines()[4:]] == ["snooze", "gap"]
    assert "Nothing was recorded" in story(cli, morning, "MRN-shocked", "--to", "2026-02-28")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["0"], "leading zeros"), ([], "name the patient"), (["1", "--to", "1/3/2026"], "could be")],
)
def test_a_mistake_is_named(cli, morning, arguments, cause):
    ran = cli("audit", "timeline", *arguments, *morning.options)
    assert (ran.code, cause in ran.err) == (1, True)


def test_two_unmerged_patients_with_one_number_are_never_mixed(cli, hospital):
    h = hospital(well("a"), replace(well("b"), mrn="MRN-a")).run()
    ran = cli("audit", "timeline", "MRN-a", "--database", h.table["database"])
    assert "Patient/a or Patient/b" in ran.err


def test_an_excluded_unit_a_ward_view_and_a_former_number_all_show(hospital, database):
    h = hospital(shocked(), database=database, units={"icu": {"mode": "off"}}).run(10)
    key = h.state("shocked").key
    h.cards("shocked")
    with h.service.database.writing() as db:
        view = Entry(DataViewed(page="ward", patients=[key]), user_id="nurse")
        h.service.chain.append(db, h.clock(), [view, view])
        db.execute(schema.patients.update().values(mrn="renumbered"))
        assert [patient.key for patient in patients_by_mrn(db, "MRN-shocked")] == [key]
    text = "\n".join(line.text for line in lines(h, "shocked"))
    assert "because the unit was excluded from monitoring" in text
    assert f"No card was shown, because {Rule.UNIT_OFF.explanation}" in text
    assert text.count("nurse viewed the ward page") == 2


def test_a_service_that_keeps_running_shows_no_gap_and_an_ignored_card_says_so(hospital):
    h = hospital(shocked(until=0), paging=True).run(75)
    h.cards("shocked")
    told = lines(h, "shocked")
    assert "gap" not in {line.kind for line in told}
    assert told[-1].text.endswith("No response was recorded.")


def test_a_gap_shows_even_if_the_service_never_came_back_to_record_it(hospital):
    h = hospital(shocked(), well(), paging=True).run().skip(hours=3)
    h.cards("well")
    last = lines(h, "shocked")[-1]
    assert (f"{last.at:%H:%M}", last.text) == (
        "13:10",
        "There was no current score until 2026-03-01 15:02 UTC. That was still so at the "
        "trail's end.",
    )


def test_a_card_is_shown_as_sent_with_the_values_known_then(cli, morning):
    text = cli("audit", "card", morning.card["uuid"].upper(), *morning.options).out
    assert all(line in text for line in morning.card["detail"].splitlines())
    assert "Sent to Practitioner/a, who opened the chart at 2026-03-01 06:02 CST" in text
    assert "overridden; Not sepsis" in text
    values = text.partition("The 15 values that it saw:\n")[2]
    assert (len(values.splitlines()), "Lactate" in values) == (15, False)
    refused = " ".join(cli("audit", "card", "x", *morning.options).err.split())
    assert ("no card in sqlite:" in refused, "has that id" in refused) == (True, True)
