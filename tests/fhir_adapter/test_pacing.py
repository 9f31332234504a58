import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from fhir_adapter import pacing
from fhir_adapter.ehr import Ehr, EhrError
from fhir_adapter.pacing import Deadline, Pace, RateCap, retry_after
from tests.simulation import BASE, NOW, SHOCK, answered_by, bundle

PATIENT = {"resourceType": "Patient", "id": "p"}


class FakeTime:
    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def time(monkeypatch):
    fake = FakeTime()
    monkeypatch.setattr(pacing, "time", fake)
    return fake


def test_the_cap_spaces_requests_and_saves_up_no_burst(time):
    cap = RateCap(4, time.monotonic)
    assert [cap(9) for _ in range(3)] == [0, 0.25, 0.5]
    time.sleep(60)
    assert [cap(9) for _ in range(2)] == [0, 0.25]


def test_a_caller_who_cannot_wait_books_no_slot(time):
    cap = RateCap(1, time.monotonic)
    assert [cap(patience) for patience in (9, 0.5, 0.5, 9, 9)] == [0, 1, 1, 1, 2]


def test_an_urgent_request_does_not_queue_behind_routine_ones():
    booked, release = threading.Semaphore(0), threading.Event()

    def throttle(patience):
        if patience > 60:
            booked.release()
            release.wait(30)
        return 0

    pace = Pace(throttle)
    with ThreadPoolExecutor(3) as pool:
        routine = [pool.submit(pace.wait, Deadline(100)) for _ in range(3)]
        assert booked.acquire(timeout=30)
        pace.wait(Deadline(30, urgent=True))
        assert not booked.acquire(blocking=False)
        release.set()
    assert [each.result() for each in routine] == [None] * 3


def test_every_request_waits_for_the_throttle_even_the_one_for_a_token(epic, tmp_path, time):
    config = epic.config(BASE, tmp_path)
    ehr = Ehr(config, clock=epic.clock, transport=epic.transport(), throttle=lambda _: 2.0)
    ehr.observations(SHOCK, None)
    assert time.now == 2 * len(epic.server.requests)


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("7", 7), ("Mon, 02 Mar 2026 14:21:00 GMT", 30), ("soon", 0), ("", 0), ("-3", 0)],
)
def test_retry_after_is_seconds_or_a_date(header, seconds):
    assert retry_after(header, NOW) == seconds


def test_a_retry_waits_as_long_as_the_ehr_asks(time):
    replies = iter([httpx.Response(429, headers={"Retry-After": "7"}), PATIENT])
    assert answered_by(lambda _: next(replies)).patient("p").id == "p"
    assert time.now == pytest.approx(7, abs=0.01)


def test_a_pause_holds_back_other_callers_but_not_for_a_day(time):
    replies = iter([httpx.Response(429, headers={"Retry-After": "86400"}), PATIENT])
    ehr = answered_by(lambda _: next(replies))
    for _ in range(2):
        with pytest.raises(EhrError, match="no request was allowed"):
            ehr.patient("p", timeout=2)
    assert time.now < 0.01
    time.sleep(300)
    assert ehr.patient("p").id == "p"


def test_one_deadline_covers_all_the_pages_of_a_call(time):
    allowed = []

    def slow(request):
        allowed.append(request.extensions["timeout"]["read"])
        time.sleep(0.75)
        return bundle(following=f"?page={len(allowed)}")

    with pytest.raises(EhrError, match="in time"):
        answered_by(slow).observations("p", None, timeout=2)
    assert allowed == pytest.approx([2, 1.25, 0.5], abs=0.01)


def test_a_body_that_trickles_in_is_cut_off_at_the_deadline(time):
    def trickle():
        while True:
            time.sleep(1)
            yield b" "

    with pytest.raises(EhrError, match="in time"):
        answered_by(lambda _: httpx.Response(200, content=trickle())).patient("p", timeout=5)
    assert time.now < 6
