import re
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cds_hooks.requests import MAX_BODY_BYTES

ROOT = Path(__file__).parents[1]
PACKAGES = [ROOT / p for p in ("engine/sepsis_engine", "fhir_adapter", "cds_hooks", "sepsis_cds")]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
LOCKED = {
    "requirements.txt": [
        *PYPROJECT["project"]["dependencies"],
        *PYPROJECT["project"]["optional-dependencies"]["postgres"],
    ],
    "build-requirements.txt": PYPROJECT["build-system"]["requires"],
}
IN_THE_IMAGE = {"sys_platform": "linux", "platform_system": "Linux", "python_version": "3.11"}
ONLY_IN_A_CHECKOUT = re.compile(
    r"""
    (?<![\w/.-]) (\.\.?/)* (docs|deploy|examples|benchmarks|tests|engine|\.ci|\.venv) / [\w.-]
    | \b (README|CHANGELOG|SECURITY\.md|Makefile|Dockerfile|pyproject\.toml) \b
    | \b make \s (demo|test|lint) \b
    | \b pip \s install \s (-\S+ \s)* ['"]? \.
    | ['"`] \. \[ (train|postgres|dev)
    """,
    re.VERBOSE,
)


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    built = WheelBuilder(str(ROOT)).build(
        directory=tmp_path_factory.mktemp("w"), versions=["standard"]
    )
    with zipfile.ZipFile(next(built)) as wheel:
        return {name: wheel.read(name) for name in wheel.namelist()}


def test_the_wheel_holds_the_four_packages_whole_and_nothing_else(packed):
    on_disk = {
        path.relative_to(package.parent).as_posix()
        for package in PACKAGES
        for path in package.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {name for name in packed if ".dist-info/" not in name} == on_disk


def test_the_shipped_sepsis_model_is_under_5_mb(packed):
    sizes = [len(packed[n]) for n in packed if n.startswith("sepsis_engine/shipped/sepsis/")]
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


def test_nothing_in_the_wheel_points_to_what_only_a_checkout_has(packed):
    """Messages, help, generated settings, reports and model cards all come from these files."""
    pages = {page.name for page in (ROOT / "docs").glob("*.md")}
    pages -= {Path(name).name for name in packed}
    found = [
        f"{name}:{number}: {line.strip()}"
        for name, content in packed.items()
        if ".dist-info/" not in name and not name.endswith(".onnx")
        for number, line in enumerate(content.decode().splitlines(), 1)
        if ONLY_IN_A_CHECKOUT.search(line) or pages & set(re.findall(r"[\w-]+\.md\b", line))
    ]
    assert found == []


@pytest.mark.parametrize(
    ("text", "needs_a_checkout"),
    [
        ("See docs/feed.md.", True),
        ("run pip install '.[train]'", True),
        ("run pip install -e .", True),
        ("as in `../examples/warehouse/omop.sql`", True),
        ("see engine/sepsis_engine/variables.toml", True),
        ("try `make demo`", True),
        ("see sepsis_engine/variables.toml", False),
        ("run pip install 'psycopg[binary]'", False),
        ("https://cds-hooks.org/examples/cards", False),
    ],
)
def test_the_scan_tells_what_needs_a_checkout(text, needs_a_checkout):
    assert bool(ONLY_IN_A_CHECKOUT.search(text)) is needs_a_checkout


def pins(lock):
    """Returns each package's version, and fails on any line but a pin with its hashes."""
    text = (ROOT / "deploy" / lock).read_text("utf-8").replace("\\\n", "")
    versions = {}
    for line in text.splitlines():
        if not line.startswith("#"):
            pin = re.fullmatch(r"([a-z0-9-]+)==(\S+)( +--hash=sha256:[0-9a-f]{64})+", line)
            assert pin, f"{lock} may hold only pins with hashes, not: {line[:80]}"
            versions[pin[1]] = pin[2]
    return versions


def unmet(requirements, versions):
    """Yields each requirement that the pins fail, following extras such as `pyjwt[crypto]`."""
    for needed in map(Requirement, requirements):
        if needed.marker and not needed.marker.evaluate(IN_THE_IMAGE):
            continue
        version = versions.get(canonicalize_name(needed.name))
        if version is None or not needed.specifier.contains(version, prereleases=True):
            yield str(needed)
            continue
        for extra in needed.extras:
            # The installed release may be newer than the pinned one, so only names are compared.
            for added in map(Requirement, metadata.requires(needed.name) or ()):
                if added_by(extra, added) and canonicalize_name(added.name) not in versions:
                    yield f"{added.name}, for {needed}"


def added_by(extra, requirement):
    marker = requirement.marker
    with_it, without = (IN_THE_IMAGE | {"extra": name} for name in (extra, ""))
    return marker is not None and marker.evaluate(with_it) and not marker.evaluate(without)


@pytest.mark.parametrize("lock", LOCKED)
def test_the_images_lock_satisfies_pyproject(lock):
    assert list(unmet(LOCKED[lock], pins(lock))) == [], "run deploy/lock"


@pytest.mark.parametrize("added", ["numpy>=999", "numpy<2", "not-locked", "httpx[http2]"])
def test_a_requirement_that_the_lock_does_not_meet_is_noticed(added):
    assert list(unmet([added], pins("requirements.txt")))
