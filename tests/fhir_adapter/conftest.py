import pytest
import stamina

from fhir_adapter.ehr import Ehr
from tests.scripted_ehr import ScriptedEhr
from tests.simulation import BASE, NOW, small_ward
from tests.support import FakeClock


@pytest.fixture(autouse=True)
def _retries_do_not_sleep():
    with stamina.set_testing(True, attempts=10, cap=True):
        yield


@pytest.fixture(params=["generic", "epic"])
def hospital(request):
    return ScriptedEhr(small_ward(), FakeClock(NOW), epic=request.param == "epic")


@pytest.fixture
def epic():
    return ScriptedEhr(small_ward(), FakeClock(NOW), epic=True)


@pytest.fixture
def connect(tmp_path):
    def connected(simulated, **settings):
        config = simulated.config(BASE, tmp_path, **settings)
        return Ehr(config, clock=simulated.clock, transport=simulated.transport())

    return connected
