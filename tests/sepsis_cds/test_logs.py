import json
import subprocess
import sys

SCRIPT = """
import logging, structlog
from sepsis_cds import logs
logs.configure()
try:
    raise ValueError("Ada " + "Alder")
except ValueError:
    structlog.get_logger().exception("ours")
    logging.getLogger("uvicorn").exception("theirs")
logging.getLogger("httpx").info("GET /Patient/Alder")
"""


def test_an_exception_is_logged_by_type_and_place_without_its_text():
    written = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True).stderr
    assert [json.loads(line)["error"] for line in written.splitlines()] == ["ValueError"] * 2
    assert "Alder" not in written
