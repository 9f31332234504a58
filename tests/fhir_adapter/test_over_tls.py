"""Real sockets on loopback, with a certificate authority and a proxy of the test's own."""

import select
import socket
import socketserver
import threading
from ipaddress import ip_address

import pytest
from cryptography import x509

from fhir_adapter.ehr import Ehr, EhrError
from fhir_adapter.keys import SigningKey
from sepsis_cds.demo.ehr import Fault
from sepsis_engine import InputError
from tests.certificates import certificate
from tests.scripted_ehr import ScriptedEhr
from tests.simulation import NOW, SHOCK, readings_in, served, small_ward


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    ca_key, key = SigningKey.generate("ES384"), SigningKey.generate("ES384")
    signs_certificates = x509.KeyUsage(*[False] * 5, True, *[False] * 3)
    authority = (x509.BasicConstraints(True, None), signs_certificates)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    (folder / "ca.pem").write_bytes(certificate("Hospital CA", ca_key, ca_key, *authority))
    (folder / "ehr.pem").write_bytes(key.pem() + certificate("EHR", key, ca_key, loopback))
    epic = ScriptedEhr(small_ward(), lambda: NOW, epic=True)
    with served(epic, ssl_certfile=folder / "ehr.pem") as base:

        def connect(host="127.0.0.1", **settings):
            config = epic.config(base.replace("127.0.0.1", host), folder, **settings)
            return Ehr(config, clock=epic.clock)

        yield epic, connect, folder / "ca.pem"


class Tunnel(socketserver.StreamRequestHandler):
    def handle(self):
        host, port = self.rfile.readline().split()[1].decode().split(":")
        while self.rfile.readline().strip():
            pass
        self.server.tunnels.append(host)
        with socket.create_connection(("127.0.0.1", int(port))) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {self.connection: far, far: self.connection}
            while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


def test_a_ward_is_read_through_faults_with_the_hospitals_own_ca(site):
    epic, connect, ca = site
    for fault in (Fault.THROTTLED, Fault.CUT_OFF):
        epic.faults.queue(fault)
    with connect(ca_file=ca) as ehr:
        for patient in ehr.census():
            found = ehr.observations(patient, None)
            assert readings_in(found.resources) == sorted(epic.truth(patient)) != []


@pytest.mark.parametrize("wrong", ["authority", "name"])
def test_an_untrusted_certificate_stops_every_request(site, wrong):
    epic, connect, ca = site
    epic.server.requests.clear()
    ehr = connect() if wrong == "authority" else connect("localhost", ca_file=ca)
    with ehr, pytest.raises(EhrError, match="certificate is not trusted"):
        ehr.census()
    assert not epic.server.requests


def test_a_ca_file_that_was_saved_on_windows_is_trusted(site, tmp_path):
    _, connect, ca = site
    (tmp_path / "ca.pem").write_text(ca.read_text(), "utf-8-sig", newline="\r\n")
    with connect(ca_file=tmp_path / "ca.pem") as ehr:
        assert ehr.patient(SHOCK).id == SHOCK


def test_a_ca_file_without_a_certificate_is_named_at_the_start(site, tmp_path):
    (tmp_path / "ca.pem").write_text("hello")
    with pytest.raises(InputError, match="ca_file"):
        site[1](ca_file=tmp_path / "ca.pem")


@pytest.mark.parametrize("configured", [True, False])
def test_only_the_configured_proxy_is_used_and_never_the_environments(
    site, monkeypatch, configured
):
    _, connect, ca = site
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.tunnels, proxy.daemon_threads = [], True
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{proxy.server_address[1]}"
        monkeypatch.setenv("HTTPS_PROXY", address)
        monkeypatch.setenv("NO_PROXY", "")
        with connect(ca_file=ca, proxy=address if configured else None) as ehr:
            assert ehr.patient(SHOCK).id == SHOCK
        proxy.shutdown()
    # The token is posted and the patient is read, each over a connection of its own.
    assert proxy.tunnels == ["127.0.0.1", "127.0.0.1"] * configured
