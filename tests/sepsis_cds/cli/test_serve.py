from tests.issuer import ISS, Signer
from tests.sepsis_cds.processes import site_file

EHR = "https://ehr.invalid/fhir"


def test_serve_will_not_start_if_it_would_refuse_every_caller(cli, tmp_path):
    ran = cli("serve", "--config", site_file(tmp_path, EHR))
    assert (ran.code, "trusts no caller" in ran.err) == (1, True)


def test_serve_will_not_start_on_settings_that_are_not_filled_in(cli, tmp_path):
    config = tmp_path / "site.toml"
    cli("init", "--ehr", "epic", "--algorithm", "ES384", "--base-url", EHR, "--config", config)
    ran = cli("serve", "--config", config)
    assert ran.code == 1
    assert all(name in ran.err for name in ("ehr.encounter_classes", "trust.issuers.jwks_url"))


def test_serve_names_the_setting_whose_file_is_missing(cli, tmp_path):
    config = site_file(tmp_path, EHR, signer=Signer())
    (tmp_path / "keys.json").unlink()
    ran = cli("serve", "--config", config)
    assert (ran.code, "trust.issuers.jwks_file names" in ran.err) == (1, True)


def test_without_settings_it_says_how_to_make_them(cli, tmp_path):
    ran = cli("serve", "--config", tmp_path / "none.toml")
    assert (ran.code, "sepsis-cds init" in ran.err) == (1, True)


def test_the_setup_sheet_has_all_that_an_analyst_must_type(cli, tmp_path):
    (tmp_path / "orders.toml").write_text('orders.bmp.epic_key = "LAB15"')
    more = 'alerts.orders_file = "orders.toml"'
    sheet = cli("setup-sheet", "--config", site_file(tmp_path, EHR, signer=Signer(), more=more)).out
    for value in (
        "https://cds.example/cds-services/order-sign/feedback",
        "Observation?patient={{context.patientId}}&category=laboratory",
        f"iss  {ISS}",
        "Observation.Search",
        "Comfort care          snoozes for the rest of the stay",
        "Suspected sepsis      starts the bundle",
        "key LAB15",
    ):
        assert value in sheet
