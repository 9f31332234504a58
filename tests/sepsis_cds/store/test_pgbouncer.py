import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import make_url

from tests.sepsis_cds.harness import septic, well
from tests.sepsis_cds.processes import free_port
from tests.support import missing


@pytest.fixture
def pooled(postgres, tmp_path):
    """A database behind PgBouncer in transaction mode, with fewer connections than callers."""
    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    direct, port = make_url(postgres.new_database()), free_port()
    (tmp_path / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={direct.port} user=postgres\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = any\npool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        "log_connections = 0\nlog_disconnections = 0\n"
    )
    user = ["--user", "postgres"] if os.geteuid() == 0 else []
    command = [program or missing("needs PgBouncer"), *user, tmp_path / "pgbouncer.ini"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as bouncer:
        try:
            assert any("process up" in line for line in bouncer.stderr), "PgBouncer did not start"
            yield str(direct.set(port=port))
        finally:
            bouncer.kill()


def test_a_run_through_pgbouncer_has_no_error(pooled, hospital, cli):
    h = hospital(septic(), well(), database=pooled, paging=True).run(65)
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(h.call, ["septic", "well"] * 30))
    assert {reply.status_code for reply in replies} == {200}
    assert (len(h.audit("hook")), len(h.pages), h.state("well").reads.error) == (60, 1, None)
    assert (
        cli("audit", "verify", "--database", pooled, "--key-file", h.folder / "audit.key").code == 0
    )


def test_a_direct_connection_still_prepares_its_statements(postgres, hospital):
    with hospital(database=postgres.new_database()).service.database.reading() as db:
        assert db.connection.driver_connection.prepare_threshold
