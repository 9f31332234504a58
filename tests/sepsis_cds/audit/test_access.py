import pytest

from sepsis_cds.config.secret_files import demo_key_file
from tests.sepsis_cds.processes import site_file

COMMANDS = [("verify",), ("timeline", "1"), ("replay",), ("export",), ("report",), ("checkpoint",)]
VIEWS = "SELECT count(*) FROM audit_records WHERE kind = 'view'"


@pytest.mark.parametrize("command", COMMANDS)
def test_a_mistyped_database_is_an_error_and_nothing_is_created(cli, morning, command):
    ran = cli("audit", *command, "--database", "sqlite:///tset.db")
    assert (ran.code, "there is no database at" in ran.err) == (1, True)
    assert list(morning.file.parent.iterdir()) == [morning.file]


@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "not a sepsis-cds database"), (b"words" * 99, "not a database")]
)
def test_a_file_that_is_not_our_database_is_left_as_it_is(cli, morning, content, cause):
    morning.file.write_bytes(content)
    assert cause in cli("audit", "verify", *morning.options).err
    assert morning.file.read_bytes() == content


def test_a_database_of_another_version_is_not_migrated(cli, morning):
    morning.run("UPDATE alembic_version SET version_num = 'other'")
    assert "another version" in cli("audit", "export", *morning.options).err


def test_a_read_only_backup_can_be_examined_only_if_it_is_named_as_one(cli, morning):
    before = morning.file.read_bytes()
    morning.file.chmod(0o444)
    assert cli("audit", "verify", "--database", morning.file, "--key-file", morning.key).code == 0
    ran = cli("audit", "timeline", "MRN-shocked", *morning.options)
    assert (ran.code, ran.out, "the database is read-only" in ran.err) == (1, "", True)
    ran = cli("audit", "timeline", "MRN-shocked", *morning.options, "--read-only-copy")
    assert (ran.code, "NOT recorded" in ran.err) == (0, True)
    assert morning.file.read_bytes() == before
    assert list(morning.file.parent.iterdir()) == [morning.file]


def test_each_view_of_patient_data_is_recorded_or_else_refused(cli, morning):
    uuid = morning.card["uuid"]
    for command in ("timeline MRN-shocked", f"card {uuid}", f"replay --card {uuid}", "export"):
        assert "NOT recorded" not in cli("audit", *command.split(), *morning.options).err
        ran = cli("audit", *command.split(), *morning.options[:2])
        assert (ran.code, ran.out, "the key that seals" in ran.err) == (1, "", True)
    ran = cli("audit", "timeline", "MRN-shocked", *morning.options[:2], "--read-only-copy")
    assert "viewed the output of `audit card`" in ran.out
    assert morning.one(VIEWS) == 4
    assert cli("audit", "verify", *morning.options).code == 0


def test_viewing_a_backup_does_not_add_unmonitored_time_to_it(cli, morning):
    cli("audit", "export", *morning.options)
    assert "No current score" not in cli("audit", "timeline", "MRN-shocked", *morning.options).out


def test_the_demos_key_is_used_only_for_a_trail_that_it_began(cli, morning):
    demo_key_file().parent.mkdir(parents=True)
    demo_key_file().write_text("another key, of more than thirty-two characters")
    assert "--key-file" in cli("audit", "verify", *morning.options[:2]).err
    demo_key_file().write_bytes(morning.key.read_bytes())
    assert cli("audit", "verify", *morning.options[:2]).code == 0


def test_the_settings_give_the_database_the_key_and_the_checkpoints(cli, morning):
    more = 'database = "sqlite:///test.db"\naudit.checkpoint_file = "kept.txt"'
    config = site_file(morning.file.parent, "https://ehr.example/fhir", more=more)
    config.with_name("audit.key").write_bytes(morning.key.read_bytes())
    assert "kept.txt is missing" in cli("audit", "verify", "--config", config).err
    cli("audit", "checkpoint", "--config", config)
    config.rename("sepsis-cds.toml")
    assert "Checkpoints matched: 1" in cli("audit", "verify").out


def test_a_new_key_never_replaces_a_file(cli, morning):
    assert "old_key_files" in cli("audit", "new-key", "next.key").out
    assert morning.file.with_name("next.key").stat().st_mode & 0o777 == 0o600
    assert "exists already" in cli("audit", "new-key", "next.key").err
