import pytest

from sepsis_engine import InputError
from sepsis_engine.chart import Chart
from sepsis_engine.finding import find
from sepsis_engine.red_flags import RedFlags
from sepsis_engine.stays import Case
from tests.cds_hooks.contexts import NOW, ago, assessment, reading

LACTATE = reading("lactate", 4.0, 2)


def raised(*readings, rules=None):
    return find(
        assessment(0.01), Case(Chart.of(readings), NOW, 60, None), rules or RedFlags.load()
    ).flag_keys


def pressures(*values):
    return [reading("mean_bp", v, (len(values) - i) / 2) for i, v in enumerate(values)]


def test_sustained_low_pressure_with_a_high_lactate_is_shock():
    assert raised(*pressures(80, 62, 60), LACTATE) == ("shock", "high_lactate")


@pytest.mark.parametrize(
    "readings",
    [
        [*pressures(80, 80, 60), LACTATE],
        [*pressures(60, 60, 70), LACTATE],
        [*pressures(60, 70, 60), LACTATE],
        [*pressures(65, 65), LACTATE],
        [*pressures(60, 60), reading("lactate", 4.5, 7)],
        [*pressures(60, 60), LACTATE, reading("lactate", 2.0, 1)],
        [*pressures(60, 60), LACTATE._replace(known=ago(-1))],
    ],
)
def test_a_blip_a_recovery_and_an_old_or_unissued_lactate_are_not(readings):
    assert raised(*readings) in ((), ("high_lactate",))


def test_a_cuff_without_a_mean_counts_but_yields_to_a_measured_mean():
    cuff = [reading(name, v, h) for h in (1, 2) for name, v in (("sys_bp", 80), ("dias_bp", 45))]
    assert raised(*cuff, LACTATE) == ("shock", "high_lactate")
    measured = reading("mean_bp", 70, 1)._replace(known=NOW)
    assert raised(*cuff, LACTATE, measured) == ("high_lactate",)


def test_a_site_can_add_a_rule_and_disable_one(tmp_path):
    (tmp_path / "flags.toml").write_text(
        "shock.enabled = false\nhigh_lactate.enabled = false\n"
        '[lactate]\nlabel = "Lactate"\n'
        'when = [{variable = "lactate", at_least = 4, within_hours = 6}]'
    )
    rules = RedFlags.load(tmp_path / "flags.toml")
    assert raised(*pressures(60, 60), LACTATE, rules=rules) == ("lactate",)


def test_a_condition_without_a_bound_is_refused(tmp_path):
    (tmp_path / "flags.toml").write_text('shock.when = [{variable = "lactate", within_hours = 6}]')
    with pytest.raises(InputError, match=r"shock\.when\.0: give either below or at_least"):
        RedFlags.load(tmp_path / "flags.toml")
