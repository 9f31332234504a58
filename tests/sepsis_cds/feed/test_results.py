import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fhir_adapter.results import Refusal, Result, Stage, Value
from sepsis_cds.feed.inbox import InboxJob
from sepsis_cds.feed.receiving import receive
from sepsis_cds.ingest.copies import counted_once
from sepsis_cds.ingest.versions import new_versions
from sepsis_cds.service import open_service
from sepsis_cds.store import inbox
from sepsis_engine import HOUR
from tests.hl7v2 import labs, message, obx, pid, segment, vitals
from tests.sepsis_cds.harness import LONG_AGO, START, well

DRAWN, MINUTE = START - timedelta(minutes=20), timedelta(minutes=1)
INPATIENT, OUTPATIENT = ["PV1|1|I"], ["PV1|1|O"]


def lactate(h, value, status="F", at=DRAWN, **more):
    return labs("MRN-well", h.skip(seconds=61).clock(), {"lactate": value}, at, status, **more)


def lactates(h, name="well"):
    return sorted(
        r.value for r in h.held(name) if r.variable == "lactate" and r.time > START - HOUR
    )


def sweep(h):
    h.skip(minutes=61).run()


def audit(cli, h, *command):
    where = ("--database", h.table["database"], "--key-file", h.folder / "audit.key")
    return cli("audit", *command, *where)


def test_a_lactate_pages_with_no_poll_and_its_correction_and_deletion_rescore(fed, database, cli):
    h = fed(well(), database=database)
    h.requests.clear()
    h.send(lactate(h, 6.2))
    assert "Lactate of 4" in json.loads(h.pages[0].content)["warnings"][0]
    (card,) = h.cards("well")
    assert h.send(lactate(h, 1.2, "C")).latest("well").result.flags == ()
    assert lactates(h) == [1.2]
    assert lactates(h.send(lactate(h, '""', "D"))) == []
    assert audit(cli, h, "verify").code == audit(cli, h, "replay", "--card", card["uuid"]).code == 0
    story = " ".join(audit(cli, h, "timeline", "well").out.split())
    assert "(corrected from 6.2)" in story
    assert "was retracted" in story


def test_a_resend_changes_nothing_but_a_reused_control_id_is_a_new_message(fed, database):
    h = fed(well(), database=database)
    first = lactate(h, 2.5, f10="1")
    h.send(first, lactate(h, 1.5, "C", f10="1"))
    before = h.state("well").revision
    h.send(first, first.replace(b"EHR||||2026030112", b"EHR||||2026030113", 1))
    assert (h.inbox(), h.state("well").revision, lactates(h)) == (["used"] * 2, before, [1.5])


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize(
    ("sent", "left"),
    [
        ("P2 F3", [3]), ("F3 P2", [3]), ("P2 P3", [3]), ("P2 X", []), ("P2 U", [2]), ("F3 R5", [3]),
        ("F3 I", [3]), ("F3 D F5", [5]), ("F3 X P2", [2]), ("P2 F", [2]), ("F3 C5 F5", [5]),
    ],
)  # fmt: skip
def test_versions_of_a_result_settle_as_their_statuses_say(fed, sent, left, together):
    h = fed(well())
    messages = [lactate(h, each[1:], each[0]) for each in sent.split()]
    for batch in [messages] if together else zip(messages):
        h.send(*batch)
    assert lactates(h) == left


def test_an_older_version_that_is_delivered_late_does_not_undo_a_correction(fed):
    h = fed(well())
    first, corrected = lactate(h, 3), lactate(h, 5, "C")
    assert lactates(h.send(corrected).send(first)) == [5]


@pytest.mark.parametrize("order", ["FC", "CF"])
def test_a_correction_wins_though_the_report_time_stays_the_same(fed, order):
    h, obr = fed(well()), segment("OBR", f3="L1", f4="PANEL", f7=DRAWN, f22=START)
    sent = {
        status: message(
            "ORU^R01",
            h.skip(minutes=2).clock(),
            pid("MRN-well"),
            obr,
            obx("lactate", value, status=status),
        )
        for status, value in (("F", 1.2), ("C", 6))
    }
    assert lactates(h.send(sent[order[0]]).send(sent[order[1]])) == [6]


def test_the_samples_of_a_standing_order_are_apart_but_a_correction_may_move_ones_time(fed):
    h, earlier = fed(well()), DRAWN - 30 * MINUTE
    assert lactates(h.send(lactate(h, 6)).send(lactate(h, 1.5, at=earlier))) == [1.5, 6]
    assert lactates(h.send(lactate(h, 1.7, "C", earlier))) == [1.7, 6]
    assert lactates(h.send(lactate(h, 5, "C", DRAWN + MINUTE))) == [1.7, 5]


def test_cancelling_a_duplicate_order_leaves_the_real_result(fed):
    h = fed(well())
    h.ehr.add("well", "lactate", 7, DRAWN)
    assert lactates(h.run(5).send(lactate(h, "", "X", order="duplicate"))) == [7]


@pytest.mark.parametrize("first", ["feed", "fhir"])
@pytest.mark.parametrize("change", ["feed D", "feed C", "retract", "vanish", "correct", "both"])
def test_a_result_that_comes_both_ways_counts_once_and_either_way_can_change_it(
    fed, cli, first, change
):
    h = fed(well())
    if first == "feed":
        h.send(lactate(h, 4.5))
    name = h.ehr.add("well", "lactate", 4.5, DRAWN + timedelta(seconds=17))
    h.run(5)
    assert lactates(h.send(lactate(h, 4.5)) if first == "fhir" else h) == [4.5]
    assert len(h.pages) == 1

    h.skip(minutes=2)
    if change in ("correct", "both"):
        h.ehr.correct(name, 1.5)
    if change in ("retract", "vanish"):
        getattr(h.ehr, change)(name)
    if change in ("feed D", "feed C", "both"):
        h.send(lactate(h, '""', "D") if change == "feed D" else lactate(h, 1.5, "C"))
    for _ in range(2):
        sweep(h)
        assert lactates(h) == ([1.5] if change in ("feed C", "correct", "both") else [])
    assert audit(cli, h, "verify").code == 0


@pytest.mark.parametrize(("change", "left"), [("retract", []), ("correct", [1.5])])
def test_a_change_that_the_feed_lost_reaches_a_value_that_no_poll_had_seen(fed, change, left):
    h = fed(well())
    h.send(lactate(h, 4.5))
    name = h.ehr.add("well", "lactate", 4.5, DRAWN)
    h.ehr.retract(name) if change == "retract" else h.ehr.correct(name, 1.5)
    assert lactates(h.run(5)) == left


def test_a_deletion_reaches_a_value_from_before_the_feed_and_holds_against_a_slow_ehr(fed):
    h = fed(well())
    h.ehr.add("well", "lactate", 4.5, DRAWN)
    assert lactates(h.run(5).send(lactate(h, '""', "D"))) == []
    h.send(lactate(h, 5.5, at=DRAWN + MINUTE, order="L2"))
    issued = h.clock()
    h.send(lactate(h, '""', "D", DRAWN + MINUTE, order="L2"))
    h.ehr.add("well", "lactate", 5.5, DRAWN + MINUTE, issued)
    assert lactates(h.run(10)) == []


def test_a_value_that_fhir_showed_only_as_retracted_does_not_count_when_the_feed_brings_it(fed):
    h = fed(well())
    late, other = lactate(h, 4.5), lactate(h, 2.5, order="L2")
    h.ehr.retract(h.ehr.add("well", "lactate", 4.5, DRAWN))
    assert lactates(h.run(5).send(late)) == []
    assert lactates(h.send(other)) == [2.5]


def test_retracting_a_mistyped_entry_does_not_take_its_replacement_along(fed):
    h = fed(well())
    h.send(lactate(h, 6.1))
    h.ehr.retract(h.ehr.add("well", "lactate", 1.6, DRAWN))
    assert lactates(h.run(5)) == [6.1]


_CHANGES = st.tuples(st.integers(0, 1), st.sampled_from([None, 2.0, 3.0]))


@given(st.lists(_CHANGES, min_size=1, max_size=6), st.randoms(use_true_random=False))
def test_however_the_routes_interleave_they_end_with_the_charts_values_once_each(changes, rng):
    """Two results of one minute. The feed tells every change, and a poll only the latest."""
    history, chart, told = [], {}, []

    def take(prefix, said):
        results = {}
        for number, (value, shown, at) in said.items():
            name, at = f"{prefix}{number}", START + 2 * at * MINUTE
            values = (Value("lactate", (value or shown) + 5 * number, "c", "", ""),)
            gone = (Refusal("retracted", "", "lactate"),)
            results[name] = (
                Result(name, "p", None, DRAWN, at, values, (), at)
                if value
                else Result(name, "p", None, DRAWN, at, (), gone, at, None, Stage.IN_ERROR, values)
            )
        held = {(v.observation, v.variable): v for v in history}
        new = new_versions(results.values(), held, LONG_AGO, START, False)
        history.extend(counted_once(new, results, history, held))

    for at, (number, value) in enumerate(changes):
        if value or number in chart:
            chart[number] = (value, value or chart[number][1], at)
            told.append({number: chart[number]})
        if rng.random() < 0.5:
            take("fhir", chart)
        while told and rng.random() < 0.6:
            take("hl7:", told.pop(0))
    for said in told:
        take("hl7:", said)
    take("fhir", chart)
    counted = [v.value for v in {v.observation: v for v in history}.values() if v.value]
    assert sorted(counted) == sorted(v + 5 * n for n, (v, _, _) in chart.items() if v)


def test_a_message_is_held_until_the_ehr_has_its_patient_and_then_used(fed, database):
    h = fed(database=database)
    h.send(lactate(h, 6.2, before=INPATIENT))
    assert (h.inbox(), h.pages, h.gauge('feed_unused_messages{state="held"}')) == (
        ["unmatched"],
        [],
        1,
    )
    h.ehr.admit(well())
    assert (h.run(5).run().inbox(), lactates(h), len(h.pages)) == (["used"], [6.2], 1)


def test_another_birth_date_or_a_number_that_two_patients_have_is_never_guessed(fed):
    h = fed(well(), well("twin"), well("other"))
    h.send(lactate(h, 6.2, born=date(1955, 1, 6)))
    h.ehr.records["other"].patient = replace(well("other"), mrn="MRN-twin")
    sweep(h)
    h.send(labs("MRN-twin", h.clock(), {"lactate": 6.2})).run(20)
    assert (h.inbox(), h.pages) == (["birth_date_differs", "unmatched"], [])
    h.skip(hours=49).run(10)
    assert h.gauge('feed_unused_messages{state="held"}') == 0


def test_each_patient_of_one_message_gets_their_own_results(fed):
    h = fed(well(), well("next"))
    order = segment("OBR", f3="L1", f4="PANEL", f7=DRAWN)
    parts = [pid("MRN-well"), order, obx("lactate", 1.1), pid("MRN-next"), order, obx("lactate", 5)]
    h.send(message("ORU^R01", START, *parts))
    assert (lactates(h), lactates(h, "next")) == ([1.1], [5])


def test_the_clinics_results_and_those_of_a_unit_that_is_off_are_neither_kept_nor_looked_up(fed):
    h = fed(well(unit="Hospice"), units={"Hospice": {"mode": "off"}})
    h.requests.clear()
    h.send(lactate(h, 6.2), vitals("MRN-visitor", START, {"spo2": 80}, before=OUTPATIENT))
    assert (h.inbox(), h.held("well"), h.requests) == (["ignored"] * 2, [], [])


def test_a_message_that_the_service_fails_on_is_set_aside_and_used_when_sent_again(
    fed, monkeypatch
):
    h, read = fed(well()), InboxJob._gather

    def failing(self, this, item, *rest):
        assert b"6.2" not in item.stored.content
        return read(self, this, item, *rest)

    sent = [lactate(h, 2, order="1"), lactate(h, 6.2, order="2"), lactate(h, 3, order="3")]
    monkeypatch.setattr(InboxJob, "_gather", failing)
    assert (h.send(*sent).inbox(), lactates(h)) == (["used", "internal", "used"], [2, 3])
    monkeypatch.undo()
    assert (h.send(*sent).inbox(), lactates(h)) == (["used"] * 3, [2, 3, 6.2])


def test_two_replicas_use_each_message_once_and_in_order(fed, postgres):
    h = fed(well(), database=postgres.new_migrated_database())
    with h.service.database.writing() as db:
        for number in range(30):
            sent = labs("MRN-well", START, {"lactate": 1 + number / 10}, DRAWN, "C")
            inbox.add(db, receive(sent, True, h.service.settings.feed, START).arrivals)
    before = h.state("well").revision
    with (
        open_service(h.service.settings, h.clock, h.ehr.transport()) as other,
        ThreadPoolExecutor() as pool,
    ):
        while "waiting" in h.inbox():
            list(pool.map(lambda service: service.feed.inbox.use_next(), (h.service, other)))
    assert (lactates(h), h.state("well").revision - before) == ([3.9], 30)
