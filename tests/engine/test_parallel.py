import errno
import os
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import islice
from multiprocessing import active_children

import pytest

from sepsis_engine import InputError, parallel
from sepsis_engine.parallel import in_parallel, in_slices, usable_cores

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are only for Linux")

ENDLESS_JOB = """
import itertools, os, signal, time
# A shell's background job inherits an ignored SIGINT, which a terminal's does not.
signal.signal(signal.SIGINT, signal.default_int_handler)
from sepsis_engine import parallel
parallel.usable_cores, parallel.SECONDS_ALONE = lambda: 2, -1
try:
    for pid in parallel.in_parallel(lambda _: time.sleep(0.01) or os.getpid(), itertools.count()):
        print(pid, flush=True)
except KeyboardInterrupt:
    pass
"""


def test_workers_give_the_results_in_order_and_need_no_picklable_work(cores):
    cores(2)
    items = [lambda n=n: n for n in range(50)]
    found = list(in_slices(lambda own: (os.getpid(), [item() for item in own]), items, 3))
    assert [n for _, own in found for n in own] == list(range(50))
    assert os.getpid() not in {pid for pid, _ in found}


def test_a_small_job_starts_no_worker(cores, monkeypatch):
    cores(2)
    monkeypatch.setattr(parallel, "SECONDS_ALONE", 3600)
    assert set(in_parallel(lambda _: os.getpid(), range(20))) == {os.getpid()}


@pytest.mark.parametrize(("bad_item", "said"), [(3, "item 3"), (9, "no more items")])
def test_the_first_error_comes_after_the_results_before_it(cores, bad_item, said):
    def items():
        yield from range(5)
        raise InputError("no more items")

    def work(item):
        if item >= bad_item:
            raise InputError(f"item {item}")
        return item

    cores(2)
    results, good = in_parallel(work, items()), min(bad_item, 5)
    assert list(islice(results, good)) == list(range(good))
    with pytest.raises(InputError, match=f"^{said}$"):
        next(results)


def test_a_worker_that_dies_is_an_error_and_no_hang(cores):
    cores(2)
    with pytest.raises(InputError, match="worker process was killed"):
        list(in_parallel(os._exit, [1, 1]))


def test_a_worker_that_cannot_start_is_an_error_and_leaves_no_other_waiting(cores, monkeypatch):
    def refuse():
        raise OSError(errno.ENOMEM, "out of memory")

    forks = iter([os.fork, refuse])
    monkeypatch.setattr(os, "fork", lambda: next(forks)())
    cores(2)
    before = set(active_children())
    with pytest.raises(InputError, match=r"could not start \(out of memory\)"):
        list(in_parallel(abs, range(5)))
    for worker in set(active_children()) - before:
        worker.join(30)
    assert set(active_children()) <= before


@pytest.mark.parametrize(
    ("send", "sent"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGKILL)], ids=["^C", "kill"]
)
def test_no_worker_outlives_a_job_that_is_stopped(send, sent):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", ENDLESS_JOB], process_group=0, **pipes) as job:
        try:
            assert int(job.stdout.readline()) != job.pid
            send(job.pid, sent)
            # The workers share these pipes, so they close only once every worker has ended.
            assert job.communicate(timeout=60)[1] == b""
        finally:
            with suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 6),
        ({"cpu.max": "max 100000\n"}, 6),
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "900000 100000\n"}, 6),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 6),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
    ],
)
def test_cores_are_limited_by_affinity_and_by_a_containers_quota(
    monkeypatch, tmp_path, files, expected
):
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(parallel, "_CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)))
    assert usable_cores() == expected
