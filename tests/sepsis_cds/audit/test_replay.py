import pytest

from sepsis_engine import orders
from tests.sepsis_cds.audit.scenes import other_model, rotate, shocked
from tests.sepsis_cds.harness import septic


def test_all_replays_after_a_correction_new_rules_a_new_model_and_an_upgrade(
    cli, hospital, database, monkeypatch
):
    h = hospital(shocked(), septic(), database=database).run()
    card = h.cards("shocked")[0]
    h.ehr.correct(h.ehr.truth("shocked")[-1].source, 55)
    (flags := h.folder / "flags.toml").write_text("severe_hypotension.enabled = false")
    (costs := h.folder / "orders.toml").write_text("orders.bmp.cost = 900\norders.cbc.cost = 900")
    model = other_model(h.service.runner.scorer.model, h.folder / "model")
    h.run(5).restart(model=model, alerts={"red_flags_file": flags, "orders_file": costs})
    rotate(h)
    h.run(5)
    first, *_, last = (each.result for each in h.assessments("shocked"))
    assert first.risk != last.risk
    assert (last.flags, {"bmp", "cbc"} & set(last.orders)) == ((), set())
    for key in list(orders.ORDERS):
        monkeypatch.delitem(orders.ORDERS, key)

    count = len(h.audit("assessment"))
    ran = cli("audit", "replay", "--database", database)
    assert (ran.code, ran.out) == (0, f"Replayed {count}: {count} the same, 0 different.\n")
    ran = cli("audit", "replay", "--card", card["uuid"], "--database", database, "--read-only-copy")
    assert "the same, from 15 values. Risk was" in ran.out


@pytest.mark.parametrize(
    ("script", "what"),
    [
        (
            "UPDATE readings SET value = 60 WHERE variable = 'heart_rate'",
            "the values used, the risk",
        ),
        ("UPDATE assessments SET age = 19", "the patient's age"),
        ("UPDATE artefacts SET content = x'00' WHERE kind = 'model'", "the model, mapping or"),
    ],
)
def test_an_edit_to_what_was_known_makes_it_different(cli, morning, script, what):
    morning.run(script)
    ran = cli("audit", "replay", "--card", morning.card["uuid"], *morning.options)
    assert (ran.code, f"DIFFERENT in {what}" in ran.out) == (1, True)


def test_replaying_nothing_is_not_a_success(cli, morning):
    ran = cli("audit", "replay", "--to", "2020-01-01", *morning.options)
    assert (ran.code, "no assessment" in ran.err) == (1, True)
