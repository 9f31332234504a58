import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

from sepsis_cds.web.app import create_app
from tests.sepsis_cds.harness import septic


def test_no_request_that_schemathesis_makes_is_a_server_error(hospital):
    # Without tokens, so that the bodies are reached.
    app = create_app(
        hospital(septic()).run().service, notice="Synthetic patient.", without_authentication=True
    )
    schema = schemathesis.openapi.from_asgi("/openapi.json", app)
    posts = [found.ok() for found in schema.get_all_operations() if found.ok().method == "post"]
    cases = [post.as_strategy(generation_mode=mode) for post in posts for mode in GenerationMode]
    statuses = set()

    @given(st.one_of(cases))
    @settings(suppress_health_check=list(HealthCheck))
    def send(case):
        statuses.add(case.call().status_code)

    send()
    assert {200, 400} <= statuses
    assert max(statuses) < 500
