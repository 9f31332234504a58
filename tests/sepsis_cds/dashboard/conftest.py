import pytest

from tests.scripted_ehr import ScriptedEhr
from tests.sepsis_cds.dashboard.visitors import ROLES
from tests.sepsis_cds.harness import EHR_URL, URL


@pytest.fixture
def site(hospital):
    """Makes a hospital that has the app, and polls it once."""

    def make(*ward, app=(), **settings):
        table = ScriptedEhr([], None).register_app(EHR_URL, URL) | {"roles": ROLES} | dict(app)
        made = hospital(*ward, app=table, **settings)
        made.ehr.register_app(EHR_URL, URL)
        return made.run()

    return make
