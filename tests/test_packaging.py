import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from cds_hooks.requests import MAX_BODY_BYTES

ROOT = Path(__file__).parents[1]
PACKAGES = [ROOT / p for p in ("engine/sepsis_engine", "fhir_adapter", "cds_hooks", "sepsis_cds")]


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    built = WheelBuilder(str(ROOT)).build(
        directory=tmp_path_factory.mktemp("w"), versions=["standard"]
    )
    with zipfile.ZipFile(next(built)) as wheel:
        return {entry.filename: entry.file_size for entry in wheel.infolist()}


def test_the_wheel_holds_the_four_packages_whole_and_nothing_else(packed):
    on_disk = {
        path.relative_to(package.parent).as_posix()
        for package in PACKAGES
        for path in package.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {name for name in packed if ".dist-info/" not in name} == on_disk


def test_the_shipped_sepsis_model_is_under_5_mb(packed):
    sizes = [
        size for name, size in packed.items() if name.startswith("sepsis_engine/shipped/sepsis/")
    ]
    assert 0 < sum(sizes) < 5_000_000


def test_serving_imports_nothing_that_only_training_needs():
    script = (
        "import sys, sepsis_cds.cli, sepsis_cds.web.app, sepsis_cds.demo.tour;"
        "import sepsis_cds.monitor.schedule, sepsis_engine.model; sepsis_engine.model.Model.load();"
        "print(sorted({'torch', 'onnx', 'lightgbm', 'sklearn'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_a_users_own_engine_py_does_not_break_the_command(tmp_path):
    (tmp_path / "engine.py").write_text("raise SystemExit('the wrong engine')")
    command = [sys.executable, "-m", "sepsis_cds", "--version"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).startswith("0.")


def test_the_charts_ingress_lets_the_largest_hook_call_through():
    values = Path(__file__).parents[1] / "deploy/helm/sepsis-cds/values.yaml"
    assert f"proxy-body-size: {MAX_BODY_BYTES // 2**20}m" in values.read_text()
