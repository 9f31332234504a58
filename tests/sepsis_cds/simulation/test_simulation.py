"""A few of the days that `python -m benchmarks.simulation` runs by the thousand."""

import pytest

from tests.sepsis_cds.simulation.day import simulate
from tests.sepsis_cds.simulation.old_faults import OLD_FAULTS, put_fault_back
from tests.sepsis_cds.simulation.oracle import BrokenPropertyError


@pytest.mark.parametrize("seed", [375, 705, 711])
def test_a_day_keeps_all_six_properties(seed, tmp_path):
    assert simulate(seed, tmp_path).pagers.received


def test_so_does_a_day_with_three_replicas_on_postgresql(tmp_path, postgres):
    assert simulate(20, tmp_path, postgres.new_migrated_database(), replicas=3).pagers.received


def test_a_fault_that_is_put_back_fails_and_the_seed_replays_it(tmp_path_factory, monkeypatch):
    put_fault_back("an_episode_ends_on_a_unit_that_is_not_live", monkeypatch)
    failures = []
    for _ in range(2):
        with pytest.raises(BrokenPropertyError, match="Nothing erased") as failure:
            simulate(0, tmp_path_factory.mktemp("day"))
        failures.append((str(failure.value), *failure.value.__notes__))
    assert failures[0] == failures[1]
    assert failures[0][1].endswith("python -m benchmarks.simulation --seed 0")


@pytest.mark.parametrize("name", OLD_FAULTS)
def test_each_old_fault_names_code_that_still_exists(name, monkeypatch):
    try:
        put_fault_back(name, monkeypatch)
    except AttributeError as error:
        pytest.fail(f"the fault can no longer be put back: {error}")
