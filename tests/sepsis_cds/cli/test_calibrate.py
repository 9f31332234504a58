import json
import shutil
import subprocess
import sys
from dataclasses import replace
from zoneinfo import ZoneInfo

import pytest

from sepsis_cds.cli.labelled import Loader
from sepsis_cds.cli.options import StayOptions
from sepsis_engine import HOUR, VARIABLES, InputError
from sepsis_engine.manifest import sealed
from sepsis_engine.model import Model
from tests.engine.patients import ADMITTED, wandering
from tests.fhir_adapter.samples import encounter, observation, patient
from tests.sepsis_cds.harness import START, septic, well
from tests.sepsis_cds.processes import site_file

pytestmark = pytest.mark.slow

ZONE = "America/Chicago"
ONSET_HOUR = 6


def export(folder, count, septic_hours=ONSET_HOUR + 4):
    """A bulk export in which every second stay is septic, and the coordinator's list."""
    resources, rows = [], ["Sepsis review", "CSN;Onset date;Onset time"]
    for n in range(count):
        onset = None if n % 2 else ONSET_HOUR
        made_up = wandering(n, ONSET_HOUR + 4, onset, ("heart_rate", "temperature"))
        end = ADMITTED + (septic_hours if onset else made_up.hours) * HOUR
        number = [{"value": f"00{n + 500}"}]
        resources.append(patient(f"p{n}"))
        resources.append(
            encounter(f"e{n}", ADMITTED.isoformat(), end.isoformat(), f"p{n}", identifier=number)
        )
        for i, r in enumerate(made_up.chart.readings()):
            facts = {"subject": {"reference": f"Patient/p{n}"}, "id": f"o{n}-{i}"}
            facts["effectiveDateTime"] = r.time.isoformat()
            resources.append(observation(r.variable, r.value, VARIABLES[r.variable].unit, **facts))
        if onset:
            at = (ADMITTED + (onset + 0.5) * HOUR).astimezone(ZoneInfo(ZONE))
            rows.append(f"{n + 500};{at:%d %b %Y;%I:%M %p}")
    folder.mkdir()
    (folder / "export.ndjson").write_text("\n".join(map(json.dumps, resources)))
    (folder / "onsets.csv").write_text("\r\n".join([*rows, "999;1 Mar 2026;8:00 AM"]))
    return folder / "export.ndjson", "--onsets", folder / "onsets.csv", "--zone", ZONE


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Its septic stays run on for days after onset."""
    return export(tmp_path_factory.mktemp("hospital") / "export", 96, septic_hours=200)


@pytest.fixture(scope="module")
def local(site, tmp_path_factory):
    """Calibrated in a process that cannot import torch."""
    folder = tmp_path_factory.mktemp("models") / "local"
    script = (
        "import sys\n"
        "class NoTorch:\n"
        "    def find_spec(name, *_):\n"
        "        assert name != 'torch'\n"
        "sys.meta_path.insert(0, NoTorch)\n"
        "from sepsis_cds.cli import main; main()"
    )
    options = ("--whole-cohort", "--budget", "10%", "-o", folder)
    command = [sys.executable, "-c", script, "calibrate", *site, *options]
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stderr
    return folder


def test_calibrate_reports_before_and_after_on_stays_that_it_did_not_fit_on(local):
    figures = json.loads((local / "calibration.json").read_text())
    assert (figures["fitted_on"]["stays"], figures["tested_on"]["stays"]) == (64, 32)
    before, after = (figures[side]["calibration"]["4"]["value"] for side in ("before", "after"))
    assert before > 2
    assert 0.8 < after < 1.25
    page = (local / "calibration.html").read_text("utf-8")
    assert f"<b>{before:.2f} (" in page
    assert "Rows that match no stay: 1<" in page
    assert f"observed over expected {after:.2f}" in (local / "model-card.md").read_text("utf-8")


def test_the_new_model_keeps_the_graph_and_takes_the_budget(local):
    old, new = Model.load(), Model.load(local)
    assert new.files["model.onnx"] == old.files["model.onnx"]
    assert new.manifest.tiers.high_budget == 0.1


def test_hours_of_treatment_after_onset_are_not_fitted_to(local):
    fitted = Model.load(local).manifest.data[-1]
    assert (fitted.septic, fitted.hours) == (32, 64 * (ONSET_HOUR + 4))


def test_the_service_takes_a_new_model_by_one_setting_and_goes_back_by_it(hospital, local):
    h = hospital(septic()).run()
    risks = [h.latest("septic").result.risk]
    for folder in (local, None):
        h.restart(model=folder)
        h.cards("septic")
        risks.append(h.latest("septic").result.risk)
    assert risks[0] == risks[2] != risks[1]
    shipped, ours = (Model.load(folder).manifest.content_hash for folder in (None, local))
    assert [change["model"] for change in h.audit("change")] == [shipped, ours, shipped]


def test_the_service_does_not_start_on_a_model_that_was_edited(hospital, local, tmp_path):
    manifest = shutil.copytree(local, tmp_path / "edited") / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"high_budget": 0.1', '"high_budget": 0.2'))
    with pytest.raises(InputError, match="do not match its content hash"):
        hospital(model=manifest.parent)


def test_the_service_does_not_start_on_a_model_that_fails_its_self_test(hospital, tmp_path):
    model = Model.load()
    answers = tuple(answer + 1 for answer in model.manifest.self_test)
    manifest = model.manifest.model_copy(update={"self_test": answers})
    for name, content in sealed(manifest, model.files["model.onnx"]).items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match="failed its self-test"):
        hospital(model=tmp_path)


def test_calibrate_never_overwrites_a_model(cli, site, local):
    held = {file: file.read_bytes() for file in local.iterdir()}
    ran = cli("calibrate", *site, "-o", local)
    assert (ran.code, "not empty" in ran.err) == (1, True)
    assert {file: file.read_bytes() for file in local.iterdir()} == held


def test_stays_picked_for_sepsis_are_refused_and_leave_no_folder(cli, site, tmp_path):
    ran = cli("calibrate", *site, "-o", tmp_path / "model")
    assert (ran.code, (tmp_path / "model").exists()) == (1, False)
    assert "picked for sepsis" in ran.err
    assert "--whole-cohort" in ran.err


def test_too_few_septic_stays_are_refused_and_leave_no_folder(cli, tmp_path):
    ran = cli("calibrate", *export(tmp_path / "export", 12), "-o", tmp_path / "model")
    assert (ran.code, (tmp_path / "model").exists()) == (1, False)
    assert "only 4 of the stays to fit on have sepsis" in ran.err


def test_calibrate_refuses_to_report_on_the_stays_that_it_fits_on(cli, tmp_path):
    arguments = export(tmp_path / "export", 2)
    ran = cli("calibrate", *arguments, "--test", arguments[0], "-o", tmp_path / "model")
    assert (ran.code, "is in both" in ran.err) == (1, True)


@pytest.mark.parametrize("budget", ["10", "0%", "ten", "nan", "60%"])
def test_a_budget_that_is_no_share_or_passes_the_medium_tiers_is_refused(cli, budget, tmp_path):
    ran = cli("calibrate", tmp_path, "--budget", budget, "-o", tmp_path / "model")
    assert (ran.code, "budget" in ran.err) == (1, True)


def test_evaluate_judges_what_the_service_stored_in_silent_mode(cli, hospital, tmp_path):
    ill = [septic(f"s{n}", hours=2, until=1) for n in range(10)]
    h = hospital(*ill, *(well(f"w{n}", hours=2, until=1) for n in range(10)), mode="silent").run()
    onset = (START - HOUR).astimezone(h.service.settings.ehr.zone)
    rows = [f"{h.state(each.id).encounter_id},{onset:%Y-%m-%d %H:%M}\n" for each in ill]
    (tmp_path / "onsets.csv").write_text("".join(["encounter,onset\n", *rows]))
    asked = ("evaluate", "--database", h.folder / "test.db", "-o", tmp_path / "report.html")

    assert "add --onsets" in cli(*asked).err
    ran = cli(*asked, "--onsets", tmp_path / "onsets.csv")
    assert ran.code == 0, ran.err
    figures = json.loads((tmp_path / "report.json").read_text())
    assert [figures["data"][key] for key in ("stays", "septic", "hours")] == [20, 10, 40]
    assert figures["discrimination"]["Model"]["auroc"]["value"] == 1


def test_the_sites_settings_give_the_zone_and_the_model_and_dates_narrow_the_stays(local, tmp_path):
    path, _, onsets, *_ = export(tmp_path / "export", 2)
    config = site_file(tmp_path, "https://ehr.invalid/fhir", more=f"model = '{local}'")
    config.write_text(config.read_text().replace('"UTC"', f'"{ZONE}"'))
    sources = StayOptions([path], onsets, config)

    assert Loader(sources).model_folder(None) == local
    (data,) = Loader(sources).load([[path]]).sets
    assert [stay.sepsis.onset_hour for stay in data.stays] == [ONSET_HOUR, None]
    assert Loader(replace(sources, since="2 March 2026")).load([[path]]).sets[0].stays == []


def test_train_holds_out_its_own_stays_to_set_tiers_on_and_writes_a_card(cli, tmp_path):
    arguments = export(tmp_path / "export", 104, septic_hours=200)
    ran = cli("train", *arguments, "--whole-cohort", "--effort", 0.002, "-o", tmp_path / "model")
    assert ran.code == 0, ran.err
    manifest = Model.load(tmp_path / "model").manifest
    assert [(d.role, d.stays) for d in manifest.data] == [("risk", 83), ("calibration", 21)]
    assert manifest.content_hash in (tmp_path / "model" / "model-card.md").read_text("utf-8")


def test_tuning_learns_a_variable_that_the_open_data_lacked(cli, tmp_path):
    """Here nothing but CRP tells who becomes septic."""
    rows, onsets = ["Encounter ID,Time,Age,HR,RR,CRP"], ["Encounter,Onset"]
    for n in range(120):
        rows += (f"{n},2026-03-14 {h:02}:30,60,80,16,{(90, 20)[n % 2] + n}" for h in range(8))
        onsets += [f"{n},2026-03-14 06:45"] * (n % 2)
    (tmp_path / "stays.csv").write_text("\n".join(rows))
    (tmp_path / "onsets.csv").write_text("\n".join(onsets))
    asked = (
        tmp_path / "stays.csv",
        "--onsets",
        tmp_path / "onsets.csv",
        "--zone",
        "UTC",
        "--whole-cohort",
    )
    ran = cli(
        "train",
        *asked,
        "--from",
        "shipped",
        "--from",
        "2026-03-01",
        "--effort",
        0.1,
        "-o",
        tmp_path / "m",
    )
    assert ran.code == 0, ran.err
    before, after = (Model.load(folder).manifest for folder in (None, tmp_path / "m"))
    assert (before.variables["crp"].reach, after.variables["crp"].reach) == ("prior", "direct")
    was, now = (next(t for t in m.terms if t.variable == "crp") for m in (before, after))
    assert (now.weight < was.weight, now.source.endswith("refitted to local labels")) == (
        True,
        True,
    )
    figures = json.loads((tmp_path / "m" / "tuning.json").read_text())
    assert figures["auroc"]["value"] > figures["auroc_before"]["value"]
