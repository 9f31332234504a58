"""No library reports to an address that the settings do not name."""

import os
import subprocess
import sys

import pytest

WATCH_THE_IMPORT = """
import os, sys

def watch(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ["ORT_DISABLE_TELEMETRY"], flush=True)
        if os.environ["ORT_DISABLE_TELEMETRY"] != "1":
            os._exit(1)

sys.addaudithook(watch)
"""


@pytest.mark.parametrize("module", ["sepsis_engine.graph", "sepsis_cds.api"])
def test_onnx_runtime_is_never_loaded_with_its_telemetry_on(module, tmp_path):
    script = f"{WATCH_THE_IMPORT}\nimport {module}\nimport sepsis_engine.model as m; m.Model.load()"
    environment = {"ORT_DISABLE_TELEMETRY": "0", "HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    ran = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert (ran.returncode, ran.stdout.split()) == (0, [b"1"])
    # With telemetry on, ONNX Runtime keeps a device id under the home folder.
    assert list(tmp_path.iterdir()) == []
