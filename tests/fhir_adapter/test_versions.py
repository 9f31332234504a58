from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.fhir_adapter.samples import READER, observation, values

EARLY, LATE = "2026-03-01T12:00:00+01:00", "2026-03-01T11:30:00Z"


def copy(value, **more):
    return observation("lactate", value, "mmol/L", **more)


@pytest.mark.parametrize(
    ("copies", "expected"),
    [
        ([copy(9, meta={"lastUpdated": EARLY}), copy(1, meta={"lastUpdated": LATE})], [1]),
        ([copy(9, meta={"versionId": "9"}), copy(1, meta={"versionId": "10"})], [1]),
        ([copy(9, status="preliminary"), copy(5), copy(1, status="corrected")], [1]),
        ([copy(9, issued=EARLY), copy(1, issued=LATE)], [1]),
        ([copy(9, meta={"lastUpdated": LATE}), copy(None, status="cancelled", subject=None)], []),
        (
            [
                copy(9, status="cancelled", meta={"versionId": "1"}),
                copy(1, meta={"versionId": "2"}),
            ],
            [1],
        ),
        ([copy(9), copy(99, status="corrected")], []),
        ([copy(2, id=None), copy(2, id=None), copy(3, id=None)], [2, 3]),
        ([copy(2), copy(3, subject={"reference": "Patient/q"})], [2, 3]),
    ],
)
def test_the_latest_version_counts_in_any_order(copies, expected):
    for order in permutations(copies):
        assert sorted(values(order).get("lactate", [])) == expected


def test_copies_that_differ_and_cannot_be_ordered_are_refused():
    (result,) = READER.read_all([copy(9), copy(1)])
    assert (result.values, [r.reason for r in result.refusals]) == ((), ["conflicting_versions"])


def test_a_result_moved_to_another_patient_leaves_the_first():
    moved = copy(9, subject={"reference": "Patient/q"}, meta={"versionId": "2"})
    (result,) = READER.read_all([moved, copy(9, meta={"versionId": "1"})])
    assert result.patient_id == "q"


MOMENTS = st.sampled_from([None, EARLY, LATE])
COPIES = st.builds(
    copy,
    st.sampled_from([1, 2, 99]),
    id=st.sampled_from("ab"),
    status=st.sampled_from(["preliminary", "final", "corrected", "entered-in-error"]),
    issued=MOMENTS,
    subject=st.sampled_from([None, {"reference": "Patient/p"}, {"reference": "Patient/q"}]),
    meta=st.fixed_dictionaries({"lastUpdated": MOMENTS, "versionId": st.sampled_from("12x")}),
)


@given(st.lists(COPIES, min_size=2, max_size=6), st.randoms())
def test_neither_order_nor_repetition_of_entries_changes_the_results(entries, random):
    shuffled = random.sample(entries * 2, 2 * len(entries))
    assert set(READER.read_all(shuffled)) == set(READER.read_all(entries))
