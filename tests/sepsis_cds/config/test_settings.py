import pytest

from sepsis_cds.config.settings import load_settings, typed_database_url
from sepsis_engine import InputError

LEAST = """\
mode = "silent"
public_url = "https://cds.example/"
audit.key_file = "audit.key"
ehr = {base_url = "https://ehr.example/fhir", zone = "UTC", auth.kind = "none"}
"""


@pytest.fixture
def load(tmp_path):
    def written(text, encoding="utf-8"):
        (tmp_path / "site.toml").write_text(text, encoding)
        return load_settings(tmp_path / "site.toml")

    return written


def test_paths_are_taken_from_the_files_folder_even_as_notepad_saves_it(load, tmp_path):
    settings = load(LEAST.replace("\n", "\r\n"), "utf-8-sig")
    assert settings.audit.key_file == tmp_path / "audit.key"
    assert settings.database == f"sqlite:///{tmp_path}/sepsis-cds.db"


def test_the_database_may_come_from_the_environment_and_is_kept_out_of_the_audit(
    load, monkeypatch, tmp_path
):
    (tmp_path / "password").write_text("hunter2\n")
    monkeypatch.setenv("SEPSIS_CDS_DATABASE", "postgresql://cds@db.example/cds")
    monkeypatch.setenv("SEPSIS_CDS_DATABASE_PASSWORD_FILE", str(tmp_path / "password"))
    settings = load(LEAST)
    assert settings.database == "postgresql://cds:hunter2@db.example/cds"
    assert "hunter2" not in f"{settings} {settings.without_secrets()}"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (LEAST.replace('mode = "silent"', ""), "mode: Field required"),
        (LEAST + "polling.intervall_minutes = 1", "polling.intervall_minutes"),
        (LEAST + "alerts.snooze_hours.comfort_care = 25", "comfort_care: .* 24"),
        (LEAST + 'trust.origins = ["*"]', "trust.origins.0"),
        (LEAST + "units.ICU = {}\nunits.icu = {}", "letter case"),
        (LEAST.replace("https://cds", "http://cds"), "public_url"),
    ],
)
def test_a_mistake_is_named(load, text, named):
    with pytest.raises(InputError, match=named):
        load(text)


def test_a_database_named_on_the_command_line_gets_the_password_file_too(tmp_path, monkeypatch):
    (tmp_path / "password").write_text("s3cret\n")
    monkeypatch.setenv("SEPSIS_CDS_DATABASE_PASSWORD_FILE", str(tmp_path / "password"))
    assert typed_database_url("postgresql://a@db/restored") == "postgresql://a:s3cret@db/restored"
    assert typed_database_url("postgresql://a:own@db/restored") == "postgresql://a:own@db/restored"
    assert typed_database_url("sqlite:///backup.db") == "sqlite:///backup.db"
