import json
import re
import stat
import tomllib

import pytest

from fhir_adapter.ehr import Ehr
from fhir_adapter.keys import SigningKey
from sepsis_cds.config.secret_files import read_secret
from sepsis_cds.config.settings import Settings, load_settings


@pytest.fixture
def init(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *options: cli("init", "--algorithm", "es384", *options)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_it_writes_silent_settings_private_secrets_and_the_matching_public_key(cli, tmp_path):
    site = tmp_path / "new" / "site"
    assert cli("init", "--ehr", "Epic", "--config", site / "sepsis-cds.toml").code == 0
    settings = load_settings(site / "sepsis-cds.toml")
    assert (settings.mode, settings.ehr.vendor, settings.ehr.write_back) == ("silent", "epic", None)
    assert len(read_secret(settings.audit.key_file)) == 64
    for secret in (settings.audit.key_file, settings.ehr.auth.key_file):
        assert stat.S_IMODE(secret.stat().st_mode) == 0o600
    with Ehr(settings.ehr) as ehr:
        assert json.loads((site / "jwks.json").read_text()) == ehr.jwks()
        assert ehr.jwks()["keys"][0]["alg"] == "RS384"


@pytest.mark.parametrize("vendor", ["epic", "oracle", "generic"])
def test_the_settings_are_valid_with_every_example_switched_on(init, tmp_path, vendor):
    init("--ehr", vendor)
    text = (tmp_path / "sepsis-cds.toml").read_text()
    switched_on = re.sub(r"(?m)^# (\[.*\]|\w+ = .*)$", r"\1", text)
    settings = Settings.model_validate(tomllib.loads(switched_on))
    assert settings.ehr.write_back
    assert settings.trust.issuers


def test_options_are_kept_as_text_and_epics_token_address_follows_from_its_base(init, tmp_path):
    base, client = "https://ehr.invalid/ic/api/FHIR/R4/", 'a"\nmode = "live" # \\ é'
    init("--ehr", "epic", "--base-url", base, "--client-id", client, "--zone", "Asia/Tokyo")
    ehr = load_settings(tmp_path / "sepsis-cds.toml").ehr
    assert (ehr.auth.token_url, ehr.auth.client_id) == (
        "https://ehr.invalid/ic/oauth2/token",
        client,
    )
    [issuer] = load_settings(tmp_path / "sepsis-cds.toml").trust.issuers
    assert (issuer.iss, issuer.jwks_url[:32]) == (ehr.base_url, "https://ehr.invalid/ic/api/epic/")
    assert ehr.zone.key == "Asia/Tokyo"


@pytest.mark.parametrize("name", ["sepsis-cds.toml", "ehr-key.pem", "audit.key", "jwks.json"])
def test_it_replaces_nothing_and_then_writes_nothing(init, tmp_path, name):
    (tmp_path / name).write_text("mine")
    ran = init()
    assert (ran.code, f"{name} exists" in ran.err) == (1, True)
    assert contents(tmp_path) == {name: b"mine"}


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--zone", "Central", "ehr.zone"),
        ("--base-url", "http://ehr.invalid", "unencrypted"),
        ("--config", "jwks.json", "name of a key file"),
    ],
)
def test_a_bad_option_is_named_and_nothing_is_written(init, tmp_path, option, value, message):
    ran = init(option, value)
    assert (ran.code, message in ran.err, contents(tmp_path)) == (1, True, {})


def test_it_prints_both_public_keys_during_a_rotation(init, tmp_path):
    init()
    config = tmp_path / "sepsis-cds.toml"
    config.write_text(config.read_text().replace("# other_key_files", "other_key_files"))
    (tmp_path / "next-key.pem").write_bytes(SigningKey.generate("ES384").pem())
    before = contents(tmp_path)
    current, following = json.loads(init("--print-jwks").out)["keys"]
    assert [current] == json.loads(before["jwks.json"])["keys"] != [following]
    assert contents(tmp_path) == before
