"""Spreads a long job over every core that the process may use, and keeps its results in order."""

import gc
import math
import os
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from itertools import chain
from multiprocessing import active_children, get_context, parent_process
from operator import length_hint
from pathlib import Path
from threading import Thread
from typing import Any, TypeVar

from sepsis_engine.errors import InputError

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

SECONDS_ALONE = 0.1
"""A job runs in the calling process for this long, so that a small one never starts a worker."""

_MANY_ITEMS = 32
"""A job that is known to have more items than this goes to the workers at once."""
_QUEUED_PER_WORKER = 3
_CGROUP = Path("/sys/fs/cgroup")
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))
"""The files that hold a container's CPU quota and its period, in cgroups v2 and v1."""

_work: Callable[[Any], Any]
"""In a worker, this is the function that it applies to each item."""


def usable_cores() -> int:
    """Returns how many workers a job may have, given the CPU affinity and a container's limit.

    Workers are forked, which is safe only on Linux. A worker never starts workers of its own.
    """
    if sys.platform != "linux" or parent_process():
        return 1
    cores = len(os.sched_getaffinity(0))
    for names in _QUOTA_FILES:
        # A container without a limit has the quota "max" or -1.
        with suppress(OSError, ValueError):
            written = " ".join((_CGROUP / name).read_text() for name in names)
            quota, period = map(int, written.split())
            if quota > 0:
                return min(cores, math.ceil(quota / period))
    return cores


def in_parallel(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """Yields what `map(work, items)` would, and raises the error that it would raise first.

    Workers inherit `work` and all that it refers to, while items and results are pickled. Whatever
    `work` changes in a worker is lost, so it must return everything that the caller needs.
    """
    remaining, spent, cores = iter(items), 0.0, usable_cores()
    is_long = length_hint(items) > _MANY_ITEMS
    for item in remaining:
        if cores > 1 and (is_long or spent > SECONDS_ALONE):
            yield from _in_workers(work, chain([item], remaining), cores)
            return
        began = time.perf_counter()
        result = work(item)
        spent += time.perf_counter() - began
        yield result


def in_slices(
    work: Callable[[Sequence[_Item]], _Result], items: Sequence[_Item], size: int
) -> Iterator[_Result]:
    """Applies `work` in parallel to each run of `size` items. The items need not be picklable."""
    return in_parallel(lambda start: work(items[start : start + size]), range(0, len(items), size))


def _in_workers(
    work: Callable[[_Item], _Result], items: Iterator[_Item], cores: int
) -> Iterator[_Result]:
    pool = ProcessPoolExecutor(cores, get_context("fork"), _start_worker, (work,))
    queued: deque[Future[_Result]] = deque()
    try:
        _start(pool)
        for future in _submitted(pool, items):
            queued.append(future)
            if len(queued) > cores * _QUEUED_PER_WORKER:
                yield queued.popleft().result()
        while queued:
            yield queued.popleft().result()
    except BrokenProcessPool:
        raise InputError(
            "a worker process was killed, most likely for want of memory; "
            "free some, or allow fewer cores with taskset"
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start(pool: ProcessPoolExecutor) -> None:
    """Forks the pool's workers, which it does on getting its first task."""
    others = set(active_children())
    try:
        pool.submit(int)
    except OSError as error:
        # The pool would leave those that did start waiting, and Python would wait for them.
        for worker in set(active_children()) - others:
            worker.kill()
        raise InputError(
            f"a worker process could not start ({error.strerror}); allow fewer cores with taskset"
        ) from None


def _submitted(pool: ProcessPoolExecutor, items: Iterator[Any]) -> Iterator[Future[Any]]:
    """Submits each item. An error in producing one waits its turn behind the earlier results."""
    try:
        for item in items:
            yield pool.submit(_apply, item)
    except Exception as error:
        failed: Future[Any] = Future()
        failed.set_exception(error)
        yield failed


def _start_worker(work: Callable[[Any], Any]) -> None:
    global _work
    _work = work
    # Ctrl-C reaches every process of the terminal, and the parent then stops the workers itself.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=_exit_with_parent, daemon=True).start()
    # Collecting inherited objects would copy their pages, and the work itself makes few cycles.
    gc.freeze()
    gc.set_threshold(100_000)


def _exit_with_parent() -> None:
    """Ends a worker whose parent was killed, since it would otherwise wait for work for ever."""
    parent = parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _apply(item: Any) -> Any:
    return _work(item)
