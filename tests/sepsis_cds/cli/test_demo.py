import json
import os
import re
import socket
import sqlite3
import subprocess
import tarfile
import time
from urllib.parse import parse_qs, urlsplit

import httpx

from cds_hooks.config import SANDBOX
from tests.sepsis_cds.processes import started, stopped, until_serving
from tests.support import shared


def test_the_demo_prints_its_ward_and_working_ways_to_a_high_card():
    with started("demo", "--port", 0) as demo:
        printed, address = until_serving(demo)
        front = httpx.get(f"{address}/app/sign-in", timeout=60)
        url, body = re.search(r"^curl -s (\S+) .* -d '(.*)'$", printed, re.MULTILINE).groups()
        (card,) = httpx.post(url, content=body, timeout=60).json()["cards"]
        sandbox = parse_qs(urlsplit(re.search(rf"{SANDBOX}\S+", printed)[0]).query)
        chart = f"{sandbox['fhirServiceUrl'][0]}/Patient/{sandbox['patientId'][0]}"
        opened = httpx.get(chart, headers={"Origin": SANDBOX, "Accept": "application/json"})
        assert stopped(demo) == (0, "")
    assert len(re.findall(r"^\s*synthetic-\d\d", printed, re.MULTILINE)) == 20
    assert all(word in printed for word in ("red flag", "high", "low", "under 18", "stale vitals"))
    assert card["summary"].startswith("High sepsis risk")
    assert "Synthetic patient" in card["detail"]
    assert card["links"][0]["url"] == f"{address}/app/launch"
    assert "/fhir/oauth2/authorize?" in front.text
    assert (opened.status_code, opened.headers["Access-Control-Allow-Origin"]) == (200, SANDBOX)


def test_real_septic_stays_are_replayed_and_a_restart_keeps_their_records(tmp_path):
    (tmp_path / "stays").mkdir()
    with tarfile.open(shared("data/physionet2019/valid.tar.xz")) as archive:
        texts = (archive.extractfile(member).read() for member in archive if member.isfile())
        septic = (text for text in texts if text.endswith(b"|1\n") and 20 < text.count(b"\n") < 45)
        for number, text in zip(range(8), septic, strict=False):
            (tmp_path / "stays" / f"p{number}.psv").write_bytes(text)
    arguments = ["--port", 0, "--stays", tmp_path / "stays"]
    arguments += ["--database", f"sqlite:///{tmp_path}/demo.db"]
    counts = []
    for user in "ab":
        env = os.environ | {"XDG_CONFIG_HOME": str(tmp_path), "HOME": str(tmp_path)}
        with started("demo", *arguments, env=env) as demo:
            printed, url = until_serving(demo)
            call = json.loads(re.search(r"-d '(.*)'", printed)[1]) | {"hook": "order-select"}
            call["context"]["userId"] = f"Practitioner/{user}"
            (card,) = httpx.post(f"{url}/cds-services/order-select", json=call).json()["cards"]
            stopped(demo)
        assert card["indicator"] != "info"
        assert card["suggestions"]
        with sqlite3.connect(tmp_path / "demo.db") as db:
            count = (
                "SELECT (SELECT count(*) FROM cards), count(*) FROM readings WHERE value IS NULL"
            )
            counts.append(db.execute(count).fetchone())
    assert counts == [(1, 0), (2, 0)]


def test_the_demo_refuses_a_real_sites_database(cli, hospital, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    ran = cli("demo", "--port", 0, "--database", hospital().table["database"])
    assert (ran.code, "not made by this demo" in ran.err) == (1, True)


def test_a_port_in_use_is_one_line(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ran = cli("demo", "--port", taken.getsockname()[1])
    assert (ran.code, ran.err.count("\n"), "choose another port" in ran.err) == (1, 1, True)


def test_the_message_that_the_demo_prints_raises_a_red_flag():
    with started("demo", "--port", 0, "--hl7-port", 0) as demo:
        printed, address = until_serving(demo)
        subprocess.run(
            ["bash", "-c", re.search(r"^printf .*", printed, re.MULTILINE)[0]], check=True
        )
        context = {"userId": "Practitioner/a", "patientId": re.search(r"sends (\S+)", printed)[1]}
        call = {"hook": "patient-view", "hookInstance": "1", "context": context}
        for _ in range(300):
            reply = httpx.post(f"{address}/cds-services/patient-view", json=call, timeout=60)
            if "Lactate of 4 or more" in reply.text:
                break
            time.sleep(0.1)
        assert stopped(demo) == (0, "")
    assert reply.json()["cards"][0]["indicator"] == "critical"
