from dataclasses import replace

import pytest

from sepsis_cds.cohorts import labels
from sepsis_cds.cohorts.cohort import Cohort, in_scope, inpatient
from sepsis_cds.files import Tally
from sepsis_cds.files.onsets import Onset
from sepsis_cds.files.reader import EncounterFacts
from sepsis_engine import HOUR, InputError
from sepsis_engine.stays import SepsisLabel, StaySet
from tests.engine.patients import ADMITTED, reading, stay

BLANK = stay([])


def visit(name, start=0, hours=100):
    """The name's part before any dash is the patient."""
    return replace(BLANK, id=name, admitted=ADMITTED + start * HOUR, hours=hours)


def visits_of(stays):
    return {s.id: EncounterFacts(s.id.partition("-")[0], frozenset({f"007{s.id}"})) for s in stays}


def joined(stays, *rows, unlisted=None):
    onsets = [
        Onset(number, name, None if hour is None else ADMITTED + hour * HOUR)
        for number, (name, hour) in enumerate(rows, 2)
    ]
    tally, visits = Tally(), visits_of(stays)
    found = labels.label(stays, visits, labels.match(onsets, stays, visits, tally), unlisted, tally)
    return {s.id: s.sepsis.onset_hour for s in found}, "\n".join(tally.notes())


def test_an_encounter_absent_from_the_list_had_no_sepsis_and_the_notes_say_so():
    found, notes = joined([visit("a"), visit("b")], ("a", 60.9))
    assert found == {"a": 60, "b": None}
    assert "taken to have no sepsis, since the list omits them: 1 (b)" in notes


def test_an_encounter_is_found_by_its_number_even_without_the_leading_zeros():
    assert joined([visit("1"), visit("2")], ("71", 5))[0] == {"1": 5, "2": None}


def test_an_earlier_onset_is_present_on_arrival_and_a_later_one_is_never_taken_as_well():
    found, notes = joined([visit(n) for n in "abc"], ("a", -2), ("b", 101), ("c", 0))
    assert found == {"a": 0, "c": 0}
    assert "the onset is after they end: 1 (row 3)" in notes


def test_rows_that_match_no_stay_are_reported_and_too_many_refuse_the_list():
    assert "match no stay: 1 (row 3)" in joined([visit("a")], ("a", 5), ("x", 5))[1]
    with pytest.raises(InputError, match=r"2 from the same period match none, such as row 3"):
        joined([visit("a")], ("a", 5), ("x", 5), ("y", 5))


def test_the_first_of_two_episodes_counts_but_rows_may_not_disagree():
    assert joined([visit("a")], ("a", 70), ("a", 9))[0] == {"a": 9}
    with pytest.raises(InputError, match="rows 2 and 3 disagree"):
        joined([visit("a")], ("a", 70), ("a", None))


def test_a_patients_hours_count_once_and_never_as_well_around_their_onset():
    septic = [visit("p-ed", 0, 6), visit("p-ward", 6), visit("p-next", 900)]
    other = [visit("q-all"), visit("q-icu", 10, 20), visit("q-after", 99.5)]
    found, _ = joined([*septic, *other], ("p-ed", 4))
    assert found == {"p-ed": 4, "p-next": None, "q-all": None, "q-after": None}


def test_a_list_that_also_clears_stays_must_say_what_the_absent_ones_are():
    stays, rows = [visit(n) for n in "abc"], (("a", 5), ("b", None))
    with pytest.raises(InputError, match="--unlisted"):
        joined(stays, *rows)
    assert joined(stays, *rows, unlisted="left-out")[0] == {"a": 5, "b": None}
    assert joined(stays, *rows, unlisted="no-sepsis")[0] == {"a": 5, "b": None, "c": None}


def test_a_list_that_stops_long_before_the_stays_do_is_refused():
    stays = [visit(str(n), 24 * n, 20) for n in range(1, 200)]
    with pytest.raises(InputError, match="--from and --to"):
        joined(stays, *((str(n), 24 * n + 5) for n in range(1, 50, 5)))
    assert len(joined(stays, *((str(n), 24 * n + 5) for n in range(1, 190, 5)))[0]) == 199


def test_clinic_visits_and_unmonitored_classes_are_not_stays():
    stays = [visit(code) for code in ("IMP", "AMB", "EMER")]
    visits = {s.id: EncounterFacts(s.id, class_code=s.id) for s in stays}
    assert [s.id for s in inpatient(stays, visits, (), Tally())] == ["IMP", "EMER"]
    assert [s.id for s in inpatient(stays, visits, ["imp"], Tally())] == ["IMP"]


def test_children_and_empty_stays_do_not_dilute_the_rate_of_false_alarms():
    adult = stay([reading("heart_rate", 80, 1)])
    assert in_scope([adult, replace(adult, age=9), BLANK], Tally()) == [adult]


def test_a_split_keeps_each_patient_on_one_side_and_shares_out_the_septic():
    stays = [
        replace(visit(f"{n}-{again}"), sepsis=SepsisLabel(n if n < 9 and again else None))
        for n in range(30)
        for again in range(2)
    ]
    cohort = Cohort([StaySet("all", stays)], visits_of(stays), [])
    kept, aside = cohort.split(cohort.sets[0], 3)
    assert not set(map(cohort.patient, kept.stays)) & set(map(cohort.patient, aside.stays))
    assert (len(aside.stays), sum(s.sepsis != SepsisLabel(None) for s in aside.stays)) == (20, 3)
    held, (note,) = replace(cohort, sets=[kept, *cohort.sets]).held_out()
    assert (held, note[-4:]) == (aside, ": 40")
